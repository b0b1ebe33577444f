"""The expected largest of many loads, under changes to a few of them.

A plain maximum is flat when loads tie, so the search uses a p-norm with p = 2 ** squarings.
"""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Floats
from ...core.compiled import step
from .changes import Changes, forget, no_changes, note

_MOST_SQUARINGS = 8
_KEPT_BETWEEN_REFRESHES = 256
# Powers stay within float32, and clear of its slow subnormal numbers.
_LARGEST_POWER = 1e30
_CANCELLED = np.float32(1e-5)
_ZERO, _ONE = np.float32(0), np.float32(1)


class Peak(NamedTuple):
    loads: Floats  # [rows, scenarios], as last kept
    trial: Floats  # [rows, scenarios], valid in the changed rows
    changes: Changes
    unit: Floats  # [scenarios], the inverse of a recent largest load
    sums: Floats  # [2, scenarios], of (load * unit) ** p: as last kept, and on trial
    squarings: int
    bound: np.float32  # The largest load * unit whose power is representable.


def empty_peak(num_rows: int, num_scenarios: int, squarings: int) -> Peak:
    loads, trial = np.zeros((2, num_rows, num_scenarios), np.float32)
    unit, sums = np.ones(num_scenarios, np.float32), np.zeros((2, num_scenarios), np.float32)
    bound = np.float32(_LARGEST_POWER ** (0.5**squarings))
    return Peak(loads, trial, no_changes(num_rows), unit, sums, squarings, bound)


@step
def open_row(peak: Peak, row: int) -> None:
    """Let a move change `peak.trial[row]`."""
    loads, trial = peak.loads[row], peak.trial[row]
    if note(peak.changes, row):
        for scenario in range(len(trial)):
            trial[scenario] = loads[scenario]


@step
def _power(ratio: np.float32, squarings: int, bound: np.float32) -> np.float32:
    power = min(max(ratio, _ONE / bound), bound)
    for done in range(_MOST_SQUARINGS):
        power *= power if done < squarings else _ONE
    return power


@step
def trial_value(peak: Peak, scratch: Floats) -> float:
    """The mean p-norm with the changed rows. `scratch` is [2, at least scenarios]."""
    unit, kept, sums, roots, largest = peak.unit, peak.sums[0], peak.sums[1], scratch[0], scratch[1]
    count, squarings, bound = len(unit), peak.squarings, peak.bound
    for scenario in range(count):
        sums[scenario], largest[scenario] = kept[scenario], 0
    for index in range(peak.changes.size[0]):
        row = peak.changes.items[index]
        old, new = peak.loads[row], peak.trial[row]
        for scenario in range(count):
            gained = _power(new[scenario] * unit[scenario], squarings, bound)
            sums[scenario] += gained - _power(old[scenario] * unit[scenario], squarings, bound)
            largest[scenario] = max(largest[scenario], new[scenario])
    cancelled = 0
    for scenario in range(count):
        lost = sums[scenario] < _CANCELLED * kept[scenario] + _CANCELLED
        roots[scenario] = _ZERO if lost else sums[scenario]
        cancelled += lost
    for _ in range(squarings):
        for scenario in range(count):
            roots[scenario] = np.sqrt(roots[scenario])
    # Where a load has changed by more than its power can show, the plain maximum stands in.
    for scenario in range(count if cancelled else 0):
        for row in range(len(peak.loads) if roots[scenario] == 0 else 0):
            if not peak.changes.changed[row]:
                largest[scenario] = max(largest[scenario], peak.loads[row, scenario])
    total = _ZERO
    for scenario in range(count):
        total += max(roots[scenario] / unit[scenario], largest[scenario])
    return float(total) / count


@step
def keep(peak: Peak, scratch: Floats, num_kept: int) -> float:
    """Accept the changes that `trial_value` last priced, and return the new value."""
    unit, kept, largest, count = peak.unit, peak.sums[0], scratch[0], len(peak.unit)
    for index in range(peak.changes.size[0]):
        row = peak.changes.items[index]
        loads, trial = peak.loads[row], peak.trial[row]
        for scenario in range(count):
            loads[scenario] = trial[scenario]
    forget(peak.changes)
    refresh = num_kept % _KEPT_BETWEEN_REFRESHES == 0
    # A sum that has shrunk a lot has lost its digits to cancellation, and one that has grown may be clipped.
    for scenario in range(count):
        refresh |= peak.sums[1, scenario] < np.float32(0.01) * max(kept[scenario], _ONE)
        refresh |= peak.sums[1, scenario] > np.float32(1e9)
        kept[scenario] = peak.sums[1, scenario]
    if refresh:
        for scenario in range(count):
            largest[scenario], kept[scenario] = 1e-9, 0
        for row in range(len(peak.loads)):
            loads = peak.loads[row]
            for scenario in range(count):
                largest[scenario] = max(largest[scenario], loads[scenario])
        for scenario in range(count):
            unit[scenario] = _ONE / largest[scenario]
        for row in range(len(peak.loads)):
            loads = peak.loads[row]
            for scenario in range(count):
                kept[scenario] += _power(loads[scenario] * unit[scenario], peak.squarings, peak.bound)
    return trial_value(peak, scratch)
