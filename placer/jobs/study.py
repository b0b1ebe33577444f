"""What `solve` and `evaluate` share: tokens split three ways, and timing placements on the test part."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from ..core.arrays import Floats, Ints
from ..core.choices import Basis
from ..core.errors import InputError
from ..core.hardware import Hardware
from ..core.loads import Loads
from ..core.model import Model
from ..core.options import Options
from ..core.parallel import Workers
from ..core.shards import Shards
from ..core.trace import Trace
from ..cost.batches import Draw, Workload
from ..cost.capacity import Capacity
from ..cost.capacity_report import CapacityReport, Losses, count_messages
from ..cost.prices import Prices
from ..cost.split import Split
from ..cost.stand_in import stand_in
from ..cost.timing import Timer, Timing
from ..solve.memory import layer_budgets, node_limit_bytes
from ..solve.pipeline import Found
from ..solve.problem import Problem
from .inputs import workload_weights

Placement = Mapping[int, Shards]

_TEST_TOKENS = 4096


class Row(Struct, frozen=True):
    """One placement's modelled time for an MoE layer, in microseconds, averaged over layers and batches.

    Each `_error` is two standard errors, as in `Draw.error`. `over_plan` is this time over the plan's.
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
    """What one workload's figures rest on. Tokens are `generated` for loads, where co-activation is unknown."""

    name: str
    total: int
    scored: int
    basis: Basis
    generated: bool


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
    capacity: CapacityReport | None = None


@dataclass(frozen=True)
class _Input:
    trace: Trace
    split: Split
    tokens: Tokens

    @classmethod
    def of(cls, workload: Trace | Loads, fitted: bool) -> "_Input":
        generated = isinstance(workload, Loads)
        assert workload.model is not None
        trace = stand_in(workload, workload.model.top_k) if isinstance(workload, Loads) else workload
        split = Split.of(trace) if fitted else Split.whole(trace)
        # Tokens generated from the same counts are no fresh evidence, wherever they fall.
        in_sample = split.in_sample or (generated and not split.by_sequence)
        basis: Basis = "unseen" if not fitted else "in-sample" if in_sample else "held-out"
        return cls(trace, split, Tokens(trace.name, trace.num_tokens, len(split.test), basis, generated))

    def workload(self, part: str, weight: float, capacity: Capacity | None) -> Workload:
        tokens: Ints = getattr(self.split, part)
        if self.trace.step_ids is None:
            return Workload(self.trace, tokens, weight, capacity=capacity)
        in_order = tokens[np.argsort(self.trace.step_ids[tokens], kind="stable")]
        return Workload(self.trace, in_order, weight, True, capacity)


def _capacity(workloads: Sequence[Trace | Loads], model: Model, prices: Prices, options: Options) -> Capacity | None:
    if (capacity := Capacity.of(options, model, prices.num_nodes)) is None:
        return None
    if prices.meeting != "home":
        fix = (
            "Use --accounting physical" if options.accounting != "physical" else 'Set meeting = "home" in the hardware'
        )
        raise InputError(f"--capacity-factor needs tokens that stay at home, and here they meet at a leader. {fix}")
    for each in workloads:
        capacity.require_routable(each)
    return capacity


class Study:
    """Checked inputs for some layers of a model on some hardware."""

    def __init__(
        self, workloads: Sequence[Trace | Loads], fitted: Sequence[bool], layers: Sequence[int],
        model: Model, hardware: Hardware, options: Options,
    ) -> None:  # fmt: skip
        """`fitted` tells which workloads shape the plan. Those are split, and the others are scored whole."""
        self.model, self.hardware, self.options = model, hardware, options
        self.sources = tuple(workloads)  # As given, with all their layers.
        self._weights = workload_weights(options, workloads)
        self._inputs = [
            _Input.of(each.for_model(model, layers), seen) for each, seen in zip(workloads, fitted, strict=True)
        ]
        self.prices = prices = Prices.of(model, hardware, options.accounting)
        self.capacity = _capacity(workloads, model, prices, options)
        budgets = layer_budgets(model, hardware, options.memory_cap, len(layers), prices)
        self.problem = Problem(self.workloads("fit"), layers, prices, budgets, options)
        # Batches on large networks are dear to simulate, and vary less.
        count = min(_TEST_TOKENS // options.batch // max(1, prices.num_nodes // 256), 256)
        self.test = Draw.of(
            self.workloads("test"), max(count, 4, 2 * len(workloads)), options.batch, prices.num_nodes,
            np.random.default_rng([options.seed, 3]), options.phase,
        )  # fmt: skip

    @property
    def tokens(self) -> list[Tokens]:
        return [each.tokens for each in self._inputs]

    def workloads(self, part: str) -> list[Workload]:
        """The "fit", "validation" or "test" tokens."""
        weighted = zip(self._inputs, self._weights, strict=True)
        return [each.workload(part, weight, self.capacity) for each, weight in weighted]

    def validation(self) -> Draw:
        return self.problem.draw_to_choose(self.workloads("validation"), np.random.default_rng([self.options.seed, 2]))

    def fullest_node_bytes(self, placement: Placement) -> float:
        columns = sum(
            shards.columns(self.prices.num_nodes).sum(axis=0, dtype=np.int64) for shards in placement.values()
        )
        return float(np.max(columns)) * self.model.expert_bytes / self.model.width

    def fits(self, placement: Placement) -> bool:
        limit = node_limit_bytes(self.model, self.hardware, self.options.memory_cap, len(placement))
        return self.fullest_node_bytes(placement) <= limit

    def simulate(self, placements: Mapping[str, Placement], workers: Workers) -> list[dict[str, Timing]]:
        """For each layer, the times on the test batches of each placement and of the "floor"."""

        def time_layer(layer: int) -> dict[str, Timing]:
            timer = Timer(self.test.layer(layer), self.prices)
            distinct = {placement[layer] for placement in placements.values()}
            timings = {shards: timer.simulate(shards) for shards in distinct}
            return {"floor": timer.floor()} | {name: timings[each[layer]] for name, each in placements.items()}

        return workers.map(time_layer, self.problem.layers, "Simulation")

    def compare(
        self, plan: Placement, found: Found, workers: Workers, stages: Mapping[str, Placement] | None = None,
        by_layer: list[dict[str, Timing]] | None = None,
    ) -> Evaluation:  # fmt: skip
        """Simulate everything on the test tokens, unless `by_layer` has what `simulate` gave for the same names."""
        stages = stages or {}
        rivals: dict[str, Placement] = {kind: found.placement(kind) for kind in found.labels}
        placements = rivals | {"plan": plan, **stages}
        by_layer = by_layer or self.simulate(placements, workers)
        plan_us = np.mean([timings["plan"].total_us for timings in by_layer], axis=0)

        def row(name: str, label: str) -> Row:
            return self._row(name, label, placements.get(name), [timings[name] for timings in by_layer], plan_us)

        return Evaluation(
            self.model, self.hardware, self.options, self.prices.meeting, self.prices.reduction, len(plan_us),
            self.tokens,
            row("plan", "Plan"), [row(kind, label) for kind, label in found.labels.items()],
            row("floor", "Floor"), [row(stage, stage) for stage in stages],
            self._capacity_report({"plan": plan} | rivals, workers),
        )  # fmt: skip

    def _capacity_report(self, placements: Mapping[str, Placement], workers: Workers) -> CapacityReport | None:
        if (capacity := self.capacity) is None:
            return None
        layers, num_nodes = self.problem.layers, self.prices.num_nodes

        def count(layer: int) -> tuple[Losses, list[float], int]:
            batches = self.test.layer(layer)
            holds = {name: each[layer].columns(num_nodes) > 0 for name, each in placements.items()}
            sent = [batches.weights @ count_messages(each, batches.experts, batches.homes) for each in holds.values()]
            return Losses.of_batches(batches, capacity), list(map(float, sent)), int(holds["plan"].sum())

        losses, messages, holders = zip(*workers.map(count, layers), strict=True)
        return CapacityReport.of(
            capacity, self.options.batch, dict(zip(layers, losses, strict=True)),
            messages=dict(zip(placements, np.mean(messages, axis=0).tolist(), strict=True)),
            message_bytes=self.model.hidden * (self.hardware.dispatch_bytes + self.hardware.combine_bytes),
            holders=float(np.mean(holders)), num_devices=num_nodes,
            scored={each.tokens.name: each.tokens.scored for each in self._inputs},
        )  # fmt: skip

    def _row(self, name: str, label: str, placement: Placement | None, timings: list[Timing], plan_us: Floats) -> Row:
        weights, workload = self.test.weights, self.test.workload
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
            total_error_us=self.test.error(total_us),
            over_plan=ratio,
            over_plan_error=self.test.error(total_us - ratio * plan_us) / float(weights @ plan_us),
            fullest_node_gb=fullest_bytes / 1e9,
            fullest_over_mean=fullest_bytes / mean_bytes,
            fits=placement is None or self.fits(placement),
            total_us_by_layer={
                layer: float(weights @ timing.total_us)
                for layer, timing in zip(self.problem.layers, timings, strict=True)
            },
            total_us_by_workload=(np.bincount(workload, total_us) / np.bincount(workload)).tolist(),
        )
