"""A placement of every layer, with what it was made for."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec import Struct

from .errors import InputError
from .evidence import Evidence
from .hardware import Hardware
from .model import Model
from .options import Options
from .policies import Policies
from .shards import Shards
from .version import VERSION


class Source(Struct, frozen=True, forbid_unknown_fields=True):
    """An input that a plan was fitted to: its file name, digest and length (for loads, in choices of an expert)."""

    name: str
    sha256: str
    tokens: int


@dataclass(frozen=True, eq=False)
class Plan:
    """`layers` is keyed by decoder layer index. Other tools' plans may lack a model and hardware."""

    layers: Mapping[int, Shards]
    model: Model | None = None
    hardware: Hardware | None = None
    options: Options = field(default_factory=Options)
    inputs: tuple[Source, ...] = ()
    placer_version: str = VERSION
    evidence: Evidence | None = None
    policies: Policies | None = None

    def __post_init__(self) -> None:
        if not self.layers:
            raise InputError("a plan needs at least one layer")
        model, hardware = self.model, self.hardware
        for layer, shards in self.layers.items():
            if model and layer not in model.moe_layers:
                raise InputError(f"the plan places layer {layer}, which is not an MoE layer of {model.name}")
            if model and (shards.num_experts, shards.width) != (model.num_experts, model.width):
                raise InputError(
                    f"layer {layer} of the plan has {shards.num_experts} experts of {shards.width} columns, "
                    f"but {model.name} has {model.num_experts} of {model.width}"
                )
            if hardware and shards.node.max() >= hardware.num_nodes:
                raise InputError(
                    f"layer {layer} of the plan uses node {shards.node.max()}, "
                    f"but {hardware.topology} has nodes 0 to {hardware.num_nodes - 1}. Solve again for it"
                )
