"""A bare NumPy array: expert ids [tokens, layers, top_k], or counts [layers, experts]."""

from typing import BinaryIO

import numpy as np

from ...core.loads import Loads
from ...core.trace import Trace
from ..arrays import read_npy, whole_numbers
from .filler import without_filler


def matches(head: bytes) -> bool:
    return head.startswith(np.lib.format.MAGIC_PREFIX)


def read(file: BinaryIO, name: str) -> Trace | Loads:
    array = whole_numbers(read_npy(file))
    return Loads(array[None], name=name) if array.ndim == 2 else without_filler(array, name)
