"""The best expert order for an expert-parallel size, from the replica solver with one slot for each expert."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import Struct

from ...core.choices import Basis
from ...core.limits import MAX_BATCH
from ...core.loads import Loads
from ...core.parallel import Workers
from ...core.plan import Source
from ...core.replicas import ReplicaOptions, ReplicaPlan, default_layout
from ...core.trace import Trace
from ...solve.replicas.pipeline import place_layers
from ...training.run import Run
from ...training.shares import Balance
from ..inputs import source_of
from ..replicas.notes import input_notes
from ..replicas.study import Entry, ReplicaStudy


class Order(Struct, frozen=True, kw_only=True):
    """`plan` is for `placer permute`, or None where the experts keep their order."""

    plan: ReplicaPlan | None
    balance: Balance
    unordered: float  # The mean balance with the experts as they are numbered now.
    basis: Basis
    scored_tokens: int | None  # Of the smallest trace.
    notes: list[str]


def order_experts(
    workloads: Sequence[Trace | Loads], sizes: Sequence[int], run: Run, workers: Workers
) -> dict[int, Order]:
    """By EP size."""
    sources = tuple(map(source_of, workloads))
    return {ep: _order(workloads, sources, ep, run, workers) for ep in sizes}


def _order(
    workloads: Sequence[Trace | Loads], sources: tuple[Source, ...], ep: int, run: Run, workers: Workers
) -> Order:
    """The frameworks send a token once for each expert, so the busiest rank sets the time of the traffic too."""
    model, groups, layers = run.model, run.model.num_groups, run.model.moe_layers
    # Routing groups stay whole if each is the solver's "server", or lies within a rank.
    movable = ep not in (model.num_experts, groups) and 0 in (ep % groups, groups % ep)
    grouped = movable and groups > 1
    # A batch longer than every trace would only go round it again.
    longest = max(each.num_tokens if isinstance(each, Trace) else MAX_BATCH for each in workloads)
    options = ReplicaOptions(
        servers=min(ep, groups) if grouped else 1, keep_groups=grouped, dispatch="even", phase="prefill",
        batch=min(ep * run.options.sequence_length, longest, MAX_BATCH), effort=run.options.effort or "quick",
        seed=run.options.seed or 0, skip_steps=run.options.skip_steps or 0,
    )  # fmt: skip
    shape = (model.num_experts, ep, model.num_experts)
    study = ReplicaStudy(workloads, ["split"] * len(workloads), layers, shape, model, None, options)
    numbered = dict.fromkeys(layers, default_layout(*shape))
    with workers.one_thread_each():
        ordered = numbered
        if movable:
            ordered = place_layers(study.problem, study.trial, study.validation, layers, workers, f"Order, ep {ep}")[1]
        exam = replace(study.estimate or study.test, routed=False)
        new, old = study.measure({"new": Entry(ordered), "old": Entry(numbered)}, workers, exam).values()
    return Order(
        plan=ReplicaPlan(ordered, model, None, study.options, sources) if movable else None,
        balance=Balance(new.mean(new.balance), float((new.weights * new.balance).sum(axis=1).max())),
        unordered=old.mean(old.balance),
        basis=study.basis,
        scored_tokens=min((len(each.test.members) for each in study.parts if each.test.unit == "tokens"), default=None),
        notes=input_notes(study.parts, timed=False, batch_given=False),
    )
