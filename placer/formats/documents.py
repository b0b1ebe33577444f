"""Typed JSON, with errors that give the place."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import msgspec

from ..core.errors import InputError

T = TypeVar("T")


def decode_json(data: bytes | msgspec.Raw, shape: type[T]) -> T:
    """Decode to `shape`. Lax mode lets whole numbers be written as floats."""
    try:
        with checking_fields():
            return msgspec.json.decode(data, type=shape, strict=False)
    except msgspec.DecodeError as error:
        if position := re.search(r" \(byte (\d+)\)", str(error)):
            line = bytes(data).count(b"\n", 0, int(position[1])) + 1
            raise InputError(f"line {line}: {error}. Save it as plain UTF-8 JSON") from error
        raise InputError("the JSON ends too soon. Copy or write the file again") from error


@contextmanager
def checking_fields() -> Iterator[None]:
    """Turn msgspec's complaint about a field into an `InputError`."""
    try:
        yield
    except msgspec.ValidationError as error:
        problem, _, field = str(error).partition(" - at `$")
        place = f"{field.strip('.`')}: " if field else ""
        if not isinstance(error.__cause__, InputError):
            problem = f"{problem[0].lower()}{problem[1:]}. Correct it"
        raise InputError(place + problem) from error
