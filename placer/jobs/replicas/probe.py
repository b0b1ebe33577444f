"""Probing replica placements, and the evidence for one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.choices import Runtime
from ...core.evidence import Evidence, Stage
from ...core.parallel import Workers
from ...core.replicas import default_layout
from ...cost.replicas.demand import DEFAULT_BATCH, Demand, Sample, StepDemand, TokenDemand, TotalDemand
from ...cost.version import COST_MODEL
from ..evidence.pools import PIECES, Pool, cut_steps, cut_tokens, spaced, token_counts
from ..evidence.probe import Probe, Reading
from ..evidence.record import record_all, rounded
from .results import ReplicaEvaluation, ReplicaRow
from .study import Entry, Placement, ReplicaStudy

_TOKENS = 1 << 15  # In one reading.
_STEPS = 512  # In one reading, where their tokens are only counted.
_COUNTED_STEPS = 256


def reference(study: ReplicaStudy, runtime: Runtime | None) -> Placement | None:
    """On a cluster, what the runtime loads without a placement. Else None, for TP, whose balance is always 1.

    The default layout's balance swings with the load of whichever experts it happens to put together. That noise
    would hide a loss, and so would drift that hurts it as much as the plan.
    """
    if not study.cluster:
        return None
    fleet = study.problem.fleet
    layout = default_layout(study.problem.num_experts, fleet.num_ranks, fleet.num_slots, runtime)
    return dict.fromkeys(study.layers, layout)


@dataclass(frozen=True, kw_only=True)
class _ReplicaProbe(Probe):
    study: ReplicaStudy
    demand: Demand
    placements: tuple[Placement, Placement | None]
    workers: Workers

    def batches(self, num_workloads: int) -> int:
        return int(np.clip(_TOKENS * self.demand.top_k // self.batch_choices, 4, 128))

    def pool(self, members: Ints) -> Pool:
        part = self.demand.part(spaced(members, _COUNTED_STEPS))
        counts = np.array([part.totals(layer) for layer in self.study.layers])
        return Pool(members, counts * len(members) / len(part.members))

    def cut(self, members: Ints) -> tuple[list[Ints], float]:
        return cut_steps(members), 1.0

    def times(self, pools: Sequence[Ints], counts: Sequence[int], rng: np.random.Generator) -> list[Floats]:
        return self._score([self._sample(pool, count, rng) for pool, count in zip(pools, counts, strict=True)])

    @property
    def _routed(self) -> bool:
        return self.study.validation.routed

    def _sample(self, members: Ints, count: int, rng: np.random.Generator) -> Sample:
        return self.demand.part(members).sample(rng, self._routed, count)

    def _score(self, samples: Sequence[Sample]) -> list[Floats]:
        exam = replace(self.study.validation, samples=samples, shares=np.full(len(samples), 1 / len(samples)))
        plan, rival = self.placements
        # A rule of its own gives the rival a fleet of its own, which may have other slots.
        entries = {"plan": Entry(plan)} | ({"rival": Entry(rival, self.study.options.dispatch)} if rival else {})
        marks = self.study.measure(entries, self.workers, exam)
        busy = marks["plan"].weights > 0
        times = np.array([marks["plan"].objective, marks["rival"].objective if rival else np.ones(busy.shape)])
        results = []
        for index in range(len(samples)):
            mine, counted = times[..., exam.workload == index], busy[:, exam.workload == index]
            # Where a layer has no tokens in a step, its mean stands in.
            means = (mine * counted).sum(axis=2, keepdims=True) / np.maximum(counted.sum(axis=1, keepdims=True), 1)
            results.append(np.where(counted, mine, means))
        return results


@dataclass(frozen=True, kw_only=True)
class _TokenProbe(_ReplicaProbe):
    demand: TokenDemand

    def pool(self, members: Ints) -> Pool:
        return Pool(members, token_counts(self.demand.trace, members, self.demand.num_experts))

    def cut(self, members: Ints) -> tuple[list[Ints], float]:
        return cut_tokens(members, self.demand.trace.sequence_ids)


@dataclass(frozen=True, kw_only=True)
class _StepProbe(_ReplicaProbe):
    redraws: ClassVar[bool] = False

    def batches(self, num_workloads: int) -> int:
        return 2 * PIECES if self._routed or not isinstance(self.demand, StepDemand) else _STEPS

    def _sample(self, members: Ints, count: int, rng: np.random.Generator) -> Sample:
        return super()._sample(spaced(members, count), count, rng)


@dataclass(frozen=True, kw_only=True)
class _TotalProbe(_ReplicaProbe):
    """Totals are scored on batches that are sampled from them: as they are, a plan fits their every accident."""

    redraws: ClassVar[bool] = False
    demand: TotalDemand

    def batches(self, num_workloads: int) -> int:
        return max(super().batches(num_workloads) // 4, 4)

    def pool(self, members: Ints) -> Pool:
        return Pool(members, self.demand.loads.counts[0].astype(float))

    def blur(self, shares: Floats, noise: Floats, batches: int) -> Floats:
        rng, spread = self.rng(3), np.maximum(noise, 1e-12)[:, None]

        def sample(odds: Floats, count: int) -> Sample:
            loads = replace(self.demand.loads, counts=1 + (1e9 * odds[None]).astype(np.int64))
            return replace(self.demand, loads=loads).sample(rng, self._routed, count)

        # Each share's variance is in proportion to it, as a count's is.
        blurred = [sample(rng.gamma(shares / spread) * spread, 2) for _ in range(2 * batches)]
        *rough, sharp = self._score([*blurred, sample(shares, 4 * batches)])
        return (Reading.of(np.concatenate(rough, axis=2)).gain / Reading.of(sharp).gain)[:-1]


def replica_probes(
    study: ReplicaStudy, placements: tuple[Placement, Placement | None], workers: Workers
) -> list[Probe]:
    probes: list[Probe] = []
    batch = study.options.batch or DEFAULT_BATCH
    for parts, weight in zip(study.parts, study.problem.shares, strict=True):
        demand, counted = parts.whole, None
        kind: type[_ReplicaProbe] = _TokenProbe if isinstance(demand, TokenDemand) else _StepProbe
        if isinstance(demand, TotalDemand):
            kind, demand, counted = _TotalProbe, replace(demand, batch=batch), demand.loads.counts[0].sum(axis=1) * 1.0
        probes.append(
            kind(
                name=parts.name, weight=float(weight), unit=demand.unit, basis=parts.basis,
                fitted=parts.known.members, scored=parts.test.members, seed=study.options.seed,
                batch_choices=batch * demand.top_k, counted_choices=counted,
                study=study, demand=demand, placements=placements, workers=workers,
            )
        )  # fmt: skip
    return probes


def replica_evidence(
    study: ReplicaStudy, placement: Placement, evaluation: ReplicaEvaluation, workers: Workers
) -> Evidence:
    def stage(row: ReplicaRow) -> Stage:
        return Stage(row.label, rounded(row.objective))

    start = next(row for row in evaluation.baselines if row.name in ("current", "eplb"))
    placements = (placement, reference(study, study.options.runtime))
    probes = replica_probes(study, placements, workers)
    return Evidence(
        cost_model=COST_MODEL, reference="default" if study.cluster else "tp",
        objective="us" if study.cluster else "balance",
        stages=(stage(start), stage(evaluation.plan)) if study.options.strategy == "placer" else (),
        layers=tuple(study.layers), workloads=record_all(probes, workers),
    )  # fmt: skip
