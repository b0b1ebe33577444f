"""An open file, with what is needed to tell its format from its content."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from .arrays import ZIP_MAGIC, archive_names
from .files import readable_name, reading, utf8_bytes

HEAD_BYTES = 1 << 16


@dataclass(frozen=True)
class Opened:
    file: BinaryIO  # At its start.
    name: str
    head: bytes  # The first bytes, as `utf8_bytes` gives them.
    members: frozenset[str]  # What a zip archive holds, named as `read_npz` names it.

    @property
    def is_json(self) -> bool:
        return self.head.lstrip().startswith((b"{", b"["))

    def has_json_key(self, key: str) -> bool:
        return self.head.lstrip().startswith(b"{") and f'"{key}"'.encode() in self.head


@contextmanager
def opened(path: str | Path, max_bytes: int, name: str | None = None) -> Iterator[Opened]:
    """Like `reading`, of which it has the limits and the errors."""
    with reading(path, max_bytes) as file:
        head = utf8_bytes(file, HEAD_BYTES)
        members = frozenset(archive_names(file) if head.startswith(ZIP_MAGIC) else ())
        file.seek(0)
        yield Opened(file, readable_name(name or path), head, members)
