"""GShard's capacity-limited routing: an expert takes only so many tokens from each group.

All first choices of a group queue up in token order, then all second choices, and so on. A choice that finds its
expert full overflows. None of this depends on where the experts are.
"""

import math
from dataclasses import dataclass

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.choices import Overflow
from ..core.errors import InputError
from ..core.loads import Loads
from ..core.model import Model
from ..core.options import Options
from ..core.replicas import ReplicaOptions
from ..core.trace import Trace

DROPPED = -1  # In place of an expert's id.
DEFAULT_GROUP = 1024


@dataclass(frozen=True)
class Capacity:
    """A group is `group_size` consecutive tokens of a batch. A batch's last group may be short."""

    factor: float
    group_size: int
    num_experts: int
    top_k: int
    overflow: Overflow = "drop"

    @classmethod
    def of(cls, options: Options | ReplicaOptions, model: Model, num_devices: int) -> "Capacity | None":
        """The limit that the options ask for, if any. By default a group is one device's tokens."""
        if options.capacity_factor is None:
            return None
        assert options.batch is not None
        group_size = options.group_size or -(-options.batch // num_devices)
        return cls(options.capacity_factor, group_size, model.num_experts, model.top_k, options.overflow or "drop")

    @property
    def even_share(self) -> float:
        """What each expert would get from a group, if all got the same."""
        return self.top_k * self.group_size / self.num_experts

    @property
    def places(self) -> int:
        """The most tokens that an expert takes from a group."""
        # In floating point, 1.1 * 50 is a little over 55.
        return math.ceil(round(self.factor * self.even_share, 9))

    def num_groups(self, batch: int) -> int:
        return -(-batch // self.group_size)

    def require_routable(self, workload: Trace | Loads) -> None:
        if isinstance(workload, Loads):
            raise InputError(
                f"{workload.name}: it holds loads, which do not say which tokens shared a group. "
                "Capacity needs a trace, such as `placer record` writes; --capacity-factor inf lifts a plan's limit"
            )
        if self.overflow != "next-best":
            return
        if workload.scores is None or workload.scores.shape[2] != self.num_experts:
            raise InputError(
                f"{workload.name}: --overflow next-best needs the router's scores for all {self.num_experts} experts. "
                "Record them with `placer record --scores`, or use --overflow drop"
            )
        workload.require_ordered_scores()

    def queue(self, trace: Trace, layer: int, tokens: Ints) -> "Queues":
        """The choices of the trace's `tokens` [batches, batch] in one decoder layer."""
        row = trace.layers.index(layer)
        chosen = np.ascontiguousarray(trace.topk_ids[:, row][tokens], np.int16)
        return Queues(chosen, tokens, None if trace.scores is None else trace.scores[:, row])


@dataclass(frozen=True)
class Queues:
    """One layer's choices, before any limit."""

    chosen: Ints  # [batches, batch, top_k]
    tokens: Ints  # [batches, batch], rows of `scores`
    scores: Floats | None  # [trace tokens, experts]

    def route(self, capacity: Capacity) -> Ints:
        """The expert that serves each choice, or DROPPED, [batches, batch, top_k]."""
        from .capacity_routing import admit, reroute  # They load numba, which readers of files can do without.

        served = admit(self.chosen, capacity.num_experts, capacity.group_size, capacity.places)
        if capacity.overflow == "next-best":
            assert self.scores is not None
            reroute(served, self.tokens, self.scores, capacity.group_size, capacity.places)
        return served
