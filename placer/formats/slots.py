"""What the runtimes' placement files have in common."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from ..core.arrays import Ints
from ..core.choices import Runtime
from ..core.model import Model
from ..core.replicas import ReplicaPlan, default_layout

# How often an expert may stand in a layer: any number of times, once on a rank, or once in all.
Copies = Literal["any", "one a rank", "one"]
NOT_A_PLACEMENT = "it is not a placement. Check the order of the arguments: PLAN comes before INPUT"


@dataclass(frozen=True)
class SlotMap:
    """The expert in each slot, [slots], by decoder layer index. Ranks hold equal runs of slots."""

    layers: Mapping[int, Ints]
    num_ranks: int | None = None  # Where the file says.


@dataclass(frozen=True)
class Launch:
    """`flags` has an option and its value in each entry, quoted for a POSIX shell.

    `config` holds lines for the runtime's YAML configuration, and `limits` what users must know before they start.
    `code` is Python that loads the file, for a target that has no flags.
    """

    flags: list[str]
    limits: list[str]
    config: str | None = None
    code: str | None = None


def flag(*words: object) -> str:
    return shlex.join(map(str, words))


def filler_row(plan: ReplicaPlan, runtime: Runtime) -> Ints:
    """For a layer that needs a row but has no statistics, [slots]."""
    return default_layout(plan.num_experts, plan.num_ranks, plan.num_slots, runtime).ravel()


def depth(plan: ReplicaPlan) -> int:
    """Decoder layers, not counting multi-token prediction. Without a model, the last one is taken to be MoE."""
    return plan.model.num_layers if plan.model else max(plan.layers) + 1


def is_placed(layer: int, model: Model | None) -> bool:
    """Whether a file's row is used. Some files have rows for dense layers, or for an MTP layer just in case."""
    if model is None:
        return True
    if layer < model.num_layers:
        return layer in model.moe_layers
    return layer > model.num_layers or model.num_mtp_layers > 0
