"""Balancing mean loads with experts kept as whole as they can be."""

import numpy as np

from ..core.arrays import Floats, Ints
from .assignment import whole_tiles


def pack(mean_us: Floats, sizes: Ints, budget: Ints, num_tiles: int) -> Ints:
    """Tiles [experts, regions] for regions of `sizes` nodes, within `budget` tiles where whole experts allow."""
    if len(mean_us) < len(sizes):
        return deal_out(apportion(mean_us, len(sizes)), num_tiles)
    region = _heaviest_first(mean_us, sizes, budget // num_tiles)
    _relieve_slowest(region, mean_us, sizes)
    return np.asarray((region[:, None] == np.arange(len(sizes))) * num_tiles)


def apportion(loads: Floats, total: int) -> Ints:
    """Give each load one of `total` places, and every further place to the largest load per place."""
    # Nobody ends below their proportion of the spare places, so only the rest is given one at a time.
    counts = np.maximum((loads * ((total - len(loads)) / (loads.sum() or 1))).astype(np.int64), 1)
    for _ in range(total - counts.sum()):
        counts[np.argmax(loads / counts)] += 1
    return counts


def deal_out(counts: Ints, num_tiles: int) -> Ints:
    """Tiles [experts, places] with each expert split evenly over the next `counts` [experts] places."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return whole_tiles((owner == np.arange(len(counts))[:, None]).astype(float), num_tiles)


def _heaviest_first(mean_us: Floats, sizes: Ints, slots: Ints) -> Ints:
    region, busy_us, free = np.empty(len(mean_us), np.int64), np.zeros(len(sizes)), slots.copy()
    for expert in np.argsort(-mean_us, kind="stable"):
        region[expert] = best = np.lexsort(((busy_us + mean_us[expert]) / sizes, np.maximum(1 - free, 0)))[0]
        busy_us[best] += mean_us[expert]
        free[best] -= 1
    return region


def _relieve_slowest(region: Ints, mean_us: Floats, sizes: Ints) -> None:
    """Swap experts with the slowest region's for as long as that helps it."""
    for _ in range(4 * len(region)):
        busy_us = np.bincount(region, mean_us, len(sizes))
        slowest = np.argmax(busy_us / sizes)
        mine = np.flatnonzero(region == slowest)
        shed_us = mean_us[mine, None] - mean_us
        after = np.maximum((busy_us[slowest] - shed_us) / sizes[slowest], (busy_us[region] + shed_us) / sizes[region])
        row, other = np.unravel_index(after.argmin(), after.shape)
        if after[row, other] >= busy_us[slowest] / sizes[slowest] * (1 - 1e-9):
            return
        region[mine[row]], region[other] = region[other], slowest
