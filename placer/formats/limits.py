"""File sizes past which input is refused. They apply to what a compressed file expands to as well."""

from ..core.errors import InputError

_MIB = 1 << 20

MAX_TRACE_BYTES = 16384 * _MIB
MAX_PLAN_BYTES = 2048 * _MIB
MAX_TEXT_BYTES = 1024 * _MIB
MAX_INDEX_BYTES = 512 * _MIB
MAX_TABLE_BYTES = 16 * _MIB
MAX_SETTINGS_BYTES = 16 * _MIB
MAX_HARDWARE_BYTES = _MIB

# Real traces shrink at most about 50-fold; a file made of padding shrinks 1,000-fold.
MAX_EXPANSION = 200
FREE_EXPANSION_BYTES = 128 * _MIB
FREE_GZIP_BYTES = 16 * _MIB  # Gzip holds text, which takes far longer to parse than arrays do.


def require_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise InputError(
            f"it holds more than {max_bytes // _MIB:,} MiB, the limit for this kind of file. "
            "Check that it is the right file, or use a part of it"
        )


def require_expansion(expanded: int, packed: int, free: int | None = None) -> None:
    if expanded > max(free or FREE_EXPANSION_BYTES, MAX_EXPANSION * packed):
        raise InputError(
            f"it expands to more than {MAX_EXPANSION} times its size. If it is genuine, store it uncompressed"
        )
