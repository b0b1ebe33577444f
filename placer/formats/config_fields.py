"""Reading a field of a Hugging Face config.json, whichever way its model family spells it."""

from typing import Any, TypeVar

import msgspec

from ..core.errors import InputError
from .documents import checking_fields
from .files import blame

T = TypeVar("T")
Config = dict[str, Any]


def get(config: Config, shape: type[T], *aliases: str) -> T | None:
    """The value of a field that has several spellings, or None if it is absent or null."""
    found = {}
    for alias in aliases:
        if config.get(alias) is not None:
            with blame(alias), checking_fields():
                found[alias] = msgspec.convert(config[alias], shape, strict=False)
    first = next(iter(found.values()), None)
    if any(value != first for value in found.values()):
        values = " and ".join(f"{alias} is {value}" for alias, value in found.items())
        raise InputError(f"{values}, but they mean the same. Remove the wrong one")
    return first


def size(config: Config, *aliases: str) -> int:
    found = get(config, int, *aliases)
    if found is None:
        raise InputError(f"it has no {' or '.join(aliases[:3])}. Use the config.json of a mixture-of-experts model")
    return found
