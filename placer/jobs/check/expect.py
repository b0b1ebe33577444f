"""What a plan's evidence promises for one input."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.evidence import Evidence, WorkloadEvidence, unpack_shares
from ..evidence.probe import Probe, Survey
from ..evidence.record import gains_at

_LEAST_PART = 0.05
_MOST_TIMES_ASSUMED = 4


@dataclass(frozen=True)
class Stored:
    """The evidence for the layers that are checked, which are its `rows`."""

    evidence: Evidence
    rows: Ints

    def shares(self, workload: WorkloadEvidence) -> Floats:
        """[layers, experts]"""
        return unpack_shares(workload.shares)[self.rows]

    def noise(self, workload: WorkloadEvidence) -> Floats:
        """[layers]"""
        return np.array(workload.share_noise)[self.rows]

    def gains(self, workload: WorkloadEvidence) -> Floats:
        """[layers], as measured on the held-out part."""
        return np.array(workload.gains)[self.rows]

    def variance(self, workload: WorkloadEvidence) -> Floats:
        """Of the logarithm of the gains, [layers + 1]."""
        by_layer = (np.array(workload.errors) / workload.gains / 2) ** 2
        whole, mine = (workload.error / workload.gain / 2) ** 2, by_layer[self.rows]
        # Part of the noise is common to all layers, and the rest averages out over those that are checked.
        apart = (len(by_layer) / len(mine) - 1) / max(len(by_layer) - 1, 1)
        return np.append(mine, whole + max(mine.mean() - whole, 0) * apart)

    def blend(self, shares: Floats) -> Floats:
        """The mix [workloads] of the plan's inputs that is most like `shares` [layers, experts].

        So inputs may come in any order, and a workload on which the plan always gained less is not held against it.
        """
        known = np.array([self.shares(each).ravel() for each in self.evidence.workloads])
        kept = np.ones(len(known), bool)
        while True:
            parts = np.zeros(len(known))
            parts[kept] = np.linalg.lstsq(known[kept].T, shares.ravel(), rcond=None)[0]
            if kept.sum() == 1 or parts[kept].min() > _LEAST_PART * parts.max():
                return parts / parts.sum() if kept.sum() > 1 else kept * 1.0
            kept[np.where(kept, parts, np.inf).argmin()] = False

    def expect(self, probe: Probe, survey: Survey, blend: Floats, batches: int) -> tuple[Floats, Floats]:
        """The gains [layers] for another sample of this size, and the factor in them that is only a guess."""
        measured, guessed = np.zeros((2, len(self.rows)))
        for workload, part in self.parts(blend):
            gains, factor = self._expect_one(workload, probe, survey, batches)
            measured += part / gains
            guessed += part / (gains * factor)
        return 1 / guessed, measured / guessed

    def parts(self, blend: Floats) -> Sequence[tuple[WorkloadEvidence, float]]:
        return [(each, float(part)) for each, part in zip(self.evidence.workloads, blend, strict=True) if part]

    def _expect_one(
        self, workload: WorkloadEvidence, probe: Probe, survey: Survey, batches: int
    ) -> tuple[Floats, Floats]:
        noise, curve = self.noise(workload), workload.curve
        if not (curve and curve[-1].distance and noise.any()):
            # The noise of totals is only assumed. It is taken to be all of their difference, as far as that is likely.
            noise, apart = noise + survey.share_noise, ((survey.whole.shares - self.shares(workload)) ** 2).sum()
            scale = min(apart / max(noise.sum(), 1e-300), _MOST_TIMES_ASSUMED)
            return self.gains(workload), probe.blur(self.shares(workload), scale * noise, batches)
        # Two samples are as far apart as their variances add up to.
        distance = float(1 + survey.share_noise.sum() / noise.sum())
        # Past the curve's end, the fall grows as a variance does at first, and later as its root. This lies between.
        fall = np.minimum(np.divide(curve[-1].gains, curve[0].gains)[self.rows], 1)
        beyond = max((distance / curve[-1].distance) ** 0.75 - 1, 0)
        return gains_at(curve, distance)[self.rows], 1 / (1 + (1 / fall - 1) * beyond)
