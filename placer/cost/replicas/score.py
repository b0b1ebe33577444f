"""Scoring one layer's placements on the steps of several workloads."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.compiled import kernel, uint64
from .demand import Sample, Steps
from .dispatch import EVEN, Fleet, Replicas
from .timing import ClusterPrices, Flows

_MAX_MADE_UP_TOKENS = 1 << 14  # In one step. A larger one is priced by this many of its tokens.


@dataclass(frozen=True)
class Figures:
    """Each is [steps], or None where it does not apply."""

    balance: Floats  # The busiest rank's tokens over the mean rank's.
    leaving: Floats | None = None  # The share of choices served by another server than the token's own.
    crossings: Floats | None = None  # Messages between servers per token, one way.
    compute_us: Floats | None = None
    traffic_us: Floats | None = None
    sent: Floats | None = None  # Messages from tokens' homes to other GPUs, one way.

    @property
    def objective(self) -> Floats:
        """What a solve minimises: time if there is a cluster, and else balance."""
        return self.balance if self.compute_us is None or self.traffic_us is None else self.compute_us + self.traffic_us


@dataclass(frozen=True)
class Exam:
    """The steps of all workloads, one workload after another. Tokens are `routed` one by one, or only counted."""

    samples: Sequence[Sample]
    shares: Floats  # [workloads], summing to 1
    top_k: int
    routed: bool
    prices: ClusterPrices | None

    @cached_property
    def workload(self) -> Ints:
        """Of each step, [steps]."""
        return np.repeat(np.arange(len(self.samples)), [len(sample.blocks) for sample in self.samples])

    @cached_property
    def known(self) -> dict[tuple[int, bytes, Fleet], Figures]:
        """What has been scored, by layer, placement and fleet."""
        return {}

    def layer(self, layer: int) -> "Scorer":
        return Scorer(self, [sample.layer(layer) for sample in self.samples], layer)

    def error(self, values: Floats) -> float | None:
        """Two standard errors of the weighted mean of `values` [steps], if every workload allows an estimate."""
        variance = 0.0
        for index, sample in enumerate(self.samples):
            if sample.independent is None:
                return None
            means = np.bincount(sample.blocks, values[self.workload == index]) / np.bincount(sample.blocks)
            variance += self.shares[index] ** 2 * means.var(ddof=1) / sample.independent()
        return float(2 * np.sqrt(variance))


@dataclass(frozen=True, kw_only=True)
class Marks(Figures):
    """One placement's figures in all layers, each [layers, steps]."""

    exam: Exam
    weights: Floats  # [layers, steps]; a layer's sum to 1, or to 0 if it is idle

    @classmethod
    def of(cls, exam: Exam, weights: Floats, layers: Sequence[Figures]) -> "Marks":
        columns = {field.name: [getattr(each, field.name) for each in layers] for field in fields(Figures)}
        stacked = {name: np.array(rows) for name, rows in columns.items() if rows[0] is not None}
        return cls(**stacked, exam=exam, weights=weights)

    def mean(self, values: Floats) -> float:
        return float((self.weights * values).sum() / self.weights.sum())

    def error(self, values: Floats) -> float | None:
        """Two standard errors of `mean`, if every workload allows an estimate."""
        busy = self.weights > 0
        return self.exam.error(np.where(busy, values, self.mean(values))[busy.any(axis=1)].mean(axis=0))

    def by_workload(self, values: Floats) -> list[float]:
        """0 for a workload without tokens in these layers."""
        sums, weights = (
            np.bincount(self.exam.workload, each.sum(axis=0)) for each in (self.weights * values, self.weights)
        )
        return [float(each) for each in sums / np.maximum(weights, 1e-300)]


class Scorer:
    """One layer's steps. A step without tokens has no weight, and a layer without any is idle."""

    def __init__(self, exam: Exam, steps: Sequence[Steps], layer: int) -> None:
        self._exam, self._steps, self._layer = exam, steps, layer
        counts = np.concatenate([each.counts for each in steps]).astype(float)
        sizes = counts.sum(axis=1)
        self.fractions = counts / np.where(sizes > 0, sizes, 1)[:, None]
        busy = np.bincount(exam.workload, sizes > 0)
        weights = (sizes > 0) * (exam.shares / np.maximum(busy, 1))[exam.workload]
        self.weights: Floats = weights / (weights.sum() or 1)

    def figures(self, ranks: Ints, fleet: Fleet) -> Figures:
        """For `ranks` [ranks, slots per rank], which may hold an expert twice on a rank."""
        if ranks.size == self.fractions.shape[1]:  # Without replicas, all rules are the same.
            fleet = fleet._replace(rule=EVEN)
        known, key = self._exam.known, (self._layer, ranks.astype(np.int32, copy=False).tobytes(), fleet)
        if key not in known:
            known[key] = self._figures(ranks, fleet)
        return known[key]

    def _figures(self, ranks: Ints, fleet: Fleet) -> Figures:
        replicas, prices = Replicas.of(ranks, fleet), self._exam.prices
        balance = np.empty(len(self.fractions))
        _busiest(replicas, self.fractions, np.empty(fleet.num_ranks), balance)
        leaving = self.fractions @ replicas.leaving if fleet.num_servers > 1 else None
        if not self._exam.routed:
            return Figures(balance, leaving)
        choices, bounds, scale = self.tokens
        flows = Flows.of(fleet, replicas, choices, bounds)
        crossings = None if leaving is None else flows.network[:, 0].sum(axis=1) / np.maximum(np.diff(bounds), 1)
        untimed = Figures(balance, leaving, crossings, sent=flows.sent * scale)
        if prices is None:
            return untimed
        return replace(untimed, compute_us=flows.compute_us(prices, scale), traffic_us=flows.traffic_us(prices, scale))

    @cached_property
    def tokens(self) -> tuple[Ints, Ints, Floats]:
        """Tokens' experts [tokens, top_k], each step's first [steps + 1], and how many each stands for [steps]."""
        rng, top_k = np.random.default_rng(self._layer), self._exam.top_k
        choices, sizes, totals = [], [0], []
        for steps in self._steps:
            totals.append(steps.counts.sum(axis=1))
            if steps.chosen is not None:  # Counts leave out the choices that a capacity limit dropped.
                totals[-1][:] = steps.chosen[0].size
            if steps.choices is None:
                made_up = [_independent_tokens(counts, top_k, rng) for counts in steps.counts]
                choices += made_up
                sizes += map(len, made_up)
            else:
                choices.append(steps.choices)
                sizes += (totals[-1] // top_k).tolist()
        scale = np.concatenate(totals) / np.maximum(sizes[1:], 1) / top_k
        return np.concatenate(choices, dtype=np.int16, casting="unsafe"), np.cumsum(sizes), scale


@kernel
def _busiest(replicas: Replicas, fractions: Floats, loads: Floats, balance: Floats) -> None:
    """Fill in `balance` [steps]. `loads` [ranks] is scratch space."""
    for index in range(len(fractions)):
        for rank in range(len(loads)):
            loads[rank] = 0
        for replica in range(len(replicas.ranks)):
            share = replicas.shares[replica] * fractions[index, uint64(replicas.experts[replica])]
            loads[uint64(replicas.ranks[replica])] += share
        busiest = 1 / len(loads)  # A step without tokens is balanced.
        for rank in range(len(loads)):
            busiest = max(busiest, loads[rank])
        balance[index] = busiest * len(loads)


def _independent_tokens(counts: Ints, top_k: int, rng: np.random.Generator) -> Ints:
    """Tokens [tokens, top_k] with these counts [experts], for loads that do not say what was chosen together."""
    scale = min(_MAX_MADE_UP_TOKENS * top_k / max(float(counts.sum()), 1), 1)
    choices = rng.permutation(np.repeat(np.arange(len(counts)), np.rint(counts * scale).astype(np.int64)))
    return np.resize(choices, (-(-len(choices) // top_k), top_k))
