"""Holding a caller's arguments to their annotations, so that a wrong type is named at once and not after a search.

What merely stands in for a type is converted: NumPy's scalars, a `range` for a tuple, one item for a sequence.
"""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, wraps
from numbers import Integral, Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from msgspec import UNSET, Struct
from msgspec.structs import force_setattr

from .errors import InputError

_WORDS = {int: "a whole number", float: "a number", bool: "True or False", Callable: "a function", NoneType: "None"}


class _Misfit(Exception):
    """Its argument is the value, or the item in it, that has another type."""


def checked(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with each argument conformed to its annotation."""
    signature = inspect.signature(function)

    @wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        try:
            bound = signature.bind(*arguments, **named)
        except TypeError as error:
            raise TypeError(f"{function.__name__}({', '.join(signature.parameters)}): {error}") from None
        for name, value in bound.arguments.items():
            bound.arguments[name] = _conform(function.__name__, name, value, signature.parameters[name].annotation)
        return function(*bound.args, **bound.kwargs)

    return call


def conform_fields(value: object) -> None:
    """Conform a frozen struct's or dataclass's fields to their annotations. Call it first in `__post_init__`."""
    assign = force_setattr if isinstance(value, Struct) else object.__setattr__
    for name, hint in _hints(type(value)).items():  # type: ignore[arg-type]
        if (field := getattr(value, name)) is not UNSET:
            assign(value, name, _conform(type(value).__name__, name, field, hint))  # type: ignore[arg-type]


@cache
def _hints(kind: type) -> dict[str, Any]:
    return inspect.get_annotations(kind)


def _conform(owner: str, name: str, value: object, hint: Any) -> Any:
    try:
        return _as(hint, value)
    except _Misfit as misfit:
        (culprit,) = misfit.args
        found = repr(culprit) if isinstance(culprit, str | Real | None) else f"a value of type {type(culprit).__name__}"
        verb = "is" if culprit is value else "holds"
        raise InputError(f"{owner}: `{name}` {verb} {found}, but must be {_described(hint)}") from None


def _as(hint: Any, value: Any) -> Any:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        return _as_any_of(parts, value)
    if kind is Annotated:
        return _as(parts[0], value)
    if kind is Literal:  # Its owner lists the choices.
        kind = type(parts[0])
    if kind is Sequence or (kind is tuple and parts[-1:] == (...,)):
        return _as_many(parts[0], value, one_will_do=kind is Sequence)
    if not isinstance(kind, type) or kind in (Any, inspect.Parameter.empty):  # Nothing to hold it to.
        return value
    if kind in (int, float, bool):
        return _as_number(kind, value)
    if kind is Path and isinstance(value, os.PathLike):
        return value if isinstance(value, Path) else Path(value)
    if not isinstance(value, kind):
        raise _Misfit(value)
    return value


def _as_any_of(hints: Sequence[Any], value: object) -> Any:
    culprit = value
    for hint in hints:
        try:
            return _as(hint, value)
        except _Misfit as misfit:
            culprit = culprit if misfit.args[0] is value else misfit.args[0]
    raise _Misfit(culprit)


def _as_many(hint: Any, value: Any, one_will_do: bool) -> Any:
    is_table = getattr(value, "ndim", 1) != 1
    if is_table or isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        if not one_will_do:
            raise _Misfit(value)
        return (_as(hint, value),)
    items = tuple(_as(hint, item) for item in value)
    return value if type(value) is tuple and all(old is new for old, new in zip(value, items, strict=True)) else items


def _as_number(kind: type, value: Any) -> Any:
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    if kind is bool:
        if isinstance(number, Integral) and number in (0, 1):
            return bool(number)
    elif isinstance(number, int | float) and not isinstance(number, bool):
        if kind is float:
            return number
        if number % 1 == 0:
            return int(number)
    raise _Misfit(value)


def _described(hint: Any) -> str:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        *others, last = (_described(part) for part in parts if part is not NoneType)
        return f"{', '.join(others)} or {last}" if others else last
    if kind is Annotated:
        return _described(parts[0])
    if kind is Literal:
        return " or ".join(map(repr, parts))
    if kind in (Sequence, tuple):
        return "a list of those" if get_args(parts[0]) else f"a list, each item {_described(parts[0])}"
    return _WORDS.get(kind) or str(kind.__name__)
