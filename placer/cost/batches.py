"""Drawing batches of tokens from workloads."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.choices import Phase
from ..core.trace import Trace
from .capacity import Capacity
from .worth import batches_worth

# At a drift of 1, a drifted batch's tokens come from three passages of 256 tokens, not from the whole trace.
_PASSAGE_TOKENS = 256
_PASSAGES = 3


@dataclass(frozen=True)
class Workload:
    """The tokens of a trace that batches may use, as indices in the order in which they ran."""

    trace: Trace
    tokens: Ints
    weight: float = 1.0
    recorded: bool = False  # Neighbouring tokens ran in one step, so batches are runs whatever the phase.
    capacity: Capacity | None = None  # The same for all workloads of a draw.


@dataclass(frozen=True)
class Batches:
    """One layer's batches."""

    experts: Ints  # [batches, batch, top_k]; under a capacity limit, those that serve the token, or DROPPED (-1)
    homes: Ints  # [batches, batch], the node where attention left the token
    picked: Ints  # [batches, batch], the expert whose leader the token meets at under the `leader` rule
    weights: Floats  # [batches], summing to 1
    chosen: Ints | None = None  # Like `experts`: what the router chose, where a capacity limit may have changed it.

    def first(self, count: int) -> "Batches":
        weights = self.weights[:count]
        return Batches(self.experts[:count], self.homes[:count], self.picked[:count], weights / weights.sum())

    def counts(self, num_experts: int) -> Ints:
        """Tokens per expert, [batches, experts]."""
        # Each batch's first cell collects its dropped choices.
        offsets = np.arange(len(self.experts))[:, None, None] * (num_experts + 1) + 1
        counts = np.bincount((self.experts + offsets).ravel(), minlength=offsets.size * (num_experts + 1))
        return np.ascontiguousarray(counts.reshape(-1, num_experts + 1)[:, 1:])


@dataclass(frozen=True)
class Draw:
    """Which tokens form each batch. Every layer sees the same ones, as it does in a real step."""

    sources: tuple[Workload, ...]
    workload: Ints  # [batches], an index into sources
    tokens: Ints  # [batches, batch]
    homes: Ints  # [batches, batch]
    picks: Ints  # [batches, batch], a position among the token's experts
    weights: Floats  # [batches], summing to 1
    phase: Phase

    @classmethod
    def of(
        cls,
        workloads: Sequence[Workload],
        num_batches: int,
        batch: int,
        num_nodes: int,
        rng: np.random.Generator,
        phase: Phase = "decode",
        drift: float = 0.0,
    ) -> "Draw":
        """Draw batches, of which any run of consecutive ones mixes the workloads by their weights.

        A `drift` above 0 spreads every other decode batch more widely than the trace's own, in the directions
        in which the trace varies from passage to passage. The rest stand for traffic that stays as it was.
        """
        shares = np.array([workload.weight for workload in workloads])
        shares = shares / shares.sum()
        chosen = _interleave(shares, num_batches)
        counts = np.bincount(chosen, minlength=len(workloads))
        tokens = np.empty((num_batches, batch), np.int64)
        for index, workload in enumerate(workloads):
            in_runs = phase == "prefill" or workload.recorded
            positions = _positions(len(workload.tokens), (counts[index], batch), in_runs, drift, rng)
            tokens[chosen == index] = workload.tokens[positions]
        homes = draw_homes(num_batches, batch, num_nodes, rng)
        picks = rng.integers(workloads[0].trace.top_k, size=tokens.shape, dtype=np.int8)
        weights = shares[chosen] / counts[chosen]
        return cls(tuple(workloads), chosen, tokens, homes, picks, weights / weights.sum(), phase)

    @property
    def capacity(self) -> Capacity | None:
        return self.sources[0].capacity

    @property
    def traces(self) -> tuple[Trace, ...]:
        return tuple(source.trace for source in self.sources)

    @cached_property
    def worth(self) -> Floats:
        """How many fresh batches each workload's tokens are worth, [workloads]."""
        batch, prefill = self.tokens.shape[1], self.phase == "prefill"
        return np.array(
            [batches_worth(each.trace, each.tokens, batch, prefill or each.recorded) for each in self.sources]
        )

    def error(self, values: Floats) -> float:
        """Two standard errors of the weighted mean of `values` [batches], from sampling both batches and tokens."""
        counts = np.bincount(self.workload)[self.workload]
        deviations = values - np.bincount(self.workload, values)[self.workload] / counts
        variances = (self.weights * deviations) ** 2 * counts / np.maximum(counts - 1, 1)
        return float(2 * np.sqrt(variances @ (1 + counts / self.worth[self.workload])))

    def layer(self, layer: int) -> Batches:
        """The batches as this decoder layer routed them."""
        experts = np.empty((*self.tokens.shape, self.traces[0].top_k), np.int16)
        served = np.empty_like(experts) if self.capacity else experts
        for index, trace in enumerate(self.traces):
            mine = self.workload == index
            if self.capacity and mine.any():
                queues = self.capacity.queue(trace, layer, self.tokens[mine])
                experts[mine], served[mine] = queues.chosen, queues.route(self.capacity)
            else:
                experts[mine] = trace.topk_ids[self.tokens[mine], trace.layers.index(layer)]
        picked = np.take_along_axis(experts, self.picks[..., None], axis=2)[..., 0]
        return Batches(served, self.homes, picked, self.weights, experts if self.capacity else None)


def one_hot(choices: Ints, num_experts: int) -> Floats:
    """1 where a token of `choices` [tokens, top_k] has the expert, [tokens, experts]."""
    chose = np.zeros((len(choices), num_experts + 1), np.float32)  # The last column takes dropped choices.
    np.put_along_axis(chose, choices, 1, axis=1)
    return chose[:, :-1].copy()


def draw_homes(num_batches: int, batch: int, num_nodes: int, rng: np.random.Generator) -> Ints:
    """Tokens' nodes, [batches, batch]. A batch smaller than the network starts on a random one, so all get a turn."""
    return ((np.arange(batch) * num_nodes + rng.integers(num_nodes, size=(num_batches, 1))) // batch).astype(np.int32)


def _interleave(shares: Floats, count: int) -> Ints:
    """A workload for each of `count` turns: each once, then always the one furthest behind its share."""
    turns = np.arange(count)[:, None] / shares
    return np.argsort(turns.ravel(), kind="stable")[:count] % len(shares)


def _positions(length: int, shape: tuple[int, int], in_runs: bool, drift: float, rng: np.random.Generator) -> Ints:
    """Positions [batches, batch] among `length` tokens. Runs wrap around, so that no token is favoured."""
    num_batches, batch = shape
    if in_runs:
        return (rng.integers(length, size=(num_batches, 1)) + np.arange(batch)) % length
    anywhere = rng.integers(length, size=shape)
    if drift == 0:
        return anywhere
    # The spread grows with the share of tokens from the passages, and as their number's root falls.
    num_passages = max(1, int(_PASSAGES / max(drift, 1) ** 2 + 0.5))
    starts = rng.integers(length, size=(num_batches, num_passages))
    start = np.take_along_axis(starts, rng.integers(num_passages, size=shape), axis=1)
    nearby = (start + rng.integers(_PASSAGE_TOKENS, size=shape)) % length
    drifts = np.arange(num_batches)[:, None] % 2 == 0
    return np.where(drifts & (rng.random(shape) < drift), nearby, anywhere)
