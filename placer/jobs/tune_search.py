"""Bayesian optimisation of gating's two penalties, for the lowest time within a limit on the router mass lost."""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ..core.parallel import Workers
from ..core.policies import Gating
from ..online.gating_fidelity import Fidelity
from ..solve.gaussian_process import Proposer

# The weakest and the strongest (compute, traffic) penalties. The paper's span its published values.
_OUR_RANGE = ((0.003, 0.003), (30.0, 30.0))
_PAPER_RANGE = ((1e-3, 1e-5), (10.0, 0.1))
_LEVELS = 61
_LADDER = 7
_TRIES = 20
_SAME_TIME = 1.001
_ROW_SPACING = 1.6


class Point(Struct, frozen=True):
    """One setting's modelled time for an MoE layer, its speed-up over no gating with two standard errors, and price."""

    gating: Gating
    total_us: float
    speedup: float
    speedup_error: float
    fidelity: Fidelity

    @property
    def mass_lost(self) -> float:
        return 1 - self.fidelity.mass_kept


def search(measure: Callable[[Gating], Point], rule: Gating, min_mass: float, workers: Workers) -> list[Point]:
    """Try penalties for `rule`: first a ladder from weak to strong, then where they promise most within the limit."""
    weakest, strongest = np.array(_OUR_RANGE if rule.rule == "placer" else _PAPER_RANGE)
    grid = np.indices((_LEVELS, _LEVELS)).reshape(2, -1).T / (_LEVELS - 1)
    proposer, allowed = Proposer(grid), 1 - min_mass
    ladder = (np.linspace(0, _LEVELS - 1, _LADDER).astype(int) * (_LEVELS + 1)).tolist()
    points: list[Point] = []
    tried: dict[int, tuple[float, float]] = {}
    for done in range(_TRIES):
        workers.report("Tuning", done, _TRIES)
        index = ladder.pop(0) if ladder else proposer.propose_within(tried)
        compute, traffic = (float(f"{value:.2g}") for value in weakest * (strongest / weakest) ** grid[index])
        points.append(point := measure(replace(rule, compute=compute, traffic=traffic)))
        # The loss spans decades, so it is modelled by its logarithm, levelled off far below the limit.
        tried[index] = (point.total_us, float(np.log(0.9 * point.mass_lost / allowed + 0.1)))
    return points


def best_within(points: Sequence[Point], min_mass: float) -> Point | None:
    """The most faithful of the fastest points that keep the limit. None if no such point has a clear gain."""
    within = [each for each in points if each.fidelity.mass_kept >= min_mass and each.speedup - each.speedup_error > 1]
    lowest_us = min((each.total_us for each in within), default=0)
    fastest = [each for each in within if each.total_us <= lowest_us * _SAME_TIME]
    return min(fastest, key=lambda each: each.mass_lost, default=None)


def trade_off(points: Sequence[Point], chosen: Point | None) -> list[Point]:
    """A few points, `chosen` among them, of which each is clearly faster and less faithful than the one before."""
    rows, lost, speedup = [], 0.0, 1.0
    for point in sorted(points, key=lambda each: each.mass_lost):
        crowds_chosen = chosen and chosen.mass_lost / _ROW_SPACING < point.mass_lost <= chosen.mass_lost
        distinct = point.speedup > speedup * _SAME_TIME and point.mass_lost > lost * _ROW_SPACING
        if point is chosen or (distinct and not crowds_chosen):
            rows.append(point)
            lost, speedup = point.mass_lost, point.speedup
    return rows
