"""NumPy's .npy and .npz containers. Pickled objects are never loaded."""

import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from lzma import LZMAError
from tokenize import TokenError
from typing import IO, Any, BinaryIO
from zipfile import BadZipFile, ZipFile, ZipInfo

import numpy as np
from numpy.typing import NDArray

from ..core.arrays import Ints
from ..core.errors import InputError
from .files import blame
from .limits import require_expansion, require_size

ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")

# What zipfile and NumPy's header parser raise on damaged bytes.
_DAMAGE = (
    BadZipFile,
    LZMAError,
    OSError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
)


def read_npy(file: IO[bytes]) -> NDArray[Any]:
    with _refusing_damage(), warnings.catch_warnings(action="ignore"):
        array: NDArray[Any] = np.lib.format.read_array(file, allow_pickle=False)
        # Reading to the end also makes zipfile compare its checksum.
        if file.read(1):
            raise InputError("more data follows the array. Join the parts and save them as one array")
    return array


def read_npz(
    file: BinaryIO, max_bytes: int, required: Collection[str], optional: Collection[str] = ()
) -> dict[str, NDArray[Any]]:
    """Read the named arrays of an archive, and none of its others."""
    with _refusing_damage(), ZipFile(file) as archive:
        entries = {_array_name(entry): entry for entry in archive.infolist()}
        if missing := [name for name in required if name not in entries]:
            found = ", ".join(list(entries)[:10]) or "nothing"
            raise InputError(f"it has no array named {missing[0]}, but {found}. Save one under that name")
        wanted = {name: entries[name] for name in (*required, *optional) if name in entries}
        _require_sane_sizes(wanted.values(), max_bytes)
        arrays = {}
        for name, entry in wanted.items():
            with blame(name), archive.open(entry) as member:
                arrays[name] = read_npy(member)
        return arrays


def archive_names(file: BinaryIO) -> list[str]:
    with _refusing_damage(), ZipFile(file) as archive:
        return [_array_name(entry) for entry in archive.infolist()]


def require_sane_archive(file: BinaryIO, max_bytes: int) -> None:
    """Apply the size limits to an archive that another library will expand."""
    with _refusing_damage(), ZipFile(file) as archive:
        _require_sane_sizes(archive.infolist(), max_bytes)


def _array_name(entry: ZipInfo) -> str:
    return entry.filename.removesuffix(".npy").lower()


def _require_sane_sizes(entries: Collection[ZipInfo], max_bytes: int) -> None:
    expanded = sum(entry.file_size for entry in entries)
    require_size(expanded, max_bytes)
    require_expansion(expanded, sum(entry.compress_size for entry in entries))


def number_array(lists: Any) -> NDArray[Any]:
    """Nested lists of numbers as an array."""
    try:
        return np.array(lists)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError("its rows differ in length. Give every row the same number of entries") from error


def whole_numbers(array: NDArray[Any]) -> Ints:
    """Accept integers, and floats that hold whole numbers. Integers are not copied."""
    if array.dtype.kind in "iu":
        return array
    if array.dtype.kind != "f":
        raise InputError(f"it holds values of type {array.dtype}. Save whole numbers")
    with np.errstate(invalid="ignore"):
        whole = array.astype(np.int64)
    if (wrong := whole != array).any():
        index = [int(axis) for axis in np.unravel_index(wrong.argmax(), array.shape)]
        raise InputError(f"the value at {index} is {array[tuple(index)]}. Save whole numbers, not scores or shares")
    return whole


@contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        if "allow_pickle" in str(error):
            raise InputError("it holds pickled objects, which are never loaded. Save plain arrays") from error
        raise InputError(f"it is cut short or damaged ({error!s:.200}). Copy or write it again") from error
