"""A placement of whole experts in the slots of GPU ranks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, get_args

import numpy as np
from msgspec import Meta, Struct

from .arguments import conform_fields
from .arrays import Ints
from .choices import Basis, Dispatch, Effort, Overflow, Phase, ReplicaStrategy, Runtime
from .cluster import Cluster
from .errors import InputError, require_choice, require_range
from .evidence import Evidence
from .limits import MAX_EXPERTS, MAX_LAYERS, MAX_NODES
from .model import Model
from .options import USUAL_PHASE, check_shared_options
from .plan import Source
from .version import VERSION

MAX_SLOTS = 2 * MAX_EXPERTS

_Figure = Annotated[float, Meta(ge=1e-12, le=1e18)]

# How each runtime divides an expert's tokens among its replicas.
DISPATCH_OF: Mapping[Runtime, Dispatch] = {
    "sglang": "nearest",
    "tensorrt-llm": "even",
    "vllm": "even",
    "vllm-ascend": "by-rank",
}


class ReplicaOptions(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Each field is the `placer solve` option of the same name; `runtime` is `--for`.

    A solve fills in `servers` from the cluster, `runtime` from the inputs and `dispatch` from the runtime.
    With a capacity factor, `batch` is by default one group for each rank.
    """

    servers: int | None = None
    runtime: Runtime | None = None
    dispatch: Dispatch | None = None
    keep_groups: bool = False
    strategy: ReplicaStrategy = "placer"
    effort: Effort = "normal"
    batch: int | None = None
    phase: Phase = USUAL_PHASE
    weights: tuple[float, ...] | None = None
    layers: tuple[int, ...] | None = None
    skip_steps: int = 0
    max_moves: int | None = None
    capacity_factor: float | None = None
    group_size: int | None = None
    overflow: Overflow | None = None
    drift: float = 1.0
    seed: int = 0
    time_limit: float | None = None

    def __post_init__(self) -> None:
        conform_fields(self)
        check_shared_options(self)
        require_choice("--strategy", self.strategy, get_args(ReplicaStrategy))
        require_choice("--for", self.runtime or "vllm", get_args(Runtime))
        require_choice("--dispatch", self.dispatch or "even", get_args(Dispatch))
        require_range("--skip-steps", self.skip_steps, 0, 1e9)
        if self.servers is not None:
            require_range("--servers", self.servers, 1, MAX_NODES)
        if self.max_moves is not None:
            require_range("--max-moves", self.max_moves, 0, 1e9)


class Score(Struct, frozen=True, forbid_unknown_fields=True):
    """The busiest rank's tokens over the mean rank's in one runtime, under the plan and under its default layout.

    `error` is two standard errors of their difference, where that is known. A plan that was fitted to a
    cluster also has the modelled microseconds per layer.
    """

    plan: _Figure
    default: _Figure
    basis: Basis
    error: Annotated[float, Meta(ge=0, le=1e18)] | None = None
    plan_us: _Figure | None = None
    default_us: _Figure | None = None


@dataclass(frozen=True, eq=False)
class ReplicaPlan:
    """`layers` maps a decoder layer index to the expert in each slot, [ranks, slots per rank].

    A plan from a runtime's file may hold an expert twice on a rank. One that placer searched for never does.
    `scores` lets a plan be exported without its inputs at hand.
    """

    layers: Mapping[int, Ints]
    model: Model | None = None
    cluster: Cluster | None = None
    options: ReplicaOptions = field(default_factory=ReplicaOptions)
    inputs: tuple[Source, ...] = ()
    scores: Mapping[Runtime, Score] = field(default_factory=dict)
    placer_version: str = VERSION
    evidence: Evidence | None = None

    def __post_init__(self) -> None:
        if not self.layers:
            raise InputError("a plan needs at least one layer")
        shape = next(iter(self.layers.values())).shape
        for layer, ranks in self.layers.items():
            require_range("a layer's index", layer, 0, MAX_LAYERS)
            if ranks.ndim != 2 or not ranks.size or ranks.dtype.kind not in "iu":
                raise InputError(f"layer {layer} must list whole numbers, as [ranks, slots per rank]")
            if ranks.shape != shape:
                raise InputError(
                    f"layer {layer} has {len(ranks)} ranks of {ranks.shape[1]} slots, but the first has "
                    f"{shape[0]} of {shape[1]}. Runtimes need the same in every layer"
                )
            if ranks.min() < 0 or ranks.max() >= MAX_EXPERTS:
                raise InputError(f"layer {layer} has an expert id outside 0 to {MAX_EXPERTS - 1}")
        require_range("the number of ranks", self.num_ranks, 1, MAX_NODES)
        require_range("the number of slots", self.num_slots, 1, MAX_SLOTS)
        self._check_experts()
        require_whole_servers(self.num_ranks, self.options.servers or 1)

    def _check_experts(self) -> None:
        model, num_experts = self.model, self.num_experts
        if model and num_experts != model.num_experts:
            raise InputError(f"the plan has {num_experts} experts, but {model.name} has {model.num_experts}")
        for layer, ranks in self.layers.items():
            # Runtimes' files also place the multi-token-prediction layers, which follow the others.
            if model and layer not in model.moe_layers and not 0 <= layer - model.num_layers < model.num_mtp_layers:
                raise InputError(f"the plan places layer {layer}, which is not an MoE layer of {model.name}")
            replicas = np.bincount(ranks.ravel(), minlength=num_experts)
            if not replicas.all():
                raise InputError(f"layer {layer} has no slot for expert {replicas.argmin()}. Every expert needs one")

    @property
    def num_ranks(self) -> int:
        return len(next(iter(self.layers.values())))

    @property
    def num_slots(self) -> int:
        """Over all ranks, in one layer."""
        return int(next(iter(self.layers.values())).size)

    @property
    def num_experts(self) -> int:
        return 1 + max(int(ranks.max()) for ranks in self.layers.values())

    @property
    def num_duplicates(self) -> int:
        """Slots, over all layers, that repeat an expert of the same rank."""
        return sum(map(count_duplicates, self.layers.values()))


def count_duplicates(ranks: Ints) -> int:
    """Slots of `ranks` [ranks, slots per rank] that repeat an expert of the same rank."""
    return int(np.count_nonzero(np.diff(np.sort(ranks, axis=1), axis=1) == 0))


def default_layout(num_experts: int, num_ranks: int, num_slots: int, runtime: Runtime | None = None) -> Ints:
    """What a runtime loads without a placement file, [ranks, slots per rank]. No rank repeats an expert."""
    per_rank = num_slots // num_ranks
    stride = num_experts if runtime == "tensorrt-llm" else num_slots
    first = np.arange(num_ranks) * stride // num_ranks
    if runtime == "vllm-ascend":
        each, extra = divmod(num_experts, num_ranks)
        first = np.arange(num_ranks) * each + np.minimum(np.arange(num_ranks), extra)
    return ((first[:, None] + np.arange(per_rank)) % num_experts).astype(np.int32)


def require_whole_servers(num_ranks: int, num_servers: int) -> None:
    if num_ranks % num_servers:
        raise InputError(f"{num_ranks} ranks do not divide among {num_servers} servers. Check --servers")


def require_valid_slots(num_experts: int, num_ranks: int, num_slots: int) -> None:
    """Refuse a slot count that no runtime can load, naming the nearest that it can."""
    require_range("--ranks", num_ranks, 1, MAX_NODES)
    fewest = -(-num_experts // num_ranks) * num_ranks
    most = min(num_experts, MAX_SLOTS // num_ranks) * num_ranks
    if num_slots < num_experts:
        problem = f"is fewer than the {num_experts} experts (it counts the slots of all ranks together)"
    elif num_slots > num_experts * num_ranks:
        problem = f"would put one of the {num_experts} experts twice on a rank"
    elif num_slots > MAX_SLOTS:
        problem = f"is above the limit of {MAX_SLOTS}"
    elif num_slots % num_ranks:
        problem = f"does not divide among {num_ranks} ranks"
    else:
        return
    below = num_slots // num_ranks * num_ranks
    nearest = sorted({min(max(count, fewest), most) for count in (below, below + num_ranks)})
    counts = f"counts are {nearest[0]} and {nearest[1]}" if len(nearest) > 1 else f"count is {nearest[0]}"
    raise InputError(f"--slots {num_slots} {problem}. The nearest valid {counts}")
