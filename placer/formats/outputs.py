"""Checking, before any work, that an output can be written and that nothing is lost by it."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from ..core.errors import InputError
from . import dumps
from .files import require_writable
from .limits import MAX_TRACE_BYTES
from .opened import opened
from .plans.placement import is_plan
from .workloads import is_workload

Kind = Literal["plan", "trace"]


def require_output(output: str | Path, inputs: Iterable[object], kind: Kind | None = None) -> None:
    """`output` may replace no input, and a plan or trace only if what will be written is of that `kind` too.

    `-o *.npz` names a trace as the output. Those of `inputs` that are not paths are passed over.
    """
    target = Path(os.path.realpath(output))
    if os.path.isfile(target):  # noqa: PTH113, since `Path.is_file` fails on a name that is too long.
        if any(_is_read_from(source, target) for source in inputs if isinstance(source, str | Path)):
            raise InputError(f"{output}: it is also an input, which would be lost. Choose another name")
        if (held := _kind_of(target)) not in (None, kind):
            raise InputError(f"{output}: it is a {held}, which would be lost. Choose another name, or delete it first")
    require_writable(output)


def _is_read_from(source: str | Path, target: Path) -> bool:
    """Whether `target` is the input `source`, or a file that is read from that folder."""
    with suppress(OSError):
        if target.parent.samefile(source):
            return target.name == "config.json" or dumps.is_part(target)
        return target.samefile(source)
    return False


def _kind_of(path: Path) -> str | None:
    with suppress(InputError), opened(path, MAX_TRACE_BYTES) as source:
        if is_plan(source):
            return "plan"
        if "topk_ids" in source.members:
            return "trace"
    return "recording of tokens or loads" if is_workload(path) else None
