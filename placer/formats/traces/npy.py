"""A bare NumPy array of expert ids, [tokens, layers, top_k]."""

from typing import BinaryIO

import numpy as np

from ...core.trace import Trace
from ..arrays import read_npy, whole_numbers


def matches(head: bytes) -> bool:
    return head.startswith(np.lib.format.MAGIC_PREFIX)


def read(file: BinaryIO, name: str) -> Trace:
    return Trace(whole_numbers(read_npy(file)), name=name)
