"""Scoring any replica placement, ours or a runtime's, on any workloads."""

from collections.abc import Sequence

import msgspec

from ...core.errors import InputError
from ...core.loads import Loads
from ...core.model import Model
from ...core.parallel import Progress, Workers
from ...core.replicas import ReplicaOptions, ReplicaPlan
from ...core.trace import Trace
from ..inputs import Inputs, ModelLike, chosen_layers, find_model, load_workloads
from .results import ReplicaEvaluation
from .setting import ClusterLike, ReplicaPlanLike, load_cluster, load_replica_plan, numbered_for
from .study import ReplicaStudy
from .workloads import Use, has_steps, implied_model


def evaluate_replicas(
    plan: ReplicaPlanLike,
    inputs: Inputs,
    model: ModelLike | None = None,
    cluster: ClusterLike | None = None,
    options: ReplicaOptions | None = None,
    *,
    ranks: int | None = None,
    placement: ReplicaPlanLike | None = None,
    jobs: int | None = None,
    on_progress: Progress | None = None,
) -> ReplicaEvaluation:
    """Score a plan, or a runtime's own file, beside the baselines. Some runtimes' files need `ranks`.

    The model, cluster and options default to the plan's. An input that the plan was fitted to is scored on its
    test part only. Any other is scored whole, with the baselines fitted to it, which favours them.
    """
    workers = Workers(jobs, on_progress)
    plan, study = study_plan(plan, inputs, model, cluster, options, ranks=ranks, placement=placement)
    with workers.one_thread_each():
        return study.evaluate(plan.layers, list(study.baselines(workers).items()), workers)


def study_plan(
    plan: ReplicaPlanLike,
    inputs: Inputs,
    model: ModelLike | None = None,
    cluster: ClusterLike | None = None,
    options: ReplicaOptions | None = None,
    *,
    ranks: int | None = None,
    placement: ReplicaPlanLike | None = None,
    also_fitted: Sequence[tuple[str, int]] = (),
) -> tuple[ReplicaPlan, ReplicaStudy]:
    """The plan, read and checked, and the study that scores it. The arguments are `evaluate_replicas`'s.

    `also_fitted` has the digests of the inputs that shaped a rival, each with the steps that its solve skipped.
    """
    model = find_model(model, [])
    read = load_replica_plan(plan, model, ranks)
    workloads = load_workloads(inputs, model or read.model, placement)
    model = find_model(model or read.model, workloads)
    read = numbered_for(read, model)

    digests, own = [each.digest() for each in workloads], [source.sha256 for source in read.inputs]
    options = options or read.options
    # The plan's weights belong to its own inputs, and its skipped steps to inputs that have steps.
    if options.weights is read.options.weights and digests != own:
        options = msgspec.structs.replace(options, weights=None)
    if options.skip_steps == read.options.skip_steps and not any(map(has_steps, workloads)):
        options = msgspec.structs.replace(options, skip_steps=0)
    layers = chosen_layers(options, placed_layers(read, workloads, model, options), "the plan")
    shape = (read.num_experts, read.num_ranks, read.num_slots)
    fitted = [*((digest, read.options.skip_steps) for digest in own), *also_fitted]
    uses = [
        _use(each, {skipped for known, skipped in fitted if known == digest}, options.skip_steps)
        for each, digest in zip(workloads, digests, strict=True)
    ]
    return read, ReplicaStudy(
        workloads, uses, layers, shape, model, load_cluster(cluster or read.cluster, model), options
    )


def _use(workload: Trace | Loads, skipped_by_solves: set[int], skip_steps: int) -> Use:
    if not skipped_by_solves:
        return "unseen"
    # Skipping other steps shifts the split, so that fitted steps would pass for held-out ones.
    return "seen" if skipped_by_solves != {skip_steps} and has_steps(workload) else "split"


def placed_layers(
    plan: ReplicaPlan, workloads: Sequence[Trace | Loads], model: Model | None, options: ReplicaOptions
) -> list[int]:
    """The plan's layers that the inputs can score. Without a model, the two must number their layers alike."""
    available = (model or implied_model(workloads, plan.num_experts)).moe_layers
    idle = set.intersection(*(set(each.idle_layers) if isinstance(each, Loads) else set() for each in workloads))
    missing = set(available) - set(plan.layers) - idle
    layers = [layer for layer in available if layer in plan.layers]
    if not layers or (missing and not (model or options.layers or plan.options.layers)):
        raise InputError(
            f"the placement has layers {min(plan.layers)} to {max(plan.layers)}, but {workloads[0].name} has "
            f"{min(available)} to {max(available)}. Give --model, which tells how each numbers them"
        )
    return layers
