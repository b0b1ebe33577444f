"""Whole experts for GPU servers and JAX. Each target divides an expert's tokens in its own way."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from ...core.choices import Basis, Dispatch, Runtime
from ...core.errors import InputError
from ...core.loads import Loads
from ...core.parallel import Workers
from ...core.plan import Plan
from ...core.replicas import DISPATCH_OF, ReplicaPlan, Score, default_layout
from ...core.trace import Trace
from ...formats.files import blame, write_whole
from ...formats.runtimes import FORMATS
from ...formats.slots import depth
from ..replicas.evaluate import study_plan
from .loadable import BLOCKS, as_ranks, require_copies, solve_for
from .outcome import Export, Figure, Request

_RULES: dict[Dispatch, str] = {
    "even": "an expert's replicas share its tokens evenly",
    "nearest": "each rank sends to its nearest replica",
    "by-rank": "each rank's number picks the replica that it sends to",
}


def export_replicas(
    request: Request, plan: Plan | ReplicaPlan, workloads: Sequence[Trace | Loads], servers: int | None,
    workers: Workers,
) -> Export:  # fmt: skip
    file_format, output = FORMATS[request.target], request.output
    runtime = file_format.RUNS_AS
    plan = plan if isinstance(plan, ReplicaPlan) else as_ranks(request, plan, file_format)
    if file_format.SUFFIXES and output.suffix not in file_format.SUFFIXES:
        raise InputError(f"{output}: {file_format.TITLE} loads it only if its name ends in {file_format.SUFFIXES[0]}")
    plan = _with_servers(request, plan, servers, workloads)
    require_copies(request, plan, file_format)
    with blame(request.name):
        whole = _with_every_layer(plan, runtime)
        content = file_format.encode(whole)
    figures, basis = _figures_for(plan, runtime, workloads, workers)
    rule = BLOCKS if file_format.COPIES == "one" else _RULES[DISPATCH_OF[runtime]]
    request.require_gain(figures, rule, solve_for(plan, file_format))
    write_whole(output, content)
    # A name that starts with a dash would be taken for another option.
    launch = file_format.launch(whole, f"./{output}" if str(output).startswith("-") else str(output))
    limits = [*_caveats(plan, whole, runtime), *launch.limits]
    return Export(request.target, str(output), rule, figures, basis, launch.flags, launch.config, limits, launch.code)


def _with_servers(
    request: Request, plan: ReplicaPlan, servers: int | None, workloads: Sequence[Trace | Loads]
) -> ReplicaPlan:
    if servers is None or servers == (plan.options.servers or 1):
        return plan
    if plan.scores and not workloads:
        raise request.refusal(f"its figures are not for {servers} servers. Add its inputs after it, to score it")
    return replace(plan, options=msgspec.structs.replace(plan.options, servers=servers))


def _with_every_layer(plan: ReplicaPlan, runtime: Runtime) -> ReplicaPlan:
    """Runtimes fail on a missing layer, so one that was not planned gets the default layout."""
    if plan.model is None:
        if plan.options.layers is not None:
            raise InputError("it places only some layers, and does not say how many there are. Give --model")
        return plan
    default = default_layout(plan.num_experts, plan.num_ranks, plan.num_slots, runtime)
    return replace(plan, layers=dict.fromkeys(plan.model.moe_layers, default) | dict(plan.layers))


def _figures_for(
    plan: ReplicaPlan, runtime: Runtime, workloads: Sequence[Trace | Loads], workers: Workers
) -> tuple[list[Figure], Basis | None]:
    """On the workloads if there are any, and else as the plan has them stored."""
    score = _rescore(plan, runtime, workloads, workers) if workloads else plan.scores.get(runtime)
    return (_figures(score), score.basis) if score else ([], None)


def _rescore(plan: ReplicaPlan, runtime: Runtime, workloads: Sequence[Trace | Loads], workers: Workers) -> Score:
    _, study = study_plan(replace(plan, options=msgspec.structs.replace(plan.options, runtime=runtime)), workloads)
    with workers.one_thread_each():
        return study.runtime_scores(plan.layers, workers, [runtime])[runtime]


def _figures(score: Score) -> list[Figure]:
    figures = [Figure("busiest rank over mean", score.plan, score.default, score.error)]
    if score.plan_us is not None and score.default_us is not None:
        figures.append(Figure("modelled us per layer", score.plan_us, score.default_us))
    return figures


def _caveats(plan: ReplicaPlan, whole: ReplicaPlan, runtime: Runtime) -> list[str]:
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
