"""Routing traces. To add a format, write a module that fits `TraceFormat` and list it in `_FORMATS`."""

from pathlib import Path
from typing import BinaryIO, Protocol

from ...core.errors import InputError
from ...core.loads import Loads
from ...core.model import Model
from ...core.trace import Trace
from . import count_rows, delimited, hd_moe, json_lines, npy, npz
from .npz import write_trace

__all__ = ["find_format", "read_trace", "write_trace"]


class TraceFormat(Protocol):
    def matches(self, head: bytes) -> bool:
        """Whether a file that starts with `head`, after any byte-order mark, is of this format."""

    def read(self, file: BinaryIO, name: str) -> Trace | Loads:
        """Read from the start. An `InputError` need not name the file."""


# The first that matches reads the file, so the more particular come first.
_FORMATS: tuple[TraceFormat, ...] = (
    npz,
    npy,
    json_lines,
    hd_moe,
    count_rows,
    delimited,
)


def find_format(head: bytes) -> TraceFormat | None:
    return next((trace_format for trace_format in _FORMATS if trace_format.matches(head)), None)


def read_trace(path: str | Path, model: Model | None = None) -> Trace:
    """Read which experts each token chose. Like `read_workload`, but counts alone are refused."""
    from ..workloads import read_workload  # It builds on this package.

    workload = read_workload(path, model)
    if not isinstance(workload, Trace):
        raise InputError(
            f"{path}: it holds loads (tokens counted per expert), not the experts that each token chose. "
            "Use a token trace here; `placer solve`, `evaluate` and `inspect` take loads too"
        )
    return workload
