"""Replicas for GPU servers, each of which divides an expert's tokens in its own way."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from ...core.choices import Basis, Dispatch, Runtime
from ...core.errors import InputError
from ...core.loads import Loads
from ...core.parallel import Workers
from ...core.plan import Plan
from ...core.replicas import DISPATCH_OF, ReplicaPlan, Score, count_duplicates, default_layout
from ...core.trace import Trace
from ...formats.files import blame, require_writable, write_whole
from ...formats.presets import presets
from ...formats.runtimes import FORMATS
from ...formats.runtimes.slots import depth
from ..replicas.evaluate import study_plan
from .outcome import Export, Figure, Request, capacity_words, solve_command

_RULES: dict[Dispatch, str] = {
    "even": "an expert's replicas share its tokens evenly",
    "nearest": "each rank sends to its nearest replica",
    "by-rank": "each rank's number picks the replica that it sends to",
}
_EXAMPLE_RANKS = 8


def export_replicas(
    request: Request, runtime: Runtime, plan: Plan | ReplicaPlan, workloads: Sequence[Trace | Loads],
    servers: int | None, workers: Workers,
) -> Export:  # fmt: skip
    file_format, output = FORMATS[runtime], request.output
    if not isinstance(plan, ReplicaPlan):
        raise _not_replicas(request, plan)
    if file_format.SUFFIXES and output.suffix not in file_format.SUFFIXES:
        raise InputError(f"{output}: {file_format.TITLE} loads it only if its name ends in {file_format.SUFFIXES[0]}")
    require_writable(output)
    plan = with_servers(request, plan, servers, workloads)
    solve, rule = _solve_for(plan, runtime), _RULES[DISPATCH_OF[runtime]]
    if plan.num_duplicates and not file_format.REPEATS_EXPERTS:
        layer = next(layer for layer, ranks in plan.layers.items() if count_duplicates(ranks))
        raise request.refusal(
            f"layer {layer} has an expert twice on a rank, which {file_format.TITLE} cannot load. "
            f"Make a plan without that with\n  {solve}"
        )
    with blame(request.name):
        whole = with_every_layer(plan, runtime)
        content = file_format.encode(whole)
    figures, basis = figures_for(plan, runtime, workloads, workers)
    request.require_gain(figures, rule, solve)
    write_whole(output, content)
    # A name that starts with a dash would be taken for another option.
    launch = file_format.launch(whole, f"./{output}" if str(output).startswith("-") else str(output))
    limits = [*caveats(plan, whole, runtime), *launch.limits]
    return Export(runtime, str(output), rule, figures, basis, launch.flags, launch.config, limits)


def with_servers(
    request: Request, plan: ReplicaPlan, servers: int | None, workloads: Sequence[Trace | Loads]
) -> ReplicaPlan:
    if servers is None or servers == (plan.options.servers or 1):
        return plan
    if plan.scores and not workloads:
        raise request.refusal(f"its figures are not for {servers} servers. Add its inputs after it, to score it")
    return replace(plan, options=msgspec.structs.replace(plan.options, servers=servers))


def with_every_layer(plan: ReplicaPlan, runtime: Runtime) -> ReplicaPlan:
    """Runtimes fail on a missing layer, so one that was not planned gets the default layout."""
    if plan.model is None:
        if plan.options.layers is not None:
            raise InputError("it places only some layers, and does not say how many there are. Give --model")
        return plan
    default = default_layout(plan.num_experts, plan.num_ranks, plan.num_slots, runtime)
    return replace(plan, layers=dict.fromkeys(plan.model.moe_layers, default) | dict(plan.layers))


def figures_for(
    plan: ReplicaPlan, runtime: Runtime, workloads: Sequence[Trace | Loads], workers: Workers
) -> tuple[list[Figure], Basis | None]:
    """On the workloads if there are any, and else as the plan has them stored."""
    score = _rescore(plan, runtime, workloads, workers) if workloads else plan.scores.get(runtime)
    return (_figures(score), score.basis) if score else ([], None)


def _rescore(plan: ReplicaPlan, runtime: Runtime, workloads: Sequence[Trace | Loads], workers: Workers) -> Score:
    _, study = study_plan(replace(plan, options=msgspec.structs.replace(plan.options, runtime=runtime)), workloads)
    with workers.one_thread_each():
        return study.scores(study.measure(study.runtime_entries(plan.layers), workers))[runtime]


def _figures(score: Score) -> list[Figure]:
    figures = [Figure("busiest rank over mean", score.plan, score.default, score.error)]
    if score.plan_us is not None and score.default_us is not None:
        figures.append(Figure("modelled us per layer", score.plan_us, score.default_us))
    return figures


def caveats(plan: ReplicaPlan, whole: ReplicaPlan, runtime: Runtime) -> list[str]:
    found = []
    if plan.options.dispatch not in (None, DISPATCH_OF[runtime]) and plan.num_slots > plan.num_experts:
        found.append(f"The plan was made for another dispatch rule. One solved --for {runtime} may do better.")
    if plan.model is None:
        found.append(
            f"The plan names no model, so its layers are taken to be decoder layers {min(plan.layers)} to "
            f"{depth(plan) - 1}. Give --model to have that checked."
        )
    if unplanned := len(whole.layers) - len(plan.layers):
        found.append(f"Layers that the plan does not place have the default layout, and are not scored: {unplanned}.")
    return found


def _solve_for(plan: ReplicaPlan, runtime: Runtime) -> str:
    shape = ("--ranks", plan.num_ranks, "--slots", plan.num_slots)
    return solve_command(plan, *shape, *setting_words(plan), "--for", runtime)


def setting_words(plan: ReplicaPlan) -> list[object]:
    """The options that repeat what the plan was solved for."""
    options, cluster = plan.options, plan.cluster
    words: list[object] = []
    if cluster:
        words += ["--hardware", cluster.name if cluster.name in presets("hardware", ".toml") else "HARDWARE"]
    words += ["--servers", options.servers] * ((options.servers or 1) > 1)
    words += ["--batch", options.batch] * (options.batch is not None)
    words += ["--phase", options.phase] * (options.phase != ("prefill" if options.capacity_factor else "decode"))
    words += capacity_words(plan)
    words += ["--skip-steps", options.skip_steps] * (options.skip_steps > 0)
    words += ["--keep-groups"] * options.keep_groups
    return words


def _not_replicas(request: Request, plan: Plan) -> InputError:
    num_experts = next(iter(plan.layers.values())).num_experts
    slots = _EXAMPLE_RANKS * min(-(-num_experts // _EXAMPLE_RANKS) + 1, num_experts)
    solve = solve_command(plan, "--ranks", _EXAMPLE_RANKS, "--slots", slots, "--for", request.target)
    return request.refusal(
        f"it splits experts into shards, and {request.target} loads only whole experts. "
        f"Make such a plan, with your own numbers of GPUs and slots:\n  {solve}"
    )
