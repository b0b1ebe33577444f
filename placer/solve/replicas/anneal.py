"""Simulated annealing of one layer's replicas, in stages."""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.compiled import int64, kernel, step
from ..dice import uniform
from ..search.changes import forget
from .ledger import Ledger, Views, keep, refresh, trial_change
from .moves import NO_SLOT, Board, Mix, allowed, make, propose, share_out, try_out, weights_moved

_BINS_PER_TRY = 4  # A move that divides an expert's tokens anew visits all its replicas, and counts as more tries.


class Stages(NamedTuple):
    temperature: Floats  # [stages]
    price: Floats  # [stages], of moving one expert's weights
    ceiling: Floats  # [stages], the load past which a replica may not grow
    sharpness: Floats  # [stages, views]
    placements: Ints  # [stages, slots], filled in at the end of each
    costs: Floats  # [stages], likewise


@step
def _sharpen(ledger: Ledger, views: Views, sharpness: Floats) -> float:
    for view in range(len(sharpness)):
        ledger.sharpness[view] = sharpness[view]
    return refresh(ledger, views)


@kernel
def anneal(
    board: Board, ledger: Ledger, views: Views, mix: Mix, stages: Stages, judge: Floats, tries: int, budget: int
) -> None:
    """Try `tries` moves in each stage, and never move more than `budget` experts' weights.

    `ledger` starts empty. The costs are under the sharpness `judge` [views], so that they can be compared.
    """
    num_experts, moved, none = len(board.counts), 0, int64(NO_SLOT)
    for slot in range(len(board.experts)):
        moved += not board.running[board.rank_of[slot], board.experts[slot]]
    for expert in range(num_experts):
        bystander = (expert + 1) % num_experts
        share_out(board, ledger, expert, bystander, int64(0), none, none)
        trial_change(ledger, views, expert, bystander)
        keep(ledger, views, expert, bystander)

    for stage in range(len(stages.costs)):
        _sharpen(ledger, views, stages.sharpness[stage])
        temperature, price = stages.temperature[stage], stages.price[stage]
        left = tries
        while left > 0:
            left -= 1
            slot, expert, other = propose(board, ledger, views, mix)
            if not allowed(board, ledger, slot, expert, other, stages.ceiling[stage]):
                continue
            leaving, more = int64(board.experts[slot]), weights_moved(board, slot, expert, other)
            if moved + more > budget:
                continue
            try_out(board, ledger, slot, expert, other)
            left -= max(ledger.changes.size[0] // _BINS_PER_TRY - 1, 0)
            change = (trial_change(ledger, views, leaving, expert) + price * more) / temperature
            if change < 0 or (change < 16 and uniform(board.dice) < np.exp(-change)):
                make(board, slot, expert, other)
                moved += more
                if keep(ledger, views, leaving, expert):
                    refresh(ledger, views)
            else:
                forget(ledger.changes)
        stages.costs[stage] = _sharpen(ledger, views, judge)
        for slot in range(len(board.experts)):
            stages.placements[stage, slot] = board.experts[slot]
