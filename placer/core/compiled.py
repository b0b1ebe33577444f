"""How hot loops are compiled."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast
from zlib import crc32

import numpy as np
from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])

# Without the GIL, threads solve layers side by side. Without reference counts (`_nrt`), passing
# arrays between kernels is free, but a kernel cannot allocate: its caller supplies every buffer.
_SETTINGS: dict[str, Any] = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_REORDER_SUMS = {"reassoc", "nnan", "nsz", "arcp", "contract"}

# Casts for use in kernels. numba compiles a step again for each integer type and each literal passed to it.
int32 = cast(Callable[[Any], int], np.int32)
int64 = cast(Callable[[Any], int], np.int64)
uint64 = cast(Callable[[Any], int], np.uint64)


@cache
def _steps_checksum() -> int:
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    return crc32(b"".join(source for source in sources if b"@step" in source))


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code on disk."""
    # numba's cache would not notice a change to a step in another file, but it is filed by this name.
    function.__qualname__ += f"_{_steps_checksum():08x}"
    return cast(Function, njit(cache=True, **_SETTINGS)(function))


def step(function: Function) -> Function:
    """Compile a function that only kernels call. It may reorder float sums to use vector units."""
    settings: dict[str, Any] = _SETTINGS | {"no_cpython_wrapper": True, "forceinline": True, "fastmath": _REORDER_SUMS}
    return cast(Function, njit(**settings)(function))
