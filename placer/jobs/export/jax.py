"""Whole experts in equal blocks, which is what a PartitionSpec can say."""

from collections.abc import Sequence

import numpy as np

from ...core.choices import Runtime
from ...core.loads import Loads
from ...core.parallel import Workers
from ...core.plan import Plan
from ...core.replicas import ReplicaOptions, ReplicaPlan
from ...core.trace import Trace
from ...cost.capacity import Capacity
from ...formats.files import blame, require_writable, write_whole
from ...formats.runtimes import jax
from .outcome import Export, Request, capacity_words, solve_command
from .replicas import caveats, figures_for, setting_words, with_every_layer, with_servers

_RULE = "each device holds an equal block of the expert order"
# Without replicas no dispatch rule matters, and vLLM's default layout is JAX's: experts in order.
_SCORED_AS: Runtime = "vllm"


def export_jax(
    request: Request, plan: Plan | ReplicaPlan, workloads: Sequence[Trace | Loads], servers: int | None,
    workers: Workers,
) -> Export:  # fmt: skip
    require_writable(request.output)
    plan = with_servers(request, _whole_experts(request, plan) if isinstance(plan, Plan) else plan, servers, workloads)
    if spare := plan.num_slots - plan.num_experts:
        raise request.refusal(
            f"it has {spare} spare slots for replicas, and a sharded array holds each expert once. "
            f"Make a plan without them with\n  {_solve_for(plan, plan.num_experts, plan.num_ranks)}"
        )
    with blame(request.name):
        whole = with_every_layer(plan, _SCORED_AS)
    figures, basis = figures_for(plan, _SCORED_AS, workloads, workers)
    request.require_gain(figures, _RULE, _solve_for(plan, plan.num_experts, plan.num_ranks))
    write_whole(request.output, jax.encode(whole, _capacity(plan)))
    limits = [
        *caveats(plan, whole, _SCORED_AS),
        f"It needs {plan.num_ranks} devices, and rank r is jax.devices()[r]. Each takes the same number of groups.",
        "In each layer, store expert weights as weights[order], and take the same order on the expert axis of the "
        "dispatch mask and combine weights. The router stays as it is.",
        "Buffers padded to capacity cost the same in any order. The gain needs a layer that sends and computes only "
        "real tokens, as with jax.lax.ragged_all_to_all and ragged_dot.",
    ]
    output = str(request.output)
    return Export("jax", output, _RULE, figures, basis, [], None, limits, jax.usage(output))


def _capacity(plan: ReplicaPlan) -> jax.ExpertCapacity | None:
    limit = Capacity.of(plan.options, plan.model, plan.num_ranks) if plan.model and plan.options.batch else None
    return jax.ExpertCapacity(limit.factor, limit.group_size, limit.places, limit.overflow) if limit else None


def _whole_experts(request: Request, plan: Plan) -> ReplicaPlan:
    """A shards plan as ranks, if it splits no expert and gives every node as many."""
    first = next(iter(plan.layers.values()))
    num_nodes = plan.hardware.num_nodes if plan.hardware else 1 + int(first.node.max())
    for layer, shards in plan.layers.items():
        held = np.bincount(shards.node, minlength=num_nodes)
        if len(shards.node) > shards.num_experts or held.min() < held.max() or len(held) > num_nodes:
            solve = _solve_for(plan, first.num_experts, num_nodes)
            raise request.refusal(
                f"layer {layer} splits experts or gives nodes unequal numbers of them, and in JAX {_RULE}. "
                f"Make such a plan, with your own number of devices:\n  {solve}"
            )
    layers = {layer: np.argsort(each.node, kind="stable").reshape(num_nodes, -1) for layer, each in plan.layers.items()}
    shared = set(ReplicaOptions.__struct_fields__) & set(plan.options.__struct_fields__) - {"strategy"}
    options = ReplicaOptions(**{name: getattr(plan.options, name) for name in shared})
    return ReplicaPlan(layers, plan.model, options=options, inputs=plan.inputs)


def _solve_for(plan: Plan | ReplicaPlan, num_experts: int, num_devices: int) -> str:
    """A solve for as nearly `num_devices` as equal blocks allow."""
    divisors = [count for count in range(num_experts, 0, -1) if num_experts % count == 0]
    ranks = min(divisors, key=lambda count: abs(count - num_devices))
    # Servers and the batch belong to the number of devices.
    same = setting_words(plan) if isinstance(plan, ReplicaPlan) and ranks == num_devices else capacity_words(plan)
    return solve_command(plan, "--ranks", ranks, "--slots", num_experts, *same)
