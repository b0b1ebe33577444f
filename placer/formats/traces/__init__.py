"""Traces and loads that come as one file. Each module here is one format, and fits `TraceFormat`."""

from operator import attrgetter
from typing import Protocol

from ...core.loads import Loads
from ...core.members import import_members
from ...core.model import Model
from ...core.trace import Trace
from ..opened import Opened
from .npz import write_trace

__all__ = ["find_format", "write_trace"]


class TraceFormat(Protocol):
    # The first format that matches reads the file. One with a sure sign of its own has 0. Those that take any
    # archive, JSON object or table, in order to say what it lacks, have higher numbers.
    ORDER: int

    def matches(self, source: Opened) -> bool:
        """Whether a file is of this format, judged by `source.head` or `source.members`."""

    def read(self, source: Opened, model: Model | None) -> Trace | Loads:
        """`model` only helps to decode. An `InputError` need not name the file."""


_FORMATS: list[TraceFormat] = sorted(import_members(__name__).values(), key=attrgetter("ORDER"))


def find_format(source: Opened) -> TraceFormat | None:
    return next((trace_format for trace_format in _FORMATS if trace_format.matches(source)), None)
