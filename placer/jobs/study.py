"""What `solve` and `evaluate` share: tokens split three ways, and timing placements on the test part."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from msgspec import Struct

from ..core.arrays import Floats
from ..core.hardware import Hardware
from ..core.model import Model
from ..core.options import Options
from ..core.parallel import Workers
from ..core.shards import Shards
from ..core.trace import Trace
from ..cost.batches import Draw, Workload
from ..cost.prices import Prices
from ..cost.split import Split
from ..cost.timing import Timer, Timing
from ..solve.memory import layer_budgets, node_limit_bytes
from ..solve.pipeline import Found
from ..solve.problem import Problem
from .inputs import workload_weights

Placement = Mapping[int, Shards]

_TEST_TOKENS = 4096


class Row(Struct, frozen=True):
    """One placement's modelled time for an MoE layer, in microseconds, averaged over layers and batches.

    Each `_error` is two standard errors over the batches drawn. `over_plan` is this time over the plan's.
    """

    name: str
    label: str
    compute_us: float
    traffic_us: float
    total_us: float
    total_error_us: float
    over_plan: float
    over_plan_error: float
    fullest_node_gb: float
    fullest_over_mean: float
    fits: bool
    total_us_by_layer: dict[int, float]
    total_us_by_workload: list[float]


class Tokens(Struct, frozen=True):
    """What one workload's figures rest on."""

    name: str
    total: int
    scored: int
    basis: Literal["held-out", "unseen", "in-sample"]


class Evaluation(Struct, frozen=True):
    """A plan beside the baselines and the floor, all simulated on the same batches."""

    model: Model
    hardware: Hardware
    options: Options
    meeting: str
    reduction: str
    num_batches: int
    workloads: list[Tokens]
    plan: Row
    baselines: list[Row]
    floor: Row
    stages: list[Row]


class Study:
    """Checked inputs for some layers of a model on some hardware."""

    def __init__(
        self, traces: Sequence[Trace], splits: Sequence[Split], layers: Sequence[int],
        model: Model, hardware: Hardware, options: Options,
    ) -> None:  # fmt: skip
        self.model, self.hardware, self.options, self._splits = model, hardware, options, splits
        self._traces = [trace.for_model(model, layers) for trace in traces]
        self._weights = workload_weights(options, traces)
        self.prices = prices = Prices.of(model, hardware, options.accounting)
        budgets = layer_budgets(model, hardware, options.memory_cap, len(layers), prices)
        self.problem = Problem(self._workloads("fit"), layers, prices, budgets, options)
        # Batches on large networks are dear to simulate, and vary less.
        count = min(_TEST_TOKENS // options.batch // max(1, prices.num_nodes // 256), 256)
        self._test = Draw.of(
            self._workloads("test"), max(count, 4, 2 * len(traces)), options.batch, prices.num_nodes,
            np.random.default_rng([options.seed, 3]), options.phase,
        )  # fmt: skip

    def _workloads(self, part: str) -> list[Workload]:
        parts = zip(self._traces, self._splits, self._weights, strict=True)
        return [Workload(trace, getattr(split, part), weight) for trace, split, weight in parts]

    def validation(self) -> Draw:
        return self.problem.draw_to_choose(self._workloads("validation"), np.random.default_rng([self.options.seed, 2]))

    def fullest_node_bytes(self, placement: Placement) -> float:
        columns = sum(
            shards.columns(self.prices.num_nodes).sum(axis=0, dtype=np.int64) for shards in placement.values()
        )
        return float(np.max(columns)) * self.model.expert_bytes / self.model.width

    def fits(self, placement: Placement) -> bool:
        limit = node_limit_bytes(self.model, self.hardware, self.options.memory_cap, len(placement))
        return self.fullest_node_bytes(placement) <= limit

    def compare(
        self, plan: Placement, found: Found, workers: Workers, fitted: Sequence[bool],
        stages: Mapping[str, Placement] | None = None,
    ) -> Evaluation:  # fmt: skip
        """Simulate everything on the test tokens. `fitted` tells which traces shaped the plan."""
        stages = stages or {}
        placements: dict[str, Placement] = {kind: found.placement(kind) for kind in found.labels}
        placements |= {"plan": plan, **stages}

        def time_layer(layer: int) -> dict[str, Timing]:
            timer = Timer(self._test.layer(layer), self.prices)
            distinct = {placement[layer] for placement in placements.values()}
            timings = {shards: timer.simulate(shards) for shards in distinct}
            return {"floor": timer.floor()} | {name: timings[each[layer]] for name, each in placements.items()}

        by_layer = workers.map(time_layer, self.problem.layers, "Simulation")
        plan_us = np.mean([timings["plan"].total_us for timings in by_layer], axis=0)

        def row(name: str, label: str) -> Row:
            return self._row(name, label, placements.get(name), [timings[name] for timings in by_layer], plan_us)

        return Evaluation(
            self.model, self.hardware, self.options, self.prices.meeting, self.prices.reduction, len(plan_us),
            [_tokens(*each) for each in zip(self._traces, self._splits, fitted, strict=True)],
            row("plan", "Plan"), [row(kind, label) for kind, label in found.labels.items()],
            row("floor", "Floor"), [row(stage, stage) for stage in stages],
        )  # fmt: skip

    def _row(self, name: str, label: str, placement: Placement | None, timings: list[Timing], plan_us: Floats) -> Row:
        weights, workload = self._test.weights, self._test.workload
        compute_us = np.mean([timing.compute_us for timing in timings], axis=0)
        traffic_us = np.mean([timing.traffic_us for timing in timings], axis=0)
        total_us = compute_us + traffic_us
        ratio = float(weights @ total_us / (weights @ plan_us))
        mean_bytes = self.model.expert_bytes * self.model.num_experts * len(timings) / self.prices.num_nodes
        fullest_bytes = self.fullest_node_bytes(placement) if placement else mean_bytes
        return Row(
            name=name,
            label=label,
            compute_us=float(weights @ compute_us),
            traffic_us=float(weights @ traffic_us),
            total_us=float(weights @ total_us),
            total_error_us=self._test.error(total_us),
            over_plan=ratio,
            over_plan_error=self._test.error(total_us - ratio * plan_us) / float(weights @ plan_us),
            fullest_node_gb=fullest_bytes / 1e9,
            fullest_over_mean=fullest_bytes / mean_bytes,
            fits=placement is None or self.fits(placement),
            total_us_by_layer={
                layer: float(weights @ timing.total_us)
                for layer, timing in zip(self.problem.layers, timings, strict=True)
            },
            total_us_by_workload=(np.bincount(workload, total_us) / np.bincount(workload)).tolist(),
        )


def _tokens(trace: Trace, split: Split, fitted: bool) -> Tokens:
    basis: Literal["held-out", "unseen", "in-sample"] = "in-sample" if split.in_sample else "held-out"
    return Tokens(trace.name, trace.num_tokens, len(split.test), basis if fitted else "unseen")
