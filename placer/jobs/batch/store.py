"""A batch's output folder: the plans, the summary, and the receipts that tell which jobs are done.

A receipt is written after its plan, and holds the plan's digest. So whenever a run is killed, and whatever happens to
the plans afterwards, a job counts as done only if the very bytes that it produced are still there.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from hashlib import file_digest
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout
from msgspec import Struct

from ...core.errors import InputError
from ...core.plan import Plan
from ...core.replicas import ReplicaPlan
from ...formats.files import write_whole
from ...formats.plans import write_plan
from ...formats.summary import CSV_NAME, JSON_NAME, Result, read_summary

PLANS = "plans"
_STATE = ".placer-batch"


class Receipt(Struct, frozen=True):
    plan: str
    sha256: str
    result: Result


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def is_output(folder: Path) -> bool:
    """Whether a batch wrote this folder. Copies often lack the hidden files."""
    with suppress(InputError, OSError):
        return (folder / _STATE).is_dir() or ((folder / JSON_NAME).is_file() and bool(read_summary(folder)))
    return False


class Store:
    def __init__(self, output: Path, traces: Path) -> None:
        """Changes nothing yet."""
        self._folder, self._state = output, output / _STATE
        real_output, real_traces = Path(os.path.realpath(output)), Path(os.path.realpath(traces))
        if real_traces == real_output or real_traces.is_relative_to(real_output / PLANS):
            raise InputError(f"{output}: the output would lie among the traces. Name another, such as {traces / 'out'}")
        if os.path.lexists(output) and not output.is_dir():
            raise InputError(f"{output}: it is not a folder. Name a folder to write to")
        taken = [name for name in (JSON_NAME, CSV_NAME, PLANS) if os.path.lexists(output / name)]
        if taken and not is_output(output):
            raise InputError(f"{output}: its {taken[0]} is not from a batch, and could be lost. Name another folder")

    @contextmanager
    def locked(self, on_wait: Callable[[], None]) -> Iterator[None]:
        """One run at a time may write. The system frees the lock however its holder ends."""
        _make_folder(self._state)
        lock = FileLock(self._state / "lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            on_wait()
            lock.acquire()
        except OSError as error:
            raise InputError(f"{self._folder}: cannot lock it: {error.strerror}. Choose another place") from error
        try:
            for folder in (self._state, self._folder / PLANS):
                for draft in folder.rglob(".placer-*.tmp"):  # Left by a run that was killed as it wrote.
                    draft.unlink()
            yield
        finally:
            lock.release()

    def receipt(self, key: str, plan: str) -> Receipt | None:
        """That of a finished job. It names `plan` if the result is there, or else where it still is."""
        with suppress(OSError, msgspec.DecodeError):
            receipt = msgspec.json.decode((self._state / key).read_bytes(), type=Receipt)
            for name in (plan, receipt.plan):
                path = self._folder / name
                if path.is_file() and digest_of(path) == receipt.sha256:
                    return Receipt(name, receipt.sha256, receipt.result)
        return None

    def keep(self, key: str, name: str, plan: Plan | ReplicaPlan | Receipt, result: Result) -> None:
        """Write a new plan, or copy one that an earlier run wrote under another name."""
        path = self._folder / name
        _make_folder(path.parent)
        if isinstance(plan, Receipt):
            write_whole(path, (self._folder / plan.plan).read_bytes())
        else:
            write_plan(plan, path)
        write_whole(self._state / key, msgspec.json.encode(Receipt(name, digest_of(path), result)))


def _make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot create it: {error.strerror}. Choose another place") from error
