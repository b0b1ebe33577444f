"""From a comparison to a verdict."""

from collections.abc import Sequence
from typing import Literal

from .compare import Comparison, Observation
from .drift import percent
from .results import Against, Check, Drift, LayerCheck, Scored, Verdict
from .trial import Trial

# To pass, a check must rule out a loss of this many percent more than the limit.
SLACK_PERCENT = 3.0
_IDLE = 1e-9
_THAN = {"stored-gain": "its stored gain promises", "baseline": "the baseline plan", "resolve": "a fresh solve"}


def decide(regression: float, margin: float | None, limit: float) -> Verdict:
    """All in percent. Noise alone fails no plan, and noise that could hide a loss passes none."""
    if margin is None:
        return "undecided"
    if regression > max(limit, margin):
        return "failed"
    return "passed" if regression + margin <= limit + SLACK_PERCENT else "undecided"


def conclude(
    comparison: Comparison, observations: Sequence[Observation], drifts: Sequence[Drift] | None, trial: Trial, *,
    kind: Literal["shards", "replicas"], against: Against, rival_label: str, limit: float, obstacle: str | None,
    problems: list[str],
) -> Check:  # fmt: skip
    """An `obstacle` is a reason why the comparison's regression means nothing."""
    nothing = [None] * len(comparison.plan)
    regressions = nothing if obstacle else list(map(percent, comparison.regression))
    margins = nothing if obstacle or (margin := comparison.margin) is None else list(map(percent, margin))
    verdicts = [
        "undecided" if value is None else decide(value, error, limit)
        for value, error in zip(regressions, margins, strict=True)
    ]
    layers = [
        LayerCheck(
            layer, float(comparison.plan[row]), float(comparison.rival[row]), regressions[row], margins[row],
            verdicts[row] == "failed", drifts[row] if drifts else None,
        )
        for row, layer in enumerate(trial.layers)
        if comparison.plan[row] > _IDLE
    ]  # fmt: skip
    summary = obstacle or _summary(verdicts[-1], regressions[-1] or 0.0, margins[-1], limit, against)
    return Check(
        verdict="failed" if problems else verdicts[-1],
        summary=f"The plan is not valid. {problems[0]}" if problems else summary,
        kind=kind, against=against, rival_label=rival_label, objective=trial.objective,
        plan=float(comparison.plan[-1]) / len(layers), rival=float(comparison.rival[-1]) / len(layers),
        expected=None if obstacle else float(comparison.expected[-1]) / len(layers),
        regression_percent=regressions[-1], margin_percent=margins[-1], max_regression_percent=limit,
        problems=problems, notes=_notes(observations, against), inputs=list(map(_scored, observations)), layers=layers,
    )  # fmt: skip


def _summary(verdict: Verdict, regression: float, margin: float | None, limit: float, against: Against) -> str:
    if margin is None:
        return "An input is too small to tell its noise. Record more."
    found = f"{abs(regression):.1f}% {'worse' if regression > 0 else 'better'} than {_THAN[against]}"
    if abs(regression) < 0.05:
        found = f"as good as {_THAN[against]}"
    found = f"The plan is {found}" + (f" (+-{margin:.1f})" if margin else "")
    if verdict == "failed":
        return f"{found}, over the limit of {limit:g}%."
    if verdict == "passed" and regression < 0.05:
        return f"{found}."
    if verdict == "passed":
        return f"{found}, within the {'noise' if regression > limit else f'limit of {limit:g}%'}."
    fix = "Check on more" + (", or solve on more" if against == "stored-gain" else "")
    return f"{found}. Too little traffic to decide: it may have lost up to {regression + margin:.1f}%. {fix}."


def _scored(seen: Observation) -> Scored:
    probe = seen.probe
    return Scored(probe.name, probe.unit, probe.basis, len(probe.scored), len(seen.survey.pieces))


def _notes(observations: Sequence[Observation], against: Against) -> list[str]:
    notes = []
    if against == "stored-gain" and all(each.own for each in observations):
        notes.append("These are the plan's own inputs, so only a changed placement can show. Drift needs new traffic.")
    if totals := [each for each in observations if each.probe.unit == "totals"]:
        notes.append("Totals are scored on batches sampled from them, and their noise is assumed, not measured.")
    if against != "stored-gain" and any(each.probe.basis == "in-sample" and not each.own for each in totals):
        notes.append("The rival was fitted to these totals, which favours it.")
    return notes
