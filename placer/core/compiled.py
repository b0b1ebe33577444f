"""How hot loops are compiled."""

import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast
from zlib import crc32

import numpy as np
from numba import njit
from numba.core.caching import FunctionCache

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


@cache
def _say_once_that_nothing_is_kept() -> None:
    logging.getLogger(__name__).warning(
        "Compiled code cannot be saved, so every run compiles it again. Set NUMBA_CACHE_DIR to a writable folder."
    )


class _Cache(FunctionCache):
    """numba's own stops the program when its disk is full."""

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)  # type: ignore[no-untyped-call]
        except OSError:
            _say_once_that_nothing_is_kept()


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code on disk, if any place can be written."""
    # numba's cache would not notice a change to a step in another file, but it is filed by this name.
    function.__qualname__ += f"_{_steps_checksum():08x}"
    compiled = njit(**_SETTINGS)(function)
    try:
        compiled._cache = _Cache(function)  # type: ignore[no-untyped-call]
    except RuntimeError:  # Both the install and the home are read-only.
        _say_once_that_nothing_is_kept()
    return cast(Function, compiled)


def step(function: Function) -> Function:
    """Compile a function that only kernels call. It may reorder float sums to use vector units."""
    settings: dict[str, Any] = _SETTINGS | {"no_cpython_wrapper": True, "forceinline": True, "fastmath": _REORDER_SUMS}
    return cast(Function, njit(**settings)(function))
