"""Typed JSON, with errors that give the place, and JSON written on one line."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar

import msgspec

from ..core.errors import InputError, require_choice
from ..core.limits import MAX_EXPERTS

T = TypeVar("T")
ExpertId = Annotated[int, msgspec.Meta(ge=0, lt=MAX_EXPERTS)]


class _Identity(msgspec.Struct):
    """The fields that every version of placer's own documents has."""

    format: Any = None
    version: int = 1
    kind: Any = None


def require_known(data: bytes, format: str, version: int, noun: str, fix: str) -> None:
    """Tell a document of another format or a newer `version` from a damaged one. `fix` is for the former."""
    found = decode_json(data, _Identity)
    if found.format != format:
        raise InputError(f'it is not a {noun}: it lacks "format": "{format}". {fix}')
    if found.version > version:
        raise InputError(
            f"it is a version {found.version} {noun}, and this placer reads version {version}. Upgrade placer"
        )
    require_choice("its kind", found.kind, ("shards", "replicas"))


def json_line(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()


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
