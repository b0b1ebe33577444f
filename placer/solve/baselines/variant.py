"""One form of a kind of baseline."""

from collections.abc import Callable
from dataclasses import dataclass

from ..assignment import Assignment
from ..problem import Layer


@dataclass(frozen=True)
class Variant:
    label: str
    assign: Callable[[Layer], Assignment]
