"""The expected largest of many loads, under changes to a few of them.

A plain maximum is flat when loads tie, so the search uses a soft one: `softness * log2(sum(2 ** (load / softness)))`.
Powers and logarithms are read off a float's bits, which joins the powers of two by straight lines.
"""

from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Floats
from ...core.compiled import step
from .changes import Changes, forget, no_changes, note

_KEPT_BETWEEN_REFRESHES = 256
# As an integer, a float32 grows by this each time that it doubles.
_DOUBLING = np.float32(2**23)
_BITS_OF_ONE = np.float32(127) * _DOUBLING
# Powers stay within float32, and clear of its slow subnormal numbers.
_FARTHEST = np.float32(100) * _DOUBLING
_CANCELLED = np.float32(1e-5)
_ZERO, _ONE = np.float32(0), np.float32(1)
_GOLDEN = 0.618034


class Peak(NamedTuple):
    loads: Floats  # [rows, scenarios], as last kept
    trial: Floats  # [rows, scenarios], valid in the changed rows
    changes: Changes
    origin: Floats  # [scenarios], the load whose power is 1: about a recent largest one
    sums: Floats  # [2, scenarios], of the powers: as last kept, and on trial
    sharpness: float  # A load that is smaller than a typical largest one by 1 / sharpness counts half.
    softness: Floats  # [1], that difference in the loads' unit, which is set when loads are first kept


def empty_peak(num_rows: int, num_scenarios: int, sharpness: float) -> Peak:
    loads, trial = np.zeros((2, num_rows, num_scenarios), np.float32)
    origin, sums = np.zeros(num_scenarios, np.float32), np.zeros((2, num_scenarios), np.float32)
    return Peak(loads, trial, no_changes(num_rows), origin, sums, float(sharpness), np.zeros(1, np.float32))


@step
def open_row(peak: Peak, row: int) -> None:
    """Let a move change `peak.trial[row]`."""
    loads, trial = peak.loads[row], peak.trial[row]
    if note(peak.changes, row):
        for scenario in range(len(trial)):
            trial[scenario] = loads[scenario]


@step
def _power(excess: np.float32, rate: np.float32) -> Any:
    return np.int32(min(max(excess * rate, -_FARTHEST), _FARTHEST) + _BITS_OF_ONE).view(np.float32)


@step
def trial_value(peak: Peak, scratch: Floats) -> float:
    """The mean soft maximum with the changed rows. `scratch` is [at least scenarios]."""
    origin, kept, sums, largest = peak.origin, peak.sums[0], peak.sums[1], scratch
    count, rate, spacing = len(origin), _DOUBLING / peak.softness[0], peak.softness[0] / _DOUBLING
    for scenario in range(count):
        sums[scenario], largest[scenario] = kept[scenario], 0
    for index in range(peak.changes.size[0]):
        row = peak.changes.items[index]
        old, new = peak.loads[row], peak.trial[row]
        for scenario in range(count):
            gained = _power(new[scenario] - origin[scenario], rate)
            sums[scenario] += gained - _power(old[scenario] - origin[scenario], rate)
            largest[scenario] = max(largest[scenario], new[scenario])
    any_lost = False
    for scenario in range(count):
        any_lost |= sums[scenario] < _CANCELLED * (kept[scenario] + _ONE)
    # Where a load has changed by more than its power can show, the plain maximum stands in.
    for scenario in range(count if any_lost else 0):
        if sums[scenario] < _CANCELLED * (kept[scenario] + _ONE):
            sums[scenario] = 0
            for row in range(len(peak.loads)):
                if not peak.changes.changed[row]:
                    largest[scenario] = max(largest[scenario], peak.loads[row, scenario])
    total = _ZERO
    for scenario in range(count):
        soft = origin[scenario] + (np.float32(np.float32(sums[scenario]).view(np.int32)) - _BITS_OF_ONE) * spacing
        total += max(soft if sums[scenario] > 0 else _ZERO, largest[scenario])
    return float(total) / count


@step
def _refresh(peak: Peak) -> None:
    origin, kept, count = peak.origin, peak.sums[0], len(peak.origin)
    for scenario in range(count):
        origin[scenario], kept[scenario] = 0, 0
    for row in range(len(peak.loads)):
        loads = peak.loads[row]
        for scenario in range(count):
            origin[scenario] = max(origin[scenario], loads[scenario])
    if peak.softness[0] == 0:
        peak.softness[0] = max(origin.sum() / count, 1e-6) / peak.sharpness
    # The straight pieces end at other loads in each scenario, so that their mean is smooth.
    for scenario in range(count):
        origin[scenario] += peak.softness[0] * (scenario * _GOLDEN - int(scenario * _GOLDEN))
    rate = _DOUBLING / peak.softness[0]
    for row in range(len(peak.loads)):
        loads = peak.loads[row]
        for scenario in range(count):
            kept[scenario] += _power(loads[scenario] - origin[scenario], rate)


@step
def keep(peak: Peak, scratch: Floats, num_kept: int) -> float:
    """Accept the changes that `trial_value` last priced, and return the new value."""
    kept, sums = peak.sums[0], peak.sums[1]
    for index in range(peak.changes.size[0]):
        row = peak.changes.items[index]
        loads, trial = peak.loads[row], peak.trial[row]
        for scenario in range(len(loads)):
            loads[scenario] = trial[scenario]
    forget(peak.changes)
    stale = num_kept % _KEPT_BETWEEN_REFRESHES == 0
    # A sum that has shrunk a lot has lost its digits to cancellation, and one that has grown may be clipped.
    for scenario in range(len(kept)):
        stale |= (sums[scenario] < np.float32(0.01) * max(kept[scenario], _ONE)) | (sums[scenario] > np.float32(1e9))
        kept[scenario] = sums[scenario]
    if stale:
        _refresh(peak)
    return trial_value(peak, scratch)
