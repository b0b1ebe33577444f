"""Replica counts for two slots a rank, where the best pairing is known: the heaviest with the lightest.

Replicas fit under a limit if, for every size up to half of it, at least as many replicas are that small as need
a partner that small. The search anneals the shortfall, and lowers the limit whenever there is none.
"""

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.compiled import kernel, step
from ..dice import below, uniform

_CELLS = 1024  # In half the limit.
_ZERO = np.float32(0)
_HOT, _COLD, _ROUNDS = 6.0, 1.0, 4


def pair(loads: Floats, num_ranks: int, tries: int, dice: Ints) -> Ints:
    """Ranks [ranks, 2], given a replica's load at each count, [experts, most replicas + 1]."""
    experts = np.arange(len(loads))
    # At first, spare slots go to the heaviest replicas.
    spares = np.sort(np.argsort(-loads[:, 1:-1].T.ravel(), kind="stable")[: 2 * num_ranks - len(loads)] % len(loads))
    best = 1 + np.bincount(spares, minlength=len(loads))
    if len(spares):
        sizes = np.sort(np.repeat(loads[experts, best], best))
        limit, ceiling = float((sizes + sizes[::-1]).max()), float(max(sizes[-1], 2 * sizes.mean()))
        _search(loads, best.copy(), spares, best, np.zeros(_CELLS, np.float32), limit, ceiling, tries, dice)
    return pair_up(loads[experts, best], best)


def pair_up(loads: Floats, counts: Ints) -> Ints:
    """Ranks [ranks, 2] for replicas of these `loads` [experts]."""
    order = np.argsort(loads, kind="stable")
    replicas = np.repeat(order, counts[order])
    half = len(replicas) // 2
    heavy, light = replicas[half:], replicas[:half][::-1].copy()
    # The expert in the middle would meet itself. Those of its replicas trade partners with the next pairs.
    if twins := int(np.count_nonzero(heavy == light)):
        reach = min(int(counts[heavy[0]]), half)
        light[:reach] = np.roll(light[:reach], max(int(np.count_nonzero(heavy == heavy[0])), twins))
    return np.stack([heavy, light], axis=1).astype(np.int32)


@step
def _ramp(size: float, count: int) -> tuple[np.float32, np.float32, float]:
    """For replicas of a size in cells: from which cell on they add how much shortfall, and their own overflow."""
    if size > _CELLS:
        return np.float32(2 * _CELLS - size), np.float32(count), max(size - 2 * _CELLS, 0.0) * count
    return np.float32(size), np.float32(-count), 0.0


@step
def _recount(shortfall: Floats, loads: Floats, counts: Ints, giver: int, taker: int, scale: float) -> float:
    """The total shortfall if `giver` passes a slot to `taker`, plus the change in their overflow."""
    had, has = counts[giver], counts[taker]
    start_1, rise_1, over_1 = _ramp(loads[giver, had] * scale, had)
    start_2, rise_2, over_2 = _ramp(loads[taker, has] * scale, has)
    start_3, rise_3, over_3 = _ramp(loads[giver, had - 1] * scale, had - 1)
    start_4, rise_4, over_4 = _ramp(loads[taker, has + 1] * scale, has + 1)
    total = _ZERO
    for cell in range(_CELLS):
        here = np.float32(np.int32(cell))
        value = shortfall[cell] - (rise_1 if here >= start_1 else _ZERO) - (rise_2 if here >= start_2 else _ZERO)
        value += (rise_3 if here >= start_3 else _ZERO) + (rise_4 if here >= start_4 else _ZERO)
        total += max(value, _ZERO)
    return float(total) + over_3 + over_4 - over_1 - over_2


@step
def _tally(shortfall: Floats, loads: Floats, counts: Ints, scale: float) -> tuple[float, float]:
    """Fill in `shortfall`. Returns its total, and the overflow of replicas that exceed the limit alone."""
    overflow = running = total = 0.0
    for cell in range(_CELLS):
        shortfall[cell] = 0
    for expert in range(len(counts)):
        start, rise, over = _ramp(loads[expert, counts[expert]] * scale, counts[expert])
        overflow += over
        if start <= _CELLS - 1:
            shortfall[max(int(np.ceil(start)), 0)] += rise
    for cell in range(_CELLS):
        running += shortfall[cell]
        shortfall[cell] = running
        total += max(running, 0.0)
    return total, overflow


@kernel
def _search(
    loads: Floats, counts: Ints, spares: Ints, best: Ints, shortfall: Floats, limit: float, ceiling: float,
    tries: int, dice: Ints,
) -> None:  # fmt: skip
    """Until the last round, no replica may outgrow `ceiling`, as it would be hard to split again."""
    scale, total, overflow = 2 * _CELLS / limit, 0.0, 0.0
    length = max(tries // _ROUNDS, 1)
    temperature, cooling = _HOT, (_COLD / _HOT) ** (1 / length)
    for tried in range(tries):
        if total + overflow == 0:
            for expert in range(len(counts)):
                best[expert] = counts[expert]
            scale *= 1 + 0.25 / _CELLS
            total, overflow = _tally(shortfall, loads, counts, scale)
            continue
        temperature = temperature * cooling if tried % length else _HOT
        spare, taker = below(dice, len(spares)), below(dice, len(counts))
        giver = spares[spare]
        if giver == taker or counts[taker] + 1 == loads.shape[1]:
            continue
        if loads[giver, counts[giver] - 1] > ceiling and tried < tries - length:
            continue
        change = _recount(shortfall, loads, counts, giver, taker, scale) - total
        if change <= 0 or change < -temperature * np.log(1 - uniform(dice)):
            counts[giver] -= 1
            counts[taker] += 1
            spares[spare] = taker
            total, overflow = _tally(shortfall, loads, counts, scale)
