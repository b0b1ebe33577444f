"""From a plan to new expert ids under which the model computes the same function."""

import numpy as np

from ..core.arithmetic import divisors
from ..core.arrays import Ints
from ..core.errors import InputError
from ..core.model import Model
from ..core.plan import Plan
from ..core.replicas import ReplicaPlan


def old_ids_by_layer(plan: Plan | ReplicaPlan, model: Model) -> dict[int, Ints]:
    """For each decoder layer of the plan, the old id of the expert that gets each new id, [ranks, experts per rank]."""
    if not isinstance(plan, ReplicaPlan):
        raise InputError(
            "it splits experts into shards, and renumbering can only move whole ones. Make a plan for GPU ranks with: "
            + _solve_command(model, 8)
        )
    _require_same_model(plan, model)
    remedy = _solve_command(model, plan.num_ranks)
    if spare := plan.num_slots - model.num_experts:
        raise InputError(
            f"it has {plan.num_slots} slots for {model.num_experts} experts, and a checkpoint cannot hold a replica: "
            f"the router would choose between the twins. Make a plan without the {spare} spare with: {remedy}"
        )
    old_ids = {}
    for layer in sorted(plan.layers.keys() & set(model.moe_layers)):
        ranks = plan.layers[layer]
        if not _keeps_groups(ranks, model.num_groups):
            ranks = np.sort(ranks, axis=1)  # The order within a rank is free, and this one gathers its groups.
        if not _keeps_groups(ranks, model.num_groups):
            raise InputError(
                f"layer {layer} mixes the {model.num_groups} routing groups of {model.name}, so renumbering would "
                f"change which experts tokens choose. Use `placer export`, or keep the groups whole with: {remedy}"
            )
        old_ids[layer] = ranks
    if not old_ids:
        raise InputError(f"it places only MTP layers, which are never renumbered. Make a plan with: {remedy}")
    return old_ids


def _require_same_model(plan: ReplicaPlan, model: Model) -> None:
    fix = "Solve again with --model set to this checkpoint's folder"
    try:
        ReplicaPlan(plan.layers, model)
    except InputError as error:
        raise InputError(f"{error}. {fix}") from error
    sizes = ("hidden", "width", "top_k", "num_layers")
    if plan.model and any(getattr(plan.model, size) != getattr(model, size) for size in sizes):
        raise InputError(f"it was made for {plan.model.name}, whose sizes are not those of {model.name}. {fix}")


def _keeps_groups(old_ids: Ints, num_groups: int) -> bool:
    """Whether each group of new ids is one whole group of old ids."""
    old_groups = old_ids.reshape(num_groups, -1) // (old_ids.size // num_groups)
    return bool((old_groups == old_groups[:, :1]).all())


def _solve_command(model: Model, num_ranks: int) -> str:
    """A command whose plan can be applied, for as nearly `num_ranks` as equal blocks of ids and groups allow."""
    experts, groups = model.num_experts, model.num_groups
    usable = [ranks for ranks in divisors(experts) if 0 in (ranks % groups, groups % ranks)]
    ranks = min(usable, key=lambda ranks: abs(ranks - num_ranks))
    # A group is whole if it fills a "server" of its own, or lies within one rank.
    whole_groups = f" --servers {min(ranks, groups)} --keep-groups" if groups > 1 else ""
    return f"placer solve INPUT --model CHECKPOINT --ranks {ranks} --slots {experts}{whole_groups} -o plan.json"
