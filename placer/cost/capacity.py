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
_CHUNK_CHOICES = 1 << 16  # Sorted at a time, to stay in the processor's cache.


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
        """Line up the choices of the trace's `tokens` [batches, batch] in one decoder layer."""
        row, (num_batches, batch) = trace.layers.index(layer), tokens.shape
        chosen = np.ascontiguousarray(trace.topk_ids[:, row][tokens], np.int16)
        # A short group is filled up with tokens that choose an expert past the last.
        missing = -batch % self.group_size
        filled = np.pad(chosen, ((0, 0), (0, missing), (0, 0)), constant_values=self.num_experts)
        ahead = _count_ahead(filled.reshape(-1, self.group_size, self.top_k), self.num_experts + 1)
        scores = None if trace.scores is None else trace.scores[:, row]
        return Queues(chosen, ahead.reshape(num_batches, -1, self.top_k)[:, :batch], tokens, scores)


@dataclass(frozen=True)
class Queues:
    """One layer's choices in line, which is the same whatever the capacity factor."""

    chosen: Ints  # [batches, batch, top_k]
    ahead: Ints  # [batches, batch, top_k], the group's earlier choices of the same expert
    tokens: Ints  # [batches, batch], rows of `scores`
    scores: Floats | None  # [trace tokens, experts]

    def route(self, capacity: Capacity) -> Ints:
        """The expert that serves each choice, or DROPPED, [batches, batch, top_k]."""
        served = np.where(self.ahead < capacity.places, self.chosen, np.int16(DROPPED))
        if capacity.overflow == "next-best":
            from .capacity_overflow import reroute  # It loads numba, which `placer inspect` can do without.

            assert self.scores is not None
            reroute(served, self.tokens, self.scores, capacity.group_size, capacity.places)
        return served


def _count_ahead(groups: Ints, num_experts: int) -> Ints:
    """For `groups` [groups, group size, top_k], how many choices are ahead of each in its expert's queue."""
    num_groups, size, top_k = groups.shape
    ahead, stride = np.empty(groups.shape, np.int32), max(_CHUNK_CHOICES // max(size * top_k, num_experts), 1)
    for start in range(0, num_groups, stride):
        chunk = groups[start : start + stride].transpose(0, 2, 1)
        # With this many groups at a time, the queues' numbers fit 16 bits, which numpy sorts in linear time.
        queue = (chunk + np.arange(len(chunk))[:, None, None] * num_experts).astype(np.uint16).ravel()
        lengths, places = np.bincount(queue), np.empty(len(queue), np.int32)
        places[np.argsort(queue, kind="stable")] = np.arange(len(queue)) - np.repeat(
            lengths.cumsum() - lengths, lengths
        )
        ahead[start : start + stride] = places.reshape(chunk.shape).transpose(0, 2, 1)
    return ahead
