"""The layout of the placement file. Running this module prints its JSON Schema."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from ...core.hardware import Hardware
from ...core.limits import MAX_EXPERTS, MAX_LAYERS, MAX_NODES, MAX_WIDTH
from ...core.model import Model
from ...core.options import Options
from ...core.plan import Source

VERSION = 1


class Shard(Struct, gc=False, forbid_unknown_fields=True):
    """An expert's intermediate columns from `start` up to, but not including, `stop`, held by a node."""

    node: Annotated[int, Meta(ge=0, lt=MAX_NODES)]
    start: Annotated[int, Meta(ge=0, lt=MAX_WIDTH)]
    stop: Annotated[int, Meta(ge=1, le=MAX_WIDTH)]


class ShardsLayer(Struct, forbid_unknown_fields=True):
    """A decoder layer's experts in order. Each one's shards tile its width; the first is on its leader."""

    layer: Annotated[int, Meta(ge=0, lt=MAX_LAYERS)]
    experts: Annotated[list[Annotated[list[Shard], Meta(min_length=1)]], Meta(min_length=1, max_length=MAX_EXPERTS)]


class Preamble(Struct, kw_only=True, forbid_unknown_fields=True):
    """Everything but the layers, whose layout depends on `kind`."""

    format: Literal["placer-placement"]
    version: Annotated[int, Meta(ge=1, le=VERSION)]
    kind: Literal["shards"]
    placer_version: str = ""
    model: Model | None = None
    hardware: Hardware | None = None
    options: Options | None = None
    inputs: tuple[Source, ...] = ()


class Placement(Preamble, kw_only=True):
    """Where each expert's weights live."""

    layers: Annotated[list[ShardsLayer], Meta(min_length=1)]


def json_schema() -> str:
    """The text of data/placement.schema.json."""
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | msgspec.json.schema(Placement)
    return msgspec.json.format(msgspec.json.encode(schema)).decode()


if __name__ == "__main__":
    print(json_schema())
