"""What servers record about their routing. `_FORMATS` lists those that are told by their content."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from ...core.errors import InputError
from ...core.loads import Loads
from ...core.model import Model
from ...core.replicas import ReplicaPlan
from ...core.trace import Trace
from ..files import blame, readable_name
from ..limits import MAX_TRACE_BYTES
from ..opened import Opened, opened
from . import logical_count, routed_experts, sglang_recorder, tensorrt_llm, vllm_counts


class DumpFormat(Protocol):
    """A dump may be spread over several files, such as one for each rank."""

    def matches(self, source: Opened) -> bool: ...

    def read_part(self, source: Opened, model: Model | None) -> Any:
        """Read one file. An `InputError` need not name it."""

    def join(self, parts: Iterable[Any], name: str) -> Trace | Loads:
        """Make one workload of one or more parts. They are read on demand, so that not all are in memory."""


_FORMATS: tuple[DumpFormat, ...] = (sglang_recorder, vllm_counts, logical_count, routed_experts)


def find_format(source: Opened) -> DumpFormat | None:
    return next((dump_format for dump_format in _FORMATS if dump_format.matches(source)), None)


def is_part(path: Path) -> bool:
    """Whether a file is a dump, or one file of one."""
    with suppress(InputError), opened(path, MAX_TRACE_BYTES) as source:
        return find_format(source) is not None or tensorrt_llm.is_part(source)
    return False


def read_folder(
    folder: Path, model: Model | None, placement: ReplicaPlan | None, is_workload: Callable[[Path], bool]
) -> Trace | Loads:
    """Read the files of one dump. Other files, such as logs, are left alone."""
    with blame(folder):
        try:
            paths = sorted(path for path in folder.iterdir() if not path.name.startswith(".") and path.is_file())
        except OSError as error:
            raise InputError(f"cannot read it: {error.strerror}. Check the path") from error
        if tensorrt_llm.matches(paths):
            return tensorrt_llm.read(folder, paths, model, placement)
        found: dict[DumpFormat, list[Path]] = {}
        for path in paths:
            if 0 < path.stat().st_size <= MAX_TRACE_BYTES:
                with opened(path, MAX_TRACE_BYTES) as source:
                    if dump_format := find_format(source):
                        found.setdefault(dump_format, []).append(path)
        if not found:
            raise InputError("it is a folder, but holds no server's dump. Name the files in it, each as an INPUT")
        if len(found) > 1:
            examples = " and ".join(members[0].name for members in found.values())
            raise InputError(f"it mixes kinds of dump, such as {examples}. Keep each dump in a folder of its own")
        ((dump_format, members),) = found.items()
        # Such a file is whole without its folder, so the folder is more likely named for all that it holds.
        is_whole = len(members) == 1 and dump_format in (logical_count, routed_experts)
        if is_whole and (other := next((path for path in paths if path not in members and is_workload(path)), None)):
            raise InputError(f"it holds both {members[0].name} and {other.name}. Name its files, each as an INPUT")
        return dump_format.join(_parts(dump_format, members, model), readable_name(folder))


def _parts(dump_format: DumpFormat, paths: list[Path], model: Model | None) -> Iterator[Any]:
    for path in paths:
        with opened(path, MAX_TRACE_BYTES) as source:
            part = dump_format.read_part(source, model)
        yield part
