"""The layout of the placement file. Running this module prints its JSON Schema."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, field

from ...core.choices import Runtime
from ...core.cluster import Cluster
from ...core.evidence import Evidence
from ...core.hardware import Hardware
from ...core.limits import MAX_EXPERTS, MAX_LAYERS, MAX_NODES, MAX_WIDTH
from ...core.model import Model
from ...core.options import Options
from ...core.plan import Source
from ...core.policies import Policies
from ...core.replicas import ReplicaOptions, Score
from ..documents import ExpertId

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


class ReplicasLayer(Struct, forbid_unknown_fields=True):
    """A decoder layer's ranks in order, each with the expert in each of its slots. All have equally many."""

    layer: Annotated[int, Meta(ge=0, le=MAX_LAYERS)]
    ranks: Annotated[list[Annotated[list[ExpertId], Meta(min_length=1)]], Meta(min_length=1, max_length=MAX_NODES)]


class Preamble(Struct, kw_only=True, forbid_unknown_fields=True, tag_field="kind"):
    """What both kinds of placement begin with."""

    format: Literal["placer-placement"]
    version: Annotated[int, Meta(ge=1, le=VERSION)]
    placer_version: str = ""
    model: Model | None = None
    evidence: Evidence | None = None


class ShardsPreamble(Preamble, kw_only=True):
    hardware: Hardware | None = None
    options: Options | None = None
    inputs: tuple[Source, ...] = ()
    policies: Policies | None = None


class ReplicasPreamble(Preamble, kw_only=True):
    hardware: Cluster | None = None
    options: ReplicaOptions | None = None
    inputs: tuple[Source, ...] = ()
    scores: dict[Runtime, Score] = field(default_factory=dict)


class ShardsPlacement(ShardsPreamble, kw_only=True, tag="shards"):
    """Ranges of experts' columns on the nodes of an accelerator."""

    layers: Annotated[list[ShardsLayer], Meta(min_length=1)]


class ReplicasPlacement(ReplicasPreamble, kw_only=True, tag="replicas"):
    """Whole experts in the slots of GPU ranks."""

    layers: Annotated[list[ReplicasLayer], Meta(min_length=1)]


def json_schema() -> str:
    """The text of data/placement.schema.json."""
    either = msgspec.json.schema(ShardsPlacement | ReplicasPlacement)
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | either
    return msgspec.json.format(msgspec.json.encode(schema)).decode()


if __name__ == "__main__":
    print(json_schema())
