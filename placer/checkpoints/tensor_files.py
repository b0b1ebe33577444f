"""Where each tensor lies in a safetensors file. No value is decoded, so every dtype works."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Annotated, BinaryIO

import msgspec

from ..core.errors import InputError
from ..formats.documents import decode_json
from ..formats.files import blame

_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000  # The format's own limit.
_METADATA = "__metadata__"


@dataclass(frozen=True)
class StoredTensor:
    """`size` bytes at `offset` from the start of the file, in row-major order."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    path: Path
    offset: int
    size: int


@dataclass(frozen=True)
class TensorFile:
    path: Path
    tensors: tuple[StoredTensor, ...]  # In the order of their bytes.
    metadata: dict[str, str] | None


class _Entry(msgspec.Struct):
    dtype: str
    shape: Annotated[tuple[Annotated[int, msgspec.Meta(ge=0)], ...], msgspec.Meta(max_length=64)]
    data_offsets: tuple[int, int]

    @property
    def bits(self) -> int:
        """Every dtype but BOOL has its width as the first number in its name, as in BF16 or F8_E4M3."""
        width = re.search("[0-9]{1,3}", self.dtype)
        return prod(self.shape) * (int(width[0]) if width else 8)


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    """Open a file of any size as it is. Whatever goes wrong inside names the file."""
    with blame(path):
        try:
            with path.open("rb") as file:
                yield file
        except OSError as error:
            raise InputError(f"cannot read it: {error.strerror or error}. Download the checkpoint again") from error


def read_header(path: Path) -> TensorFile:
    with opened(path) as file:
        file_bytes = os.fstat(file.fileno()).st_size
        start = _LENGTH_BYTES + int.from_bytes(file.read(_LENGTH_BYTES), "little")
        if start > min(file_bytes, _MAX_HEADER_BYTES):
            raise InputError("it is not a safetensors file. Download it again; in a Git clone, run `git lfs pull`")
        fields = decode_json(file.read(start - _LENGTH_BYTES), dict[str, msgspec.Raw])
        stored = bytes(fields.pop(_METADATA, b"null"))  # Some writers spell out the null.
        metadata = None if stored == b"null" else decode_json(stored, dict[str, str])
        entries = {name: decode_json(text, _Entry) for name, text in fields.items()}
        tensors, end = [], 0
        for name, entry in sorted(entries.items(), key=lambda item: item[1].data_offsets):
            first, last = entry.data_offsets
            if first != end or last < first:
                raise InputError(f"the bytes of {name} do not follow those before it. Download the file again")
            if entry.bits != 8 * (last - first):
                raise InputError(f"the bytes of {name} do not fit its dtype and shape. Download the file again")
            tensors.append(StoredTensor(name, entry.dtype, entry.shape, path, start + first, last - first))
            end = last
        if start + end != file_bytes:
            raise InputError(f"it has {file_bytes:,} bytes, but its header says {start + end:,}. Download it again")
    return TensorFile(path, tuple(tensors), metadata)


def encode_header(tensors: Mapping[str, StoredTensor], metadata: dict[str, str] | None) -> bytes:
    """The start of a file that goes on with the bytes of `tensors`, in order, each under its key's name."""
    fields: dict[str, object] = {} if metadata is None else {_METADATA: metadata}
    end = 0
    for name, tensor in tensors.items():
        fields[name] = _Entry(tensor.dtype, tensor.shape, (end, end + tensor.size))
        end += tensor.size
    text = msgspec.json.encode(fields)
    text += b" " * (-len(text) % 8)  # Loaders map the data in place, so it must start aligned.
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text
