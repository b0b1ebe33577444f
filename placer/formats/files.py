"""Opening files to read, within limits, and writing them whole or not at all."""

import codecs
import gzip
import os
import re
import secrets
import stat
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from io import BufferedIOBase, BytesIO
from pathlib import Path
from typing import BinaryIO

from ..core.errors import InputError
from .limits import FREE_GZIP_BYTES, require_expansion, require_size

_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_BYTES = 1 << 20
_COMMENTS_ABOVE_JSON = re.compile(rb"(?:\s*+(?:#|//)[^\r\n]*+)++(?=\s*+[{\[])")


@contextmanager
def blame(place: str | Path) -> Iterator[None]:
    """Start the message of every `InputError` raised inside with `place`."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(f"{place}: "):
            raise
        raise InputError(f"{place}: {error}") from error


@contextmanager
def reading(path: str | Path, max_bytes: int) -> Iterator[BinaryIO]:
    """Open a seekable file, expanding gzip. Whatever goes wrong inside names the file."""
    with blame(path):
        if "\0" in str(path):  # From a name in another file.
            raise InputError("no file can have such a name. Check the path")
        try:
            with Path(path).open("rb") as file:
                status = os.fstat(file.fileno())
                require_size(status.st_size, max_bytes)
                stream = file if stat.S_ISREG(status.st_mode) else _in_memory(_chunks(file), max_bytes)
                start = stream.read(len(_GZIP_MAGIC))
                if not start:
                    raise InputError("it is empty. Check the step that wrote it")
                stream.seek(0)
                if start == _GZIP_MAGIC:
                    stream = _in_memory(_expanded(stream), max_bytes)
                yield stream
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"it is cut short or damaged ({error}). Copy or write it again") from error
        except IsADirectoryError as error:
            raise InputError("it is a folder. Name a file in it") from error
        except OSError as error:
            raise InputError(f"cannot read it: {error.strerror or error}. Check the path") from error
        except UnicodeDecodeError as error:
            raise InputError("it is not UTF-8 text. Check the file, or save it as UTF-8") from error
        except RecursionError as error:
            raise InputError("it is nested far too deeply. Check that it is the right file") from error
        except MemoryError as error:
            raise InputError(
                "it does not fit in memory. Check that it is the right file, or use a part of it"
            ) from error


def _chunks(source: BufferedIOBase) -> Iterator[bytes]:
    return iter(partial(source.read, _CHUNK_BYTES), b"")


def _expanded(packed: BinaryIO) -> Iterator[bytes]:
    packed_bytes, size = packed.seek(0, os.SEEK_END), 0
    packed.seek(0)
    for chunk in _chunks(gzip.GzipFile(fileobj=packed)):
        size += len(chunk)
        require_expansion(size, packed_bytes, FREE_GZIP_BYTES)
        require_expansion(size, packed.tell())  # A large file need not be expanded far to tell.
        yield chunk


def _in_memory(chunks: Iterable[bytes], max_bytes: int) -> BinaryIO:
    """Copy a stream of unknown length, stopping as soon as it passes the limit."""
    copy = BytesIO()
    for chunk in chunks:
        copy.write(chunk)
        require_size(copy.tell(), max_bytes)
    copy.seek(0)
    return copy


def utf8_bytes(file: BinaryIO, max_bytes: int = -1) -> bytes:
    """The content, for parsers that decode UTF-8 themselves. Without a byte-order mark, or comments above JSON."""
    data = file.read(max_bytes).removeprefix(codecs.BOM_UTF8)
    if comments := _COMMENTS_ABOVE_JSON.match(data):
        return b"\n" * comments[0].count(b"\n") + data[comments.end() :]  # Errors still name the right line.
    return data


def require_file_size(file: BinaryIO, max_bytes: int) -> None:
    """Apply a format's own limit, once the content has told the format. `file` stays at its start."""
    require_size(file.seek(0, os.SEEK_END), max_bytes)
    file.seek(0)


def readable_name(path: str | Path) -> str:
    """A path as text that plans and JSON can hold. Old archives have names that are not UTF-8."""
    return os.fsencode(path).decode(errors="replace")


@contextmanager
def writing(path: str | Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once the block has ended without an error."""
    with _write_errors(path):
        if _is_stream(path):
            with Path(path).open("wb") as stream:
                yield stream
            return
        target = Path(os.path.realpath(path))
        with _draft_beside(target) as draft:
            with draft.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            draft.replace(target)


def write_whole(path: str | Path, data: bytes) -> None:
    """Write all of `data`, or leave `path` as it was."""
    with writing(path) as file:
        file.write(data)


def require_writable(path: str | Path) -> None:
    """Fail now if writing to `path` would fail later. Changes nothing."""
    with _write_errors(path):
        if not _is_stream(path):
            with _draft_beside(Path(os.path.realpath(path))) as draft:
                draft.touch(exist_ok=False)


def _is_stream(path: str | Path) -> bool:
    """Devices and pipes are written in place: renaming over /dev/null would destroy it."""
    return Path(path).is_char_device() or Path(path).is_fifo()


@contextmanager
def _draft_beside(target: Path) -> Iterator[Path]:
    if target.is_dir():
        raise InputError("it is a folder. Name a file to write")
    if not target.parent.is_dir():
        raise InputError(f"there is no folder {target.parent}. Create it first")
    if target.exists() and not os.access(target, os.W_OK):
        raise InputError("it is read-only. Choose another name")
    draft = target.with_name(f".placer-{secrets.token_hex(8)}.tmp")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _write_errors(path: str | Path) -> Iterator[None]:
    with blame(path):
        try:
            yield
        except OSError as error:
            raise InputError(f"cannot write it: {error.strerror or error}. Choose another place") from error
