"""Lower bounds on the busiest rank over the mean rank, for totals that replicas share evenly."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

_CELLS, _HALVINGS = 1024, 8
_GAPS, _SECONDS = (0.001, 0.003), 4


def lower_bound(loads, ranks, slots, reached):
    """No placement of `loads` [experts] does better, with or without duplicates. Some placement `reached` that."""
    loads = loads / loads.sum() * ranks
    counts = np.arange(1, slots - len(loads) + 2)
    sizes = loads[:, None] / counts
    # Spare slots can at best go to the heaviest replicas. With one slot a rank, that is the optimum.
    low, high = max(1.0, np.sort(sizes, axis=None)[-len(counts)]), reached
    for _ in range(_HALVINGS if slots == 2 * ranks else 0):
        middle = (low + high) / 2
        low, high = (low, middle) if _may_pair(sizes / middle, counts, slots) else (middle, high)
    # Whole counts are dear to rule out, so only a few limits are tried.
    for limit in reached * (1 - np.array(_GAPS if slots == 2 * ranks else [])):
        if limit > low and not _may_pair(sizes / limit, counts, slots, whole=True):
            return limit
    return low


def _may_pair(sizes, counts, slots, whole=False):
    """False if provably no counts let replicas of `sizes` [experts, counts] pair up within 1.

    For every x up to a half, the replicas above 1 - x need as many partners of at most x (Hall's condition).
    Sizes are rounded in the pairing's favour, and an expert may mix counts unless they must be `whole`.
    """
    expert, choice = np.nonzero(sizes <= 1)
    size, count, columns = sizes[expert, choice], counts[choice], np.arange(len(expert))
    cell = np.minimum(np.minimum(size, 1 - size) * 2 * _CELLS, _CELLS - 1).astype(int)
    partners = sparse.coo_array((np.where(size > 0.5, -count, count), (cell, columns)), (_CELLS, len(expert)))
    unused = sparse.eye_array(_CELLS, k=-1) - sparse.eye_array(_CELLS)
    one_each = sparse.coo_array((np.ones(len(expert)), (expert, columns)), (len(sizes), len(expert)))
    rows = sparse.block_array([[partners, unused], [one_each, None], [sparse.coo_array(count[None]), None]])
    wanted = np.concatenate([np.zeros(_CELLS), np.ones(len(sizes)), [slots]])
    binary, limits = whole & (np.arange(rows.shape[1]) < len(expert)), {"time_limit": _SECONDS}
    found = linprog(np.zeros(len(binary)), A_eq=rows, b_eq=wanted, integrality=binary, options=limits)
    return found.status != 2  # 2 is proven infeasible.
