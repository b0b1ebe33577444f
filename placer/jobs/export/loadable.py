"""Which plans a target of whole experts can load, and the command that makes one where it cannot."""

import numpy as np

from ...core.arithmetic import divisors
from ...core.plan import Plan
from ...core.replicas import ReplicaOptions, ReplicaPlan, count_duplicates
from ...formats.presets import presets
from ...formats.runtimes import RuntimeFormat
from .outcome import Request, solve_command

BLOCKS = "each device holds an equal block of the expert order"
_EXAMPLE_RANKS = 8


def as_ranks(request: Request, plan: Plan, file_format: RuntimeFormat) -> ReplicaPlan:
    """A shards plan as ranks, for a target without replicas, if it splits no expert and gives every node as many."""
    first = next(iter(plan.layers.values()))
    if file_format.COPIES != "one":
        slots = _EXAMPLE_RANKS * min(-(-first.num_experts // _EXAMPLE_RANKS) + 1, first.num_experts)
        solve = solve_command(plan, "--ranks", _EXAMPLE_RANKS, "--slots", slots, "--for", file_format.RUNS_AS)
        raise request.refusal(
            f"it splits experts into shards, and {request.target} loads only whole experts. "
            f"Make such a plan, with your own numbers of GPUs and slots:\n  {solve}"
        )
    num_nodes = plan.hardware.num_nodes if plan.hardware else 1 + int(first.node.max())
    for layer, shards in plan.layers.items():
        held = np.bincount(shards.node, minlength=num_nodes)
        if len(shards.node) > shards.num_experts or held.min() < held.max() or len(held) > num_nodes:
            raise request.refusal(
                f"layer {layer} splits experts or gives nodes unequal numbers of them, and in {file_format.TITLE} "
                f"{BLOCKS}. Make such a plan, with your own number of devices:\n"
                f"  {_solve_for_blocks(plan, first.num_experts, num_nodes)}"
            )
    layers = {layer: np.argsort(each.node, kind="stable").reshape(num_nodes, -1) for layer, each in plan.layers.items()}
    shared = set(ReplicaOptions.__struct_fields__) & set(plan.options.__struct_fields__) - {"strategy"}
    options = ReplicaOptions(**{name: getattr(plan.options, name) for name in shared})
    return ReplicaPlan(layers, plan.model, options=options, inputs=plan.inputs)


def require_copies(request: Request, plan: ReplicaPlan, file_format: RuntimeFormat) -> None:
    """Refuse more copies of an expert than the target can hold."""
    if file_format.COPIES == "one" and (spare := plan.num_slots - plan.num_experts):
        raise request.refusal(
            f"it has {spare} spare slots for replicas, and {file_format.TITLE} holds each expert once. "
            f"Make a plan without them with\n  {solve_for(plan, file_format)}"
        )
    if file_format.COPIES == "one a rank" and plan.num_duplicates:
        layer = next(layer for layer, ranks in plan.layers.items() if count_duplicates(ranks))
        raise request.refusal(
            f"layer {layer} has an expert twice on a rank, which {file_format.TITLE} cannot load. "
            f"Make a plan without that with\n  {solve_for(plan, file_format)}"
        )


def solve_for(plan: ReplicaPlan, file_format: RuntimeFormat) -> str:
    """The command that solves again as for `plan`, but for this target."""
    if file_format.COPIES == "one":
        return _solve_for_blocks(plan, plan.num_experts, plan.num_ranks)
    shape = ("--ranks", plan.num_ranks, "--slots", plan.num_slots)
    return solve_command(plan, *shape, *_setting_words(plan), "--for", file_format.RUNS_AS)


def _solve_for_blocks(plan: Plan | ReplicaPlan, num_experts: int, num_devices: int) -> str:
    """A solve for as nearly `num_devices` as equal blocks allow."""
    ranks = min(reversed(divisors(num_experts)), key=lambda count: abs(count - num_devices))
    # Servers and the batch belong to the number of devices.
    same = _setting_words(plan) if isinstance(plan, ReplicaPlan) and ranks == num_devices else _capacity_words(plan)
    return solve_command(plan, "--ranks", ranks, "--slots", num_experts, *same)


def _setting_words(plan: ReplicaPlan) -> list[object]:
    """The options that repeat what the plan was solved for."""
    options, cluster = plan.options, plan.cluster
    words: list[object] = []
    if cluster:
        words += ["--hardware", cluster.name if cluster.name in presets("hardware", ".toml") else "HARDWARE"]
    words += ["--servers", options.servers] * ((options.servers or 1) > 1)
    words += ["--batch", options.batch] * (options.batch is not None)
    words += ["--phase", options.phase] * (options.phase != ("prefill" if options.capacity_factor else "decode"))
    words += _capacity_words(plan)
    words += ["--skip-steps", options.skip_steps] * (options.skip_steps > 0)
    words += ["--keep-groups"] * options.keep_groups
    return words


def _capacity_words(plan: Plan | ReplicaPlan) -> list[object]:
    options = plan.options
    flags = {
        "--capacity-factor": options.capacity_factor,
        "--group-size": options.group_size,
        "--overflow": options.overflow,
    }
    return [word for flag, value in flags.items() if value is not None for word in (flag, value)]
