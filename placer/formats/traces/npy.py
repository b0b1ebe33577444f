"""A bare NumPy array: expert ids [tokens, layers, top_k], or counts [layers, experts]."""

import numpy as np

from ...core.loads import Loads
from ...core.model import Model
from ...core.trace import Trace
from ..arrays import read_npy, whole_numbers
from ..filler import without_filler
from ..opened import Opened

ORDER = 0


def matches(source: Opened) -> bool:
    return source.head.startswith(np.lib.format.MAGIC_PREFIX)


def read(source: Opened, model: Model | None) -> Trace | Loads:
    array = whole_numbers(read_npy(source.file))
    return Loads(array[None], name=source.name) if array.ndim == 2 else without_filler(array, source.name)
