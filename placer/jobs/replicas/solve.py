"""From workloads to a replica plan, with the evidence for it."""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from ...core.choices import ReplicaStrategy
from ...core.errors import InputError
from ...core.parallel import Progress, Workers
from ...core.replicas import ReplicaOptions, ReplicaPlan, require_valid_slots
from ...solve.effort import Deadline
from ...solve.replicas.pipeline import map_layers, place_layers
from ...solve.replicas.problem import ReplicaProblem
from ...solve.replicas.replan import Frontier, count_moves, frontier, keep_slots, spend
from ..inputs import Inputs, ModelLike, chosen_layers, find_model, load_workloads, source_of
from .evaluate import placed_layers
from .probe import replica_evidence
from .results import Change, ReplicaEvaluation
from .setting import ClusterLike, ReplicaPlanLike, load_cluster, load_replica_plan, numbered_for
from .study import Entry, Placement, ReplicaStudy
from .workloads import implied_model


@dataclass(frozen=True)
class ReplicaSolution:
    plan: ReplicaPlan
    evaluation: ReplicaEvaluation
    chosen: Mapping[int, ReplicaStrategy]  # By layer: "placer" for the search's result, or the baseline that beat it.
    change: Change | None  # Given a current placement.


def solve_replicas(
    inputs: Inputs,
    ranks: int | None = None,
    slots: int | None = None,
    model: ModelLike | None = None,
    cluster: ClusterLike | None = None,
    options: ReplicaOptions | None = None,
    *,
    current: ReplicaPlanLike | None = None,
    placement: ReplicaPlanLike | None = None,
    evidence: bool = True,
    jobs: int | None = None,
    on_progress: Progress | None = None,
) -> ReplicaSolution:
    """Place whole experts in `slots` slots, over all of `ranks` ranks, and compare with the baselines.

    With a `cluster` the modelled time is minimised, and else the busiest rank's tokens. With `current`, a plan or a
    runtime's file, few experts are moved, and it is the default for what is left out. `placement` is what
    TensorRT-LLM ran while it counted slots. The result does not depend on `jobs`, the number of threads.
    Leaving out the `evidence` that `check` needs saves time.
    """
    options, workers, model = options or ReplicaOptions(), Workers(jobs, on_progress), find_model(model, [])
    old = None if current is None else load_replica_plan(current, model, ranks)
    model = model or (old.model if old else None)
    workloads = load_workloads(inputs, model, placement)
    model = find_model(model, workloads)
    sizes = model or implied_model(workloads, old.num_experts if old else None)
    available = list(sizes.moe_layers)
    if old:
        old = numbered_for(old, model)
        if slots not in (None, old.num_slots):
            raise InputError(f"the current placement has {old.num_slots} slots, not {slots}. Drop --slots or --from")
        ranks, slots, cluster = old.num_ranks, old.num_slots, cluster or old.cluster
        options, available = _inherited(options, old.options), placed_layers(old, workloads, model, options)
    if ranks is None or slots is None:
        raise InputError("replicas need both --ranks and --slots, the slots of all ranks together")
    require_valid_slots(sizes.num_experts, ranks, slots)
    layers = chosen_layers(options, available, "the current placement" if old else model.name if model else "the input")
    study = ReplicaStudy(
        workloads, ["split"] * len(workloads), layers, (sizes.num_experts, ranks, slots), model,
        load_cluster(cluster, model), options,
    )  # fmt: skip
    _require_feasible(study.problem, bool(model), bool(old))

    with workers.one_thread_each():
        baselines, change, rivals = study.baselines(workers), None, []
        chosen: dict[int, ReplicaStrategy] = dict.fromkeys(layers, options.strategy)
        if old:
            placed, proposal, change = _replan(study, old.layers, workers)
            rivals.append(("current", old.layers))
            if change.proposed_moves > change.experts_moved:
                rivals.append(("replan", proposal))
        elif options.strategy == "placer":
            chosen, placed = place_layers(study.problem, study.trial, study.validation, layers, workers)
        else:
            placed = baselines[options.strategy]
        evaluation = study.evaluate(placed, [*rivals, *baselines.items()], workers)
        scores = study.runtime_scores(placed, workers)
        record = replica_evidence(study, placed, evaluation, workers) if evidence else None
    # Layers that were not planned again, such as those for multi-token prediction, stay as they are.
    placed = dict(sorted({**(old.layers if old else {}), **placed}.items()))
    sources = tuple(map(source_of, workloads))
    plan = ReplicaPlan(placed, model, study.cluster, study.options, sources, scores, evidence=record)
    return ReplicaSolution(plan, evaluation, chosen, change)


def _inherited(options: ReplicaOptions, old: ReplicaOptions) -> ReplicaOptions:
    """The current placement's servers, runtime and rule, unless others are given."""
    return msgspec.structs.replace(
        options, servers=options.servers or old.servers, runtime=options.runtime or old.runtime,
        dispatch=options.dispatch or (None if options.runtime else old.dispatch),
        keep_groups=options.keep_groups or old.keep_groups,
    )  # fmt: skip


def _require_feasible(problem: ReplicaProblem, has_model: bool, has_current: bool) -> None:
    options, fleet, groups = problem.options, problem.fleet, problem.num_groups
    if options.max_moves is not None and not has_current:
        raise InputError("--max-moves needs --from, the placement that the moves start from")
    if options.strategy != "placer" and (has_current or options.keep_groups):
        raise InputError(f"--strategy {options.strategy} knows neither --from nor --keep-groups. Drop one of them")
    if not options.keep_groups and options.strategy != "eplb-hierarchical":
        return
    asked = "--keep-groups" if options.keep_groups else "--strategy eplb-hierarchical"
    if groups == 1:
        fix = "This model's router has none" if has_model else "Give --model, such as deepseek-v3"
        raise InputError(f"{asked} needs a model with routing groups. {fix}")
    if fleet.num_servers == 1 or groups % fleet.num_servers:
        counts = ", ".join(str(count) for count in range(2, groups + 1) if groups % count == 0)
        raise InputError(f"{asked} needs servers that share out the {groups} routing groups. Give --servers {counts}")
    if options.keep_groups and not problem.has_whole_groups:
        raise InputError(
            f"{asked} leaves {problem.num_experts // fleet.num_servers} experts to a server, too few for "
            f"{fleet.slots_per_rank} slots a rank. Lower --slots"
        )


def _replan(study: ReplicaStudy, current: Placement, workers: Workers) -> tuple[Placement, Placement, Change]:
    """The placement to run, the best re-plan, and what changes."""
    problem, limit, deadline = study.problem, study.options.max_moves, Deadline(study.options.time_limit)
    budget = problem.fleet.num_slots * len(study.layers) if limit is None else limit

    def explore(layer: int, share: Deadline) -> Frontier:
        return frontier(problem, layer, current[layer], budget, share)

    def pick(choices: Mapping[int, int]) -> tuple[Placement, int]:
        placed = {layer: keep_slots(frontiers[layer].placements[at], current[layer]) for layer, at in choices.items()}
        return placed, sum(count_moves(placed[layer], current[layer]) for layer in placed)

    frontiers = map_layers(explore, study.layers, deadline, workers, "Search")
    least, needed = pick(dict.fromkeys(frontiers, 0))
    if needed > budget:
        aim = "gather its routing groups" if study.options.keep_groups else "hold no expert twice on a rank"
        raise InputError(f"--max-moves is {budget}, but the current placement needs {needed} moves to {aim}")
    proposal, proposed = pick(spend(frontiers, budget))
    marks = study.measure({"new": Entry(proposal), "old": Entry(current)}, workers, study.estimate)
    gain = study.gain(marks["new"], marks["old"])
    keep = gain.verdict in ("within the noise", "worse") and all(
        problem.keeps_groups(current[layer]) for layer in study.layers if study.options.keep_groups
    )
    moved = needed if keep else proposed
    size = moved * study.model.expert_bytes if study.model else None
    return least if keep else proposal, proposal, Change(keep, gain, proposed, moved, size)
