"""Which layers and experts now have other loads than a plan was fitted to."""

import numpy as np

from ...core.arrays import Floats
from .results import Drift, ExpertDrift

# A layer has drifted if its squared distance is so many times what sampling gives, and so much load has moved.
_TIMES_THE_NOISE, _LEAST_MOVED = 5, 0.02
_DEVIATIONS, _MOST_EXPERTS = 3, 8


def find_drift(fitted: Floats, now: Floats, noise: Floats) -> list[Drift]:
    """For shares [layers, experts], whose differences have variances that sum to `noise` [layers]."""
    drifts = []
    for before, after, variance in zip(fitted, now, noise, strict=True):
        change = np.abs(after - before)
        moved = float(change.sum() / 2)
        drifted = bool(moved >= _LEAST_MOVED and (change**2).sum() > _TIMES_THE_NOISE * variance)
        # An expert's variance grows with its share.
        clear = change**2 > _DEVIATIONS**2 * variance * (before + after) / 2
        clear[change.argmax()] = True
        largest = [each for each in np.argsort(-change, kind="stable").tolist() if drifted and clear[each]]
        experts = [ExpertDrift(each, percent(before[each]), percent(after[each])) for each in largest[:_MOST_EXPERTS]]
        drifts.append(Drift(percent(moved), drifted, experts))
    return drifts


def percent(fraction: float) -> float:
    return round(100 * float(fraction), 2) + 0.0  # Adding 0 turns -0.0 into 0.0.
