"""What the replica jobs share: workloads split three ways, and scoring placements on the test part."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.choices import Basis, Dispatch, ReplicaStrategy, Runtime
from ...core.cluster import Cluster
from ...core.errors import InputError
from ...core.loads import ASSUMED_TOP_K, Loads
from ...core.model import Model
from ...core.parallel import Workers
from ...core.replicas import DISPATCH_OF, ReplicaOptions, Score, count_duplicates, default_layout
from ...core.trace import Trace
from ...cost.capacity import Capacity
from ...cost.replicas.demand import DEFAULT_BATCH, Demand
from ...cost.replicas.dispatch import Fleet
from ...cost.replicas.score import Exam, Figures, Marks
from ...cost.replicas.timing import ClusterPrices
from ...solve.replicas.problem import ReplicaProblem
from ..inputs import workload_weights
from .capacity import capacity_report
from .notes import evidence, input_notes
from .results import Gain, ReplicaEvaluation, ReplicaRow, Verdict
from .setting import settled
from .workloads import Use, batched, divide, implied_model

Placement = Mapping[int, Ints]

_CELLS_WORTH_A_THREAD = 10_000
_CHOICES_TO_SEE_AN_EXPERT = 1000
_LABELS = {
    "plan": "Plan",
    "current": "Current",
    "replan": "Best re-plan",
    "default": "Default layout",
    "eplb": "EPLB, global",
    "eplb-hierarchical": "EPLB, hierarchical",
}


@dataclass(frozen=True)
class Entry:
    """A placement, and the dispatch rule to score it under if not the study's."""

    layers: Placement
    dispatch: Dispatch | None = None


class ReplicaStudy:
    """Checked inputs for some `layers` on some ranks. `uses` tells how each workload stands to the plan."""

    def __init__(
        self, workloads: Sequence[Trace | Loads], uses: Sequence[Use], layers: Sequence[int],
        shape: tuple[int, int, int], model: Model | None, cluster: Cluster | None, options: ReplicaOptions,
    ) -> None:  # fmt: skip
        """`shape` is the numbers of experts, ranks and slots."""
        num_experts, num_ranks, num_slots = shape
        self.model, self.cluster, self.layers = model, cluster, layers
        self.options = options = settled(options, workloads, num_ranks, cluster)
        sizes = model or implied_model(workloads, num_experts)
        self.capacity = Capacity.of(options, sizes, num_ranks)
        self.parts = [
            divide(each.for_model(sizes, layers), sizes, options, use, self.capacity)
            for each, use in zip(workloads, uses, strict=True)
        ]
        self._top_k_known = bool(model) or any(isinstance(each, Trace) for each in workloads)
        choices = sum(each.topk_ids.size if isinstance(each, Trace) else np.inf for each in workloads)
        self._experts_guessed = not model and choices < _CHOICES_TO_SEE_AN_EXPERT * num_experts
        self._batch, weights = options.batch or DEFAULT_BATCH, np.array(workload_weights(options, workloads))
        # Time needs a batch size, so on a cluster totals are never taken as they are.
        self._totals_batch = self._batch if cluster else options.batch
        self.problem = ReplicaProblem(
            [batched(each.known, self._totals_batch) for each in self.parts], weights / weights.sum(),
            Fleet.of(num_ranks, num_slots, options.servers or 1, options.dispatch or "even"), sizes.num_groups,
            ClusterPrices.of(sizes, cluster) if cluster else None, options,
        )  # fmt: skip

    @cached_property
    def trial(self) -> ReplicaProblem | None:
        """The problem without the validation part, if there is one."""
        if all(each.fit is each.known for each in self.parts):
            return None
        return replace(self.problem, demands=[batched(each.fit, self._totals_batch) for each in self.parts])

    def _exam(self, demands: Sequence[Demand], batch: int | None, stream: int, routed: bool) -> Exam:
        rng, problem = np.random.default_rng([self.options.seed, stream]), self.problem
        routed = routed or bool(self.cluster)
        samples = [batched(demand, batch).sample(rng, routed) for demand in demands]
        return Exam(samples, problem.shares, demands[0].top_k, routed, problem.prices)

    @cached_property
    def validation(self) -> Exam:
        return self._exam([each.validation for each in self.parts], self._totals_batch, 2, routed=False)

    @cached_property
    def test(self) -> Exam:
        routed = self.problem.fleet.num_servers > 1 and all(each.test.knows_tokens for each in self.parts)
        routed |= self.capacity is not None
        return self._exam([each.test for each in self.parts], self._batch if self.cluster else None, 3, routed)

    @cached_property
    def estimate(self) -> Exam | None:
        """The test steps with totals drawn into batches, where the test takes any totals as they are."""
        if self.cluster or all(each.test.unit != "totals" for each in self.parts):
            return None
        return self._exam([each.test for each in self.parts], self._batch, 4, routed=False)

    @property
    def basis(self) -> Basis:
        """The weakest among the workloads'."""
        order: list[Basis] = ["in-sample", "held-out", "unseen"]
        return min((each.basis for each in self.parts), key=order.index)

    def measure(
        self, entries: Mapping[str, Entry], workers: Workers | None = None, exam: Exam | None = None
    ) -> dict[str, Marks]:
        """Each entry's figures for every layer and step, on the same steps: the test's, unless `exam` is given."""
        exam, fleet = exam or self.test, self.problem.fleet
        fleets = {
            name: Fleet.of(fleet.num_ranks, each.layers[self.layers[0]].size, fleet.num_servers, each.dispatch)
            if each.dispatch
            else fleet
            for name, each in entries.items()
        }

        def score(layer: int) -> tuple[Floats, list[Figures]]:
            scorer = exam.layer(layer)
            return scorer.weights, [scorer.figures(each.layers[layer], fleets[name]) for name, each in entries.items()]

        # Threads only get in each other's way when a layer takes microseconds.
        slight = not exam.routed and len(exam.workload) * fleet.num_slots < _CELLS_WORTH_A_THREAD
        scored = (Workers(1) if slight else workers or Workers()).map(score, self.layers, "Scoring")
        weights = np.array([each for each, _ in scored])
        if not weights.any():
            raise InputError("the layers and steps to be scored have no tokens. Check --layers and --skip-steps")
        return {
            name: Marks.of(exam, weights, [figures[index] for _, figures in scored])
            for index, name in enumerate(entries)
        }

    def gain(self, plan: Marks, other: Marks) -> Gain:
        """A paired comparison of two results of one `measure`."""
        base, saved = other.mean(other.objective), other.objective - plan.objective
        value, error = plan.mean(saved) / base, plan.error(saved)
        verdict: Verdict = "within the noise"
        # What was fitted to a few steps or tokens is bound to look good on them.
        if error is None or any(each.basis == "in-sample" and each.test.unit != "totals" for each in self.parts):
            verdict = "not enough evidence" if saved.any() else verdict
        elif abs(value) > error / base:
            verdict = "better" if value > 0 else "worse"
        return Gain(value, None if error is None else error / base, verdict)

    def runtime_scores(
        self, placed: Placement, workers: Workers, runtimes: Collection[Runtime] = DISPATCH_OF
    ) -> dict[Runtime, Score]:
        """A plan beside each runtime's default layout, under that runtime's rule."""
        entries, fleet, scores = {}, self.problem.fleet, {}
        for runtime in runtimes:
            layout = default_layout(self.problem.num_experts, fleet.num_ranks, fleet.num_slots, runtime)
            entries[f"plan in {runtime}"] = Entry(placed, DISPATCH_OF[runtime])
            entries[f"default in {runtime}"] = Entry(dict.fromkeys(self.layers, layout), DISPATCH_OF[runtime])
        # Only times need each token's route.
        exam = replace(self.test, routed=False) if self.test.routed and not self.cluster else self.test
        marks = self.measure(entries, workers, exam)
        for runtime in runtimes:
            plan, default = marks[f"plan in {runtime}"], marks[f"default in {runtime}"]
            times = [each.mean(each.objective) if self.cluster else None for each in (plan, default)]
            scores[runtime] = Score(
                plan.mean(plan.balance), default.mean(default.balance), self.basis,
                plan.error(default.balance - plan.balance), *times,
            )  # fmt: skip
        return scores

    def evaluate(
        self, placed: Placement, rivals: Sequence[tuple[str, Placement]], workers: Workers
    ) -> ReplicaEvaluation:
        """Score a plan beside named others."""
        placements = {"plan": placed} | dict(rivals)
        entries, fleet = {name: Entry(layers) for name, layers in placements.items()}, self.problem.fleet
        marks = self.measure(entries, workers)
        estimates = self.measure(entries, workers, self.estimate) if self.estimate else None
        plan, *others = (self._row(name, placements[name], marks, estimates) for name in placements)
        drawn = any(each.test.unit != "steps" for each in self.parts)
        losses = None if self.capacity is None else capacity_report(
            self.capacity, marks, layers=self.layers, parts=self.parts, batch=self._batch, num_ranks=fleet.num_ranks,
            model=self.model, cluster=self.cluster, workers=workers,
        )  # fmt: skip
        return ReplicaEvaluation(
            model=self.model, hardware=self.cluster, options=self.options, num_experts=self.problem.num_experts,
            num_ranks=fleet.num_ranks, num_slots=fleet.num_slots, batch=self._batch if drawn else None,
            idle_layers=[layer for layer in self.layers if layer not in plan.objective_by_layer],
            workloads=[evidence(each, self.layers) for each in self.parts], plan=plan, baselines=others,
            notes=self._notes(), capacity=losses,
        )  # fmt: skip

    def baselines(self, workers: Workers) -> dict[ReplicaStrategy, Placement]:
        """Fitted to everything but the test part."""
        workers = workers if any(each.whole.knows_tokens for each in self.parts) else Workers(1)
        by_layer = dict(zip(self.layers, workers.map(self.problem.baselines, self.layers), strict=True))
        return {name: {layer: each[name] for layer, each in by_layer.items()} for name in by_layer[self.layers[0]]}

    def _notes(self) -> list[str]:
        notes = input_notes(self.parts, bool(self.cluster), self.options.batch is not None)
        if self._experts_guessed:
            notes.append("A short trace may miss the last experts: check their number, or give --model.")
        if self.estimate and not self._top_k_known:
            top_k = min(ASSUMED_TOP_K, self.problem.num_experts)
            notes.append(f"Sampled batches assume top-{top_k} routing, as there is no --model.")
        return notes

    def _row(
        self, name: str, placement: Placement, marks: Mapping[str, Marks], estimates: Mapping[str, Marks] | None
    ) -> ReplicaRow:
        mine, paired = marks[name], estimates or marks

        def mean(values: Floats | None) -> float | None:
            return None if values is None else mine.mean(values)

        by_layer = (mine.weights * mine.objective).sum(axis=1)
        return ReplicaRow(
            name=name,
            label=_LABELS.get(name, name),
            balance=mine.mean(mine.balance),
            balance_error=mine.error(mine.balance),
            batch_balance=paired[name].mean(paired[name].balance) if estimates else None,
            leaving=mean(mine.leaving),
            crossings=mean(mine.crossings),
            compute_us=mean(mine.compute_us),
            traffic_us=mean(mine.traffic_us),
            total_us=mean(mine.objective) if self.cluster else None,
            duplicates=sum(count_duplicates(placement[layer]) for layer in self.layers),
            gain=None if name == "plan" else self.gain(paired["plan"], paired[name]),
            objective_by_layer={
                layer: float(value) for layer, value in zip(self.layers, by_layer, strict=True) if value
            },
            objective_by_workload=mine.by_workload(mine.objective),
        )
