"""SGLang's `logical_count` JSON."""

from typing import BinaryIO

import numpy as np
from msgspec import Struct

from ...core.loads import Loads
from ..arrays import whole_numbers
from ..documents import decode_json
from ..files import utf8_bytes


class _Document(Struct):
    logical_count: list[list[float | list[float]]]


def matches(head: bytes) -> bool:
    return head.lstrip().startswith(b"{") and b'"logical_count"' in head


def read(file: BinaryIO, name: str) -> Loads:
    counts = whole_numbers(np.array(decode_json(utf8_bytes(file), _Document).logical_count))
    return Loads(counts.reshape(-1, *counts.shape[-2:]), runtime="sglang", name=name)
