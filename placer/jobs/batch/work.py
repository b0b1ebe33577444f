"""What a worker does for one job. It writes nothing, so a worker that outlives its batch can do no harm."""

from typing import TYPE_CHECKING

from ...core.plan import Plan
from ...core.replicas import ReplicaPlan
from ...formats.summary import Baseline, Result
from ..inputs import Inputs
from ..recipe import Recipe
from ..replicas.results import ReplicaEvaluation

if TYPE_CHECKING:
    from ..study import Evaluation

Outcome = tuple[Plan | ReplicaPlan, Result]


def solve_job(inputs: Inputs, recipe: Recipe, threads: int) -> Outcome:
    solution = recipe.solve(inputs, jobs=threads)
    evaluation = solution.evaluation
    result = _of_replicas(evaluation) if isinstance(evaluation, ReplicaEvaluation) else _of_shards(evaluation)
    return solution.plan, result


def _of_shards(evaluation: "Evaluation") -> Result:
    plan = evaluation.plan
    baselines = tuple(
        Baseline(
            name=row.name, label=row.label, value=row.total_us, fits=row.fits,
            gain=1 - 1 / row.over_plan, gain_error=row.over_plan_error / row.over_plan**2,
        )
        for row in evaluation.baselines
    )  # fmt: skip
    return Result(
        model=evaluation.model.name, basis=evaluation.workloads[0].basis, unit="us", value=plan.total_us,
        error=plan.total_error_us, floor=evaluation.floor.total_us, compute_us=plan.compute_us,
        traffic_us=plan.traffic_us, fullest_node_gb=plan.fullest_node_gb, baselines=baselines,
    )  # fmt: skip


def _of_replicas(evaluation: ReplicaEvaluation) -> Result:
    plan, timed = evaluation.plan, evaluation.plan.total_us is not None
    baselines = tuple(
        Baseline(name=row.name, label=row.label, value=row.objective, gain=row.gain.value, gain_error=row.gain.error)
        for row in evaluation.baselines
        if row.gain
    )
    return Result(
        model=evaluation.model.name if evaluation.model else None, basis=evaluation.workloads[0].basis,
        unit="us" if timed else "balance", value=plan.objective,
        error=None if timed or plan.batch_balance else plan.balance_error, floor=None if timed else 1.0,
        compute_us=plan.compute_us, traffic_us=plan.traffic_us, balance=plan.balance, baselines=baselines,
    )  # fmt: skip
