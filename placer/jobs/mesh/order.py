"""The best expert order for an expert-parallel size, from the replica solver with one slot for each expert."""

from collections.abc import Sequence

from msgspec import Struct

from ...core.choices import Basis
from ...core.limits import MAX_BATCH
from ...core.loads import Loads
from ...core.replicas import ReplicaOptions, ReplicaPlan
from ...core.trace import Trace
from ...training.run import Run
from ...training.shares import Balance
from ..replicas.results import ReplicaRow
from ..replicas.solve import solve_replicas


class Order(Struct, frozen=True, kw_only=True):
    """`plan` is for `placer permute`, or None where no renumbering can change a rank's load."""

    plan: ReplicaPlan | None
    balance: Balance
    unordered: float  # The mean balance with the experts as they are numbered now.
    basis: Basis
    scored_tokens: int | None  # Of the smallest trace.
    notes: list[str]


def order_experts(workloads: Sequence[Trace | Loads], ep: int, run: Run, jobs: int | None) -> Order:
    model, groups = run.model, run.model.num_groups
    # Routing groups stay whole if each is the solver's "server", or lies within a rank.
    movable = ep not in (model.num_experts, groups) and 0 in (ep % groups, groups % ep)
    grouped = movable and groups > 1
    # A batch longer than every trace would only go round it again.
    longest = max(each.num_tokens if isinstance(each, Trace) else MAX_BATCH for each in workloads)
    options = ReplicaOptions(
        servers=min(ep, groups) if grouped else 1, keep_groups=grouped, strategy="placer" if movable else "default",
        dispatch="even", batch=min(ep * run.options.sequence_length, longest, MAX_BATCH), phase="prefill",
        effort=run.options.effort or "quick", seed=run.options.seed or 0,
    )  # fmt: skip
    # The frameworks send a token once for each expert, so the busiest rank sets the traffic's time too.
    solution = solve_replicas(workloads, ep, model.num_experts, model, None, options, jobs=jobs, evidence=False)
    evaluation = solution.evaluation
    default = next(row for row in evaluation.baselines if row.name == "default")
    mean = _sampled(evaluation.plan)
    bases: list[Basis] = [each.basis for each in evaluation.workloads]
    return Order(
        plan=solution.plan if movable else None,
        balance=Balance(mean, max(mean, *evaluation.plan.objective_by_layer.values())),
        unordered=_sampled(default),
        basis="in-sample" if "in-sample" in bases else "held-out",
        scored_tokens=min((each.scored for each in evaluation.workloads if each.unit == "tokens"), default=None),
        notes=evaluation.notes,
    )


def _sampled(row: ReplicaRow) -> float:
    return row.batch_balance or row.balance
