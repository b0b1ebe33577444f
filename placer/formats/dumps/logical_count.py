"""SGLang's `logical_count`: tokens per expert, with a row for every decoder layer, in total or for each step."""

from collections.abc import Iterable

from msgspec import Struct

from ...core.arrays import Ints
from ...core.choices import Runtime
from ...core.errors import InputError
from ...core.loads import Loads
from ...core.model import Model
from ..arrays import number_array, whole_numbers
from ..documents import decode_json
from ..files import blame, utf8_bytes
from ..opened import Opened
from .parts import only_part


class _Document(Struct):
    logical_count: list[list[float | list[float]]]


def matches(source: Opened) -> bool:
    return source.has_json_key("logical_count")


def read_part(source: Opened, model: Model | None) -> Loads:
    document = decode_json(utf8_bytes(source.file), _Document)
    with blame("logical_count"):
        counts = whole_numbers(number_array(document.logical_count))
    return loads_of(counts, source.name, "sglang")


def join(parts: Iterable[Loads], name: str) -> Loads:
    return only_part(parts, name)


def loads_of(counts: Ints, name: str, runtime: Runtime | None = None) -> Loads:
    """`counts` is [layers, experts] or [steps, layers, experts]."""
    if counts.ndim not in (2, 3):
        raise InputError(
            f"the counts have the shape {counts.shape}. Save [layers, experts] or [steps, layers, experts]"
        )
    return Loads(counts if counts.ndim == 3 else counts[None], runtime=runtime, name=name)
