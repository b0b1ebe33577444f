"""From every batch's times to the figures that are reported."""

from collections.abc import Mapping

import numpy as np

from ...core.arrays import Floats
from ...core.policies import Policies
from ...online.gating_fidelity import Fidelity
from ..study import Study
from .results import Accuracy, Broadcasts, Migrations, PolicyEvaluation, PolicyRow
from .run import Mix, Outcome, Runner


def summarise(
    policies: Policies, runner: Runner, mixes: Mapping[str, Mix], outcomes: Mapping[str, Outcome], room: int | None,
    num_steps: int,
) -> PolicyEvaluation:  # fmt: skip
    """`mixes` and `outcomes` are by row name. `room` is how many copies a layer has memory for.

    `num_steps` is the length of the replay that migration followed.
    """
    static_us = outcomes["static"].total_us.mean(axis=0)
    rows = [_row(name, outcome, static_us, runner) for name, outcome in outcomes.items()]
    broadcasts = migrations = None
    if "prebroadcast" in mixes:
        broadcasts = _broadcasts(mixes["prebroadcast"], outcomes["prebroadcast"], room, runner)
    if "migrate" in mixes:
        migrations = _migrations(mixes["migrate"], runner.study, num_steps)
    return PolicyEvaluation(policies, len(static_us), rows, broadcasts, migrations)


def _row(name: str, outcome: Outcome, static_us: Floats, runner: Runner) -> PolicyRow:
    draw, total_us = runner.draw, outcome.total_us.mean(axis=0)

    def mean(values: Floats) -> float:
        return float((values @ draw.weights).mean())

    speedup, fidelity = mean(static_us) / mean(total_us), None
    if spells := [each for layer in outcome.fidelities for each in layer]:
        fidelity = Fidelity.mean(*zip(*spells, strict=True))
    return PolicyRow(
        name=name,
        compute_us=mean(outcome.compute_us),
        traffic_us=mean(outcome.traffic_us),
        weights_us=mean(outcome.weights_us),
        total_us=mean(total_us),
        floor_us=mean(outcome.floor_us),
        speedup=speedup,
        speedup_error=draw.error(static_us - speedup * total_us) / mean(total_us),
        total_us_by_layer=dict(zip(runner.study.problem.layers, map(mean, outcome.total_us), strict=True)),
        fidelity=fidelity,
    )


def _broadcasts(mix: Mix, outcome: Outcome, room: int | None, runner: Runner) -> Broadcasts:
    draw, predicted = runner.draw, np.isin(runner.study.problem.layers, list(mix.forecasts))
    sent, used, window_us = (
        float((values[predicted] @ draw.weights).mean()) for values in (outcome.sent, outcome.used, outcome.window_us)
    )
    scores = np.mean([(each.accuracy, each.blind_accuracy) for each in mix.forecasts.values()], axis=0)
    predictions = [
        Accuracy(
            trace.name,
            "fitted" if trace.predicted_ids is None else "recorded",
            *scores[:, draw.workload == index].mean(axis=1).tolist(),
        )
        for index, trace in enumerate(draw.traces)
    ]
    return Broadcasts(sent, used, runner.transfers.broadcast_us(np.ones(1, int)).item(), window_us, room, predictions)


def _migrations(mix: Mix, study: Study, num_steps: int) -> Migrations:
    layers = mix.migrations.values()
    return Migrations(
        steps=num_steps,
        trace_steps=sum(len(workload.tokens) // study.options.batch for workload in study.workloads("test")),
        moves=sum(layer.moves for layer in layers),
        moved_gb=sum(layer.moved for layer in layers) * study.model.expert_bytes / 1e9,
    )
