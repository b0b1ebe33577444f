"""From probes to the evidence that a solve leaves in its plan."""

from collections.abc import Sequence

import numpy as np

from ...core.arrays import Floats
from ...core.evidence import Rung, WorkloadEvidence, pack_shares
from ...core.parallel import Workers
from .pools import Pool
from .probe import Probe, Reading, Survey

_THINNING, _FEWEST_TOKENS = 4, 64


def record_all(probes: Sequence[Probe], workers: Workers) -> tuple[WorkloadEvidence, ...]:
    records: list[WorkloadEvidence] = []
    for probe in probes:
        workers.report("Evidence", len(records), len(probes))
        records.append(_record(probe, probe.batches(len(probes))))
    return tuple(records)


def _record(probe: Probe, batches: int) -> WorkloadEvidence:
    reading = probe.read(batches)
    # The held-out part is too small to tell its own noise. The fitted part tells it, and has more pieces.
    survey = probe.survey(probe.fitted, reading, batches)
    variance = survey.variance * len(probe.fitted) / len(probe.scored) + reading.variance
    curve = _curve(probe, reading, survey, batches) if probe.redraws and survey.share_noise.any() else ()
    if curve:
        variance += reading.batch_variance / batches
    *errors, error = map(rounded, 2 * np.sqrt(variance) * reading.gain)
    return WorkloadEvidence(
        unit=probe.unit, basis=probe.basis, gain=rounded(reading.gain[-1]), error=error, degrees=survey.degrees,
        gains=_gains(reading.gain[:-1]), errors=tuple(errors), curve=curve,
        share_noise=tuple(rounded(each, 3) for each in survey.share_noise), shares=pack_shares(survey.whole.shares),
    )  # fmt: skip


def _curve(probe: Probe, reading: Reading, survey: Survey, batches: int) -> tuple[Rung, ...]:
    """How the gain falls with the size of a sample.

    Batches from a few sequences are less even than batches from many, so the held-out part alone would promise too
    little for a long trace and too much for a short one. Parts of the fitted tokens give the curve's shape, and the
    held-out part its height.
    """

    def distance(pool: Pool) -> float:
        return float(((pool.shares - survey.whole.shares) ** 2).sum() / survey.share_noise.sum())

    ladder = _ladder(probe, survey.pieces, batches)
    pools = [pool.members for rung in ladder for pool in rung]
    counts = [-(-batches // len(rung)) for rung in ladder for _ in rung]
    readings = map(Reading.of, probe.times(pools, counts, probe.rng(4)))
    rungs = [[(pool, next(readings)) for pool in rung] for rung in ladder]
    if survey.readings:
        rungs.append(list(zip(survey.pieces, survey.readings, strict=True)))
    points = []
    for rung in rungs:
        sizes = np.array([len(pool.members) for pool, _ in rung], float)
        plan, rival = (sizes @ [getattr(each, side)[:-1] for _, each in rung] for side in ("plan", "rival"))
        points.append((float(sizes @ [distance(pool) for pool, _ in rung] / sizes.sum()), rival / plan))
    points.sort(key=lambda point: point[0])
    curve = tuple(Rung(at, tuple(gains)) for at, gains in points)
    height = reading.gain[:-1] / gains_at(curve, distance(probe.pool(probe.scored)))
    return tuple(Rung(rounded(at), _gains(gains * height)) for at, gains in points)


def _ladder(probe: Probe, pieces: Sequence[Pool], most: int) -> list[list[Pool]]:
    """The whole, halves, quarters and so on, and parts of pieces down to a short sequence: `most` of each size."""
    ladder = [
        [Pool.joined(pieces[len(pieces) * part // parts : len(pieces) * (part + 1) // parts]) for part in range(parts)]
        for parts in (1, 2, 4, 8)
        if 2 * parts <= max(len(pieces), 2)
    ]
    size = sum(len(each.members) for each in pieces) // len(pieces)
    while (size := size // _THINNING) >= _FEWEST_TOKENS:
        ladder.append([probe.pool(each.members[:size]) for each in pieces[:most]])
    return [rung[:most] for rung in ladder]


def gains_at(curve: Sequence[Rung], distance: float) -> Floats:
    """[layers]. Past the curve's end, its last gains."""
    distances, gains = [rung.distance for rung in curve], np.array([rung.gains for rung in curve])
    return np.array([np.interp(distance, distances, column) for column in gains.T])


def _gains(values: Floats) -> tuple[float, ...]:
    return tuple(rounded(each) for each in np.clip(values, 1e-6, 1e6).tolist())


def rounded(value: float, digits: int = 6) -> float:
    return float(f"{value:.{digits}g}")
