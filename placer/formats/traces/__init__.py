"""Routing traces. To add a format, write a module that fits `TraceFormat` and list it in `_FORMATS`."""

import codecs
from pathlib import Path
from typing import BinaryIO, Protocol

from ...core.errors import InputError
from ...core.trace import Trace
from ..files import reading
from ..limits import MAX_TRACE_BYTES
from ..presets import presets
from . import delimited, hd_moe, json_lines, npy, npz
from .npz import write_trace

__all__ = ["read_trace", "write_trace"]

_HEAD_BYTES = 1 << 16
_SAMPLES = {"sample": "granite", "sample-scores": "granite-scores"}


class TraceFormat(Protocol):
    def matches(self, head: bytes) -> bool:
        """Whether a file that starts with `head`, after any byte-order mark, is of this format."""

    def read(self, file: BinaryIO, name: str) -> Trace:
        """Read from the start. An `InputError` need not name the file."""


# The first that matches reads the file, so the more particular come first.
_FORMATS: tuple[TraceFormat, ...] = (
    npz,
    npy,
    json_lines,
    hd_moe,
    delimited,
)


def read_trace(path: str | Path) -> Trace:
    """Read a trace in any known format, gzipped or not. Its content decides, not its name.

    `sample` and `sample-scores` are the bundled traces, unless there is a file of that name.
    """
    bundled = str(path) in _SAMPLES and not Path(path).is_file()
    with reading(presets("samples", ".npz")[_SAMPLES[str(path)]] if bundled else path, MAX_TRACE_BYTES) as file:
        head = file.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
        file.seek(0)
        for trace_format in _FORMATS:
            if trace_format.matches(head):
                return trace_format.read(file, str(path))
        raise InputError(
            "it is not a trace in a known format. Use .npz, .npy, or UTF-8 text: HD-MoE JSON, JSON Lines, "
            "or CSV with a header such as token,layer,expert_0,expert_1"
        )
