"""Probing shard placements, and the evidence for one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.evidence import Evidence, Stage, Unit
from ...core.loads import Loads
from ...core.parallel import Workers
from ...core.shards import Shards
from ...cost.batches import Draw, Workload
from ...cost.prices import Prices
from ...cost.timing import Timer
from ...cost.version import COST_MODEL
from ...solve.baselines.tensor_parallel import rotated_tiles
from ..study import Evaluation, Placement, Study
from .pools import Pool, cut_tokens, token_counts
from .probe import Probe, Reading
from .record import record_all, rounded

_TOKENS = 1 << 13  # In one reading. Up to four workloads share them.
_SIMULATED_SHARE = 8


def reference(prices: Prices, layers: Sequence[int], leaders: Mapping[int, Sequence[int]]) -> dict[int, Shards]:
    """Tensor parallelism, with each expert's tiles going round the nodes. No trace shapes it, and none upsets it."""
    tiles = rotated_tiles(prices)
    unled = prices.cut(tiles, tiles.argmax(axis=1))
    return {layer: prices.cut(tiles, np.array(leaders[layer])) if leaders else unled for layer in layers}


@dataclass(frozen=True, kw_only=True)
class ShardProbe(Probe):
    study: Study
    workload: Workload
    placements: tuple[Placement, Placement]
    workers: Workers

    def batches(self, num_workloads: int) -> int:
        tokens = _TOKENS // max(1, self.study.prices.num_nodes // 64)
        return int(np.clip(tokens // self.study.options.batch / min(num_workloads, 4), 4, 256))

    def pool(self, members: Ints) -> Pool:
        return Pool(members, token_counts(self.workload.trace, members, self.study.prices.num_experts))

    def cut(self, members: Ints) -> tuple[list[Ints], float]:
        return cut_tokens(members, None if self.workload.recorded else self.workload.trace.sequence_ids)

    def times(self, pools: Sequence[Ints], counts: Sequence[int], rng: np.random.Generator) -> list[Floats]:
        draws = [self._draw(pool, count, rng) for pool, count in zip(pools, counts, strict=True)]
        fields = ("workload", "tokens", "homes", "picks", "weights")
        joined: dict[str, Any] = {name: np.concatenate([getattr(each, name) for each in draws]) for name in fields}
        draw = replace(draws[0], **joined)
        return np.split(self._time(draw, self.study.prices.is_tiny), np.cumsum(counts)[:-1], axis=2)

    def read(self, batches: int) -> Reading:
        """Many batches by the analytic model, and a few by the simulator too, to take out the difference."""
        rough, count = super().read(batches), max(batches // _SIMULATED_SHARE, 2)
        draw = self._draw(self.scored, count, self.rng(2))
        factors = self._time(draw, True) / self._time(draw, self.study.prices.is_tiny)
        fine = Reading.of(factors * np.array([rough.plan[:-1], rough.rival[:-1]])[..., None])
        return replace(fine, batch_variance=rough.batch_variance, variance=rough.variance + fine.variance)

    def _draw(self, tokens: Ints, count: int, rng: np.random.Generator) -> Draw:
        options, num_nodes = self.study.options, self.study.prices.num_nodes
        return Draw.of([replace(self.workload, tokens=tokens)], count, options.batch, num_nodes, rng, options.phase)

    def _time(self, draw: Draw, simulate: bool) -> Floats:
        def time_layer(layer: int) -> list[Floats]:
            timer = Timer(draw.layer(layer), self.study.prices)
            return [(timer.simulate if simulate else timer.estimate)(each[layer]).total_us for each in self.placements]

        return np.stack(self.workers.map(time_layer, self.study.problem.layers), axis=1)


def shard_probes(study: Study, placements: tuple[Placement, Placement], workers: Workers) -> list[Probe]:
    """Validation tokens count as held out too: they only pick among a few finished placements."""
    probes: list[Probe] = []
    parts = zip(study.sources, study.tokens, *map(study.workloads, ("fit", "validation", "test")), strict=True)
    for source, tokens, fit, validation, test in parts:
        split = len(fit.tokens) < fit.trace.num_tokens
        unit: Unit = "steps" if fit.recorded else "totals" if isinstance(source, Loads) else "tokens"
        counted = None
        if isinstance(source, Loads) and unit == "totals":
            counted = source.for_model(study.model, study.problem.layers).counts.sum(axis=(0, 2), dtype=float)
        probes.append(
            ShardProbe(
                name=source.name, weight=fit.weight, unit=unit, basis=tokens.basis,
                fitted=fit.tokens, scored=np.concatenate([validation.tokens, test.tokens]) if split else test.tokens,
                seed=study.options.seed, batch_choices=study.options.batch * study.model.top_k, counted_choices=counted,
                study=study, workload=fit, placements=placements, workers=workers,
            )
        )  # fmt: skip
    return probes


def shard_evidence(
    study: Study, placement: Placement, tp: Placement, evaluation: Evaluation, workers: Workers
) -> Evidence:
    """The reference borrows its leaders from `tp`, the baseline, so that the gain owes nothing to poor ones."""
    layers, led = study.problem.layers, study.prices.meeting == "leader"
    leaders = {layer: tuple(tp[layer].leaders.tolist()) for layer in layers if led}
    placements = (placement, reference(study.prices, layers, leaders))
    probes = shard_probes(study, placements, workers)
    stages = [*evaluation.stages, evaluation.plan] if evaluation.stages else []
    return Evidence(
        cost_model=COST_MODEL, reference="tp", objective="us",
        stages=tuple(Stage(row.label, rounded(row.total_us)) for row in stages),
        layers=layers, workloads=record_all(probes, workers), leaders=tuple(leaders.values()),
    )  # fmt: skip
