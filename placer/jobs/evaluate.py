"""Scoring any placement on any traces."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import msgspec

from ..core.errors import InputError
from ..core.options import Options
from ..core.parallel import Progress, Workers
from ..core.plan import Plan
from ..formats.plans import read_plan
from ..solve.pipeline import find_candidates
from .inputs import (
    HardwareLike,
    Inputs,
    ModelLike,
    chosen_layers,
    find_model,
    load_hardware,
    load_workloads,
    require_model,
)
from .study import Evaluation, Study


def evaluate(
    plan: Plan | str | Path,
    traces: Inputs,
    model: ModelLike | None = None,
    hardware: HardwareLike | None = None,
    options: Options | None = None,
    *,
    jobs: int | None = None,
    on_progress: Progress | None = None,
) -> Evaluation:
    """Simulate a plan beside the baselines. The model, hardware and options default to the plan's.

    A trace that the plan was fitted to is scored on its test tokens only. Any other is scored whole,
    with the baselines fitted to it, which favours them.
    """
    workers = Workers(jobs, on_progress)
    return score_plan(*study_plan(plan, traces, model, hardware, options), workers)


def score_plan(plan: Plan, study: Study, workers: Workers) -> Evaluation:
    with workers.one_thread_each():
        found = find_candidates(study.problem, workers, "tp")
        return study.compare({layer: plan.layers[layer] for layer in study.problem.layers}, found, workers)


def study_plan(
    plan: Plan | str | Path,
    traces: Inputs,
    model: ModelLike | None = None,
    hardware: HardwareLike | None = None,
    options: Options | None = None,
    *,
    also_fitted: Collection[str] = (),
) -> tuple[Plan, Study]:
    """The plan, read and checked, and the study that scores it. The arguments are `evaluate`'s.

    Traces whose digests are `also_fitted` shape a rival or a setting, so they are split as the plan's own are.
    """
    loaded = load_workloads(traces, model or getattr(plan, "model", None))
    if not isinstance(plan, Plan):
        if not isinstance(read := read_plan(plan, find_model(model, loaded)), Plan):
            raise InputError(f"{plan}: it is a replicas placement. Score it with evaluate_replicas")
        plan = read
    model = require_model(model or plan.model, loaded)
    plan = replace(plan, model=model, hardware=load_hardware(hardware or plan.hardware))
    assert plan.hardware is not None

    digests, own = [trace.digest() for trace in loaded], [source.sha256 for source in plan.inputs]
    options = options or plan.options
    if options.weights is plan.options.weights and digests != own:
        # The plan's weights belong to its own inputs.
        options = msgspec.structs.replace(options, weights=None)
    layers = chosen_layers(options, list(plan.layers), "the plan")
    fitted = [digest in own or digest in also_fitted for digest in digests]
    return plan, Study(loaded, fitted, layers, model, plan.hardware, options)
