"""The job: a plan under each run-time policy, and under all of them together."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from ...core.errors import InputError, require_range
from ...core.limits import MAX_CONTEXT
from ...core.loads import Loads
from ...core.options import Options
from ...core.parallel import Progress, Workers
from ...core.plan import Plan
from ...core.policies import Policies
from ...core.trace import Trace
from ...cost.batches import Draw
from ...cost.end_to_end import Machine, rest_of_step
from ...online.gating import DrawnScores, require_gateable, require_scores
from ...online.migration import REVIEW_STEPS, Migration, migrate
from ...online.prediction import Forecast, Predictor
from ...online.replay import Timed, replay
from ...online.transfers import Transfers
from ..evaluate import study_plan
from ..inputs import HardwareLike, Inputs, ModelLike
from ..study import Study
from .memory import FreeMemory
from .results import PolicyEvaluation
from .run import Mix, Runner
from .summary import summarise


def evaluate_policies(
    plan: Plan | str | Path,
    traces: Inputs,
    policies: Policies,
    model: ModelLike | None = None,
    hardware: HardwareLike | None = None,
    options: Options | None = None,
    *,
    context: int | None = None,
    jobs: int | None = None,
    on_progress: Progress | None = None,
) -> PolicyEvaluation:
    """Simulate a shards plan as it is, with each of `policies`, and with all of them, on the same batches.

    With a `context`, the tokens in each sequence, a broadcast also hides behind attention and shared experts.
    The other arguments, and the tokens that are scored, are `evaluate`'s.
    """
    workers = Workers(jobs, on_progress)
    return score_policies(*study_plan(plan, traces, model, hardware, options), policies, context, workers)


def score_policies(
    plan: Plan, study: Study, policies: Policies, context: int | None, workers: Workers
) -> PolicyEvaluation:
    tokens = _check(policies, study)
    layers, num_nodes = study.problem.layers, study.prices.num_nodes
    replayed, timed = _replay(study) if policies.migrate else (study.test, None)
    draw = timed.draw if timed else replayed
    transfers = Transfers.of(study.model, study.hardware, study.options.accounting)
    runner = Runner(study, draw, transfers, _between_us(study, context), DrawnScores(draw) if policies.gating else None)
    free = FreeMemory.of(plan, study)
    # A number of copies that was asked for comes before migration, whereas "auto" takes what is left.
    to_migrate = free.less_copies(policies.prebroadcast if isinstance(policies.prebroadcast, int) else 0)

    still = {layer: Migration.none(plan.layers[layer], len(draw.tokens), num_nodes) for layer in layers}
    with workers.one_thread_each():
        forecasts = _forecasts(tokens, runner, workers) if policies.prebroadcast else {}
        moving = _migrations(plan, replayed, timed, runner, to_migrate, workers) if timed else still
        growth = np.mean([each.growth for each in moving.values()], axis=0) * len(study.model.moe_layers)

        def mix(some: Policies) -> Mix:
            room = (free.less(growth) if some.migrate else free).copies
            wanted = some.prebroadcast if isinstance(some.prebroadcast, int) else study.model.num_experts
            most = wanted if room is None else min(wanted, room)
            return Mix(some, moving if some.migrate else still, forecasts if some.prebroadcast else {}, most)

        mixes = {name: mix(some) for name, some in _variants(policies).items()}
        outcomes = runner.run(mixes, workers)
    return summarise(policies, runner, mixes, outcomes, free.copies, len(replayed.tokens))


def _variants(policies: Policies) -> dict[str, Policies]:
    alone = {
        "prebroadcast": Policies(prebroadcast=policies.prebroadcast),
        "migrate": Policies(migrate=policies.migrate),
        "gating": Policies(gating=policies.gating),
    }
    alone = {name: each for name, each in alone.items() if each != Policies()}
    return {"static": Policies()} | alone | ({"all": policies} if len(alone) > 1 else {})


def _check(policies: Policies, study: Study) -> list[Trace]:
    if policies == Policies():
        raise InputError("no policy is on. Ask for pre-broadcast, migration or gating")
    if policies.gating:
        require_scores(study.test.traces)
        require_gateable(study.model, study.options, policies.gating)
    if study.options.capacity_factor is not None:
        raise InputError("run-time policies serve every token, so they cannot be combined with --capacity-factor")
    policies.require_possible(study.model)
    for each in study.sources:
        if isinstance(each, Loads):
            raise InputError(
                f"{each.name}: run-time policies follow single tokens, but it has only loads. Give a trace"
            )
    return [each for each in study.sources if isinstance(each, Trace)]


def _replay(study: Study) -> tuple[Draw, Timed]:
    options, workloads = study.options, study.workloads("test")
    steps = [len(workload.tokens) // options.batch for workload in workloads]
    if not all(steps) or sum(steps) <= REVIEW_STEPS:
        shortest = min(workloads, key=lambda workload: len(workload.tokens))
        raise InputError(
            f"{shortest.trace.name}: its {len(shortest.tokens):,} scored tokens are too few for --migrate, which needs "
            f"{REVIEW_STEPS + 1} steps of {options.batch:,} in all, and one from each input. "
            "Give a longer trace or a smaller --batch"
        )
    rng = np.random.default_rng([options.seed, 4])
    replayed = replay(workloads, options.batch, study.prices.num_nodes, rng, options.phase)
    return replayed, Timed.of(replayed, study.prices.num_nodes, rng)


def _between_us(study: Study, context: int | None) -> float:
    """A decoder layer's time outside its routed experts, less the time that it holds the links."""
    if context is None:
        return 0.0
    require_range("--context", context, 1, MAX_CONTEXT)
    model, batch = study.model, study.options.batch
    machine = replace(Machine.accelerator(study.hardware, model.hidden, batch), exchange_us=0.0)
    rest = rest_of_step(model, machine, batch, context)
    return (rest.attention_us + rest.kv_us) / model.num_layers + rest.shared_experts_us / len(model.moe_layers)


def _forecasts(traces: Sequence[Trace], runner: Runner, workers: Workers) -> dict[int, Forecast]:
    """For the layers with an MoE layer before them, which a fitted predictor needs to find in the traces."""
    model, layers = runner.study.model, runner.study.problem.layers
    fitted = [trace.layer_ids for trace in traces if trace.predicted_ids is None and trace.layer_ids]
    before = {
        layer: previous
        for previous, layer in pairwise(model.moe_layers)
        if layer in layers and all(previous in present for present in fitted)
    }
    if not before:
        raise InputError(
            "--prebroadcast predicts a layer from the MoE layer before it, and the inputs have no such layer "
            "for any that is scored. Give more --layers, or a trace with all of them"
        )
    with_previous = sorted({*before, *before.values()})
    predictor = Predictor(
        [
            replace(trace, scores=None).for_model(model, with_previous if trace.predicted_ids is None else list(before))
            for trace in traces
        ],
        model.num_experts,
    )
    found = workers.map(lambda layer: predictor.forecast(runner.draw, before[layer], layer), list(before), "Prediction")
    return dict(zip(before, found, strict=True))


def _migrations(
    plan: Plan, replayed: Draw, timed: Timed, runner: Runner, free: FreeMemory, workers: Workers
) -> Mapping[int, Migration]:
    """Each layer may use an equal part of the free memory. It follows the router's own choices, gated or not."""
    study, room = runner.study, free.experts / len(runner.study.model.moe_layers)

    def follow(layer: int) -> Migration:
        return migrate(replayed.layer(layer), plan.layers[layer], room, study.prices, runner.transfers).at(timed)

    return dict(zip(study.problem.layers, workers.map(follow, study.problem.layers, "Migration"), strict=True))
