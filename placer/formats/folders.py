"""Write a large folder whole or not at all, and never in the place of anything else."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from ..core.errors import InputError

WriteFile = Callable[[Path, Iterable[bytes]], None]


@contextmanager
def new_folder(path: str | Path, min_bytes: int) -> Iterator[WriteFile]:
    """Gives a function that writes a file at a relative path. The folder gets its name when the block has ended."""
    target = Path(path)
    try:
        _require_unused(target)
        if not target.parent.is_dir():
            raise InputError(f"{target}: there is no folder {target.parent}. Create it first")
        if (free := shutil.disk_usage(target.parent).free) < min_bytes:
            raise InputError(
                f"{target}: it needs {min_bytes / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free. Choose another disk"
            )
        # Not hidden: if the process is killed, its owner should notice what is taking up the disk.
        draft = target.with_name(f"{target.name}.partial-{secrets.token_hex(4)}")
        draft.mkdir()
        try:
            yield partial(_write_file, draft)
            _require_unused(target)
            draft.rename(target)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        raise InputError(f"{target}: cannot write it: {error.strerror or error}. Choose another place") from error


def _require_unused(target: Path) -> None:
    if os.path.lexists(target):
        raise InputError(f"{target}: it already exists, and is never replaced. Name a new folder")


def _write_file(folder: Path, name: Path, chunks: Iterable[bytes]) -> None:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    with (folder / name).open("xb") as file:
        file.writelines(chunks)
        file.flush()
        os.fsync(file.fileno())
