"""The regression over all inputs, and how much of it noise could explain."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from ...core.arrays import Floats
from ..evidence.probe import Probe, Reading, Survey
from .drift import find_drift
from .expect import Stored
from .results import Drift

_ONE_SIDED = 0.005
_MANY_DEGREES = 30  # For noise that comes from drawing batches, or is a guess.


@dataclass(frozen=True)
class Observation:
    """One input's figures. A `repeat` is an input of the plan, on the very batches that gave its stored gain."""

    probe: Probe
    batches: int
    reading: Reading
    survey: Survey
    blend: Floats | None  # [the plan's workloads]
    own: bool
    repeat: bool

    @classmethod
    def of(cls, probe: Probe, crowd: int, stored: Stored | None, own: int | None, repeat: bool) -> "Observation":
        """`own` is the input's position among the plan's, and `crowd` the number of inputs."""
        batches = probe.batches(len(stored.evidence.workloads) if stored and repeat else crowd)
        reading = probe.read(batches)
        survey, blend = probe.survey(probe.scored, reading, batches), None
        if stored:
            blend = stored.blend(survey.whole.shares) if own is None else np.eye(len(stored.evidence.workloads))[own]
        return cls(probe, batches, reading, survey, blend, own is not None, repeat)


@dataclass(frozen=True)
class Comparison:
    """Objectives, weighted over the inputs, and the noise in the logarithm of `plan / expected`. All [layers + 1]."""

    plan: Floats
    rival: Floats
    expected: Floats
    variance: Floats
    degrees: Floats  # Of freedom; 0 if some input is too small to show its noise.

    @property
    def regression(self) -> Floats:
        return self.plan / self.expected - 1

    @property
    def margin(self) -> Floats | None:
        """Half a 99 % confidence interval. The layers share one such chance of being wrong."""
        if not self.degrees.all():
            return None
        chance = np.append(np.full(len(self.plan) - 1, _ONE_SIDED / (len(self.plan) - 1)), _ONE_SIDED)
        return np.asarray(stdtrit(self.degrees, 1 - chance) * np.sqrt(self.variance) * self.plan / self.expected)


def compare(observations: Sequence[Observation], stored: Stored | None) -> Comparison:
    """Against the rival itself, or with `stored` against the gain over it that the plan promises."""
    weights = _weights(observations)
    targets, sources = zip(*(_target(each, stored) for each in observations), strict=True)
    expected = weights @ targets
    parts = weights[:, None] * targets / expected  # [inputs, layers + 1]
    noises = [(part**2 * each, degrees) for part, mine in zip(parts, sources, strict=True) for each, degrees in mine]
    if stored:
        # Inputs that resemble the same stored workload share its error.
        reliance = np.array([each.blend * (not each.own) for each in observations if each.blend is not None]).T @ parts
        noises += [
            (share**2 * stored.variance(workload), workload.degrees)
            for share, workload in zip(reliance, stored.evidence.workloads, strict=True)
            if share.any()
        ]
    variance = sum((each for each, _ in noises), np.zeros_like(expected))
    # Welch and Satterthwaite's degrees of freedom for a sum of estimated variances.
    spread = sum((each**2 / max(degrees, 1) for each, degrees in noises), np.zeros_like(expected))
    degrees = np.maximum(variance**2 / np.maximum(spread, 1e-300), 1) * all(count for _, count in noises)
    plan, rival = (weights @ [getattr(each.reading, side) for each in observations] for side in ("plan", "rival"))
    return Comparison(plan, rival, expected, variance, degrees)


def _weights(observations: Sequence[Observation]) -> Floats:
    weights = np.array([each.probe.weight for each in observations])
    return np.asarray(weights / weights.sum())


def _target(seen: Observation, stored: Stored | None) -> tuple[Floats, list[tuple[Floats, int]]]:
    """What the plan should take on this input, and the input's own variances with their degrees of freedom."""
    reading, survey = seen.reading, seen.survey
    sampling: list[tuple[Floats, int]] = [(survey.variance + reading.variance, survey.degrees)]
    if stored is None or seen.blend is None:
        return reading.rival, sampling
    if seen.own:
        # The tokens are the stored gain's, so at most the batches differ.
        by_layer = reading.rival[:-1] / stored.gains(stored.parts(seen.blend)[0][0])
        return _with_sum(by_layer), [] if seen.repeat else [(2 * reading.variance, _MANY_DEGREES)]
    gains, guess = stored.expect(seen.probe, survey, seen.blend, seen.batches)
    target = _with_sum(reading.rival[:-1] / gains)
    doubt = np.log(target / _with_sum(target[:-1] * guess)) / 2
    return target, [*sampling, (doubt**2, _MANY_DEGREES)]


def _with_sum(by_layer: Floats) -> Floats:
    return np.append(by_layer, by_layer.sum())


def drift(observations: Sequence[Observation], stored: Stored) -> list[Drift]:
    """Of all inputs together, from the mix of the plan's own that they resemble."""
    shape = observations[0].survey.whole.shares.shape
    (fitted, now), noise = np.zeros((2, *shape)), np.zeros(shape[0])
    reliance = np.zeros(len(stored.evidence.workloads))
    for weight, each in zip(_weights(observations), observations, strict=True):
        assert each.blend is not None
        before = sum(part * stored.shares(workload) for workload, part in stored.parts(each.blend))
        fitted += weight * before
        now += weight * (before if each.own else each.survey.whole.shares)
        if not each.own:
            noise += weight**2 * each.survey.share_noise
            reliance += weight * each.blend
    noise += reliance**2 @ [stored.noise(workload) for workload in stored.evidence.workloads]
    return find_drift(fitted, now, noise)
