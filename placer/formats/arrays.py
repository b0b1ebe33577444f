"""NumPy's .npy and .npz containers. Pickled objects are never loaded."""

import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from lzma import LZMAError
from tokenize import TokenError
from typing import IO, Any, BinaryIO
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.typing import NDArray

from ..core.arrays import Ints
from ..core.errors import InputError
from .files import blame
from .limits import require_expansion, require_size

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
        entries = {entry.filename.removesuffix(".npy").lower(): entry for entry in archive.infolist()}
        if missing := [name for name in required if name not in entries]:
            found = ", ".join(list(entries)[:10]) or "nothing"
            raise InputError(f"it has no array named {missing[0]}, but {found}. Save one under that name")
        wanted = {name: entries[name] for name in (*required, *optional) if name in entries}
        expanded = sum(entry.file_size for entry in wanted.values())
        require_size(expanded, max_bytes)
        require_expansion(expanded, sum(entry.compress_size for entry in wanted.values()))
        arrays = {}
        for name, entry in wanted.items():
            with blame(name), archive.open(entry) as member:
                arrays[name] = read_npy(member)
        return arrays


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
        raise InputError(f"the value at {index} is {array[tuple(index)]}. Save whole numbers, not scores")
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
        raise InputError(f"it is cut short or damaged ({error}). Copy or write it again") from error
