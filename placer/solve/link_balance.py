"""Link Balance: Bayesian optimisation of the layout, once for the model, on representative layers."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..core.parallel import Workers
from ..cost.prices import Prices
from .effort import Allowance, Deadline
from .gaussian_process import Proposer
from .layouts import Layout, Starts
from .problem import Problem
from .refine import trial_run
from .regions import Regions, grid_cuts

_TRAFFIC_PRICES = (1.0, 3.0, 10.0, 30.0)
_FIRST_LAYOUTS = 6


def link_balance(problem: Problem, allowance: Allowance, workers: Workers, deadline: Deadline) -> list[Layout]:
    """The most promising layouts, best first, no two with the same regions."""
    shape, moves = problem.prices.network.shape, allowance.moves(problem.prices)
    layers = [Starts(problem.layer(layer, purpose=1)) for layer in problem.representatives(allowance.representatives)]
    layouts = _all_layouts(problem.prices)
    proposer = Proposer(np.array([_coordinates(layout, shape) for layout in layouts]))
    first = _ladder(layouts)
    times_us: dict[int, float] = {}
    num_tries = min(allowance.layouts_tried, len(layouts))
    while len(times_us) < num_tries and not (times_us and deadline.passed):
        workers.report("Link Balance", len(times_us), num_tries)
        index = first.pop(0) if first else proposer.propose(times_us)
        times_us[index] = sum(workers.map(partial(_score, layouts[index], moves, deadline), layers))
    workers.report("Link Balance", num_tries, num_tries)

    best: dict[Any, Layout] = {}
    for index in sorted(times_us, key=times_us.__getitem__):
        best.setdefault((layouts[index].cuts, layouts[index].embedding), layouts[index])
    return list(best.values())[: allowance.layouts_raced]


def _score(layout: Layout, moves: int, deadline: Deadline, starts: Starts) -> float:
    # Layouts differ most in what refinement can make of them, so each gets a little before it is judged.
    layer = starts.layer
    result = trial_run(layer, starts.laid_out(layout), moves, deadline)
    return layer.check.calibrated_us(layer.cut(layer.on_nodes(result)))


def _all_layouts(prices: Prices) -> list[Layout]:
    """Every distinct layout whose regions an expert has enough tiles to cover."""
    shape, layouts, seen = prices.network.shape, [], set()
    for cuts in ((rows, columns) for rows in grid_cuts(shape[0]) for columns in grid_cuts(shape[1])):
        for embedding in ("blocks", "mirrored"):
            regions = Regions.grid(shape, cuts, embedding)
            if regions.key not in seen and regions.sizes.max() <= prices.num_tiles:
                seen.add(regions.key)
                prices_to_try = _TRAFFIC_PRICES if len(regions) > 1 else _TRAFFIC_PRICES[2:3]
                layouts += [Layout(cuts, embedding, price) for price in prices_to_try]
    return layouts


def _coordinates(layout: Layout, shape: tuple[int, int]) -> list[float]:
    """A point such that layouts with similar times lie close: the region count matters most."""
    rows, columns = np.log(layout.cuts) / np.log(max(shape[0] * shape[1], 2))
    price = _TRAFFIC_PRICES.index(layout.traffic_price) / len(_TRAFFIC_PRICES)
    return [rows + columns, (rows - columns) / 3, (layout.embedding == "mirrored") / 8, price / 8]


def _ladder(layouts: Sequence[Layout]) -> list[int]:
    """Plain layouts to try first, from the fewest regions to the most."""
    plain = [i for i, each in enumerate(layouts) if each.embedding == "blocks" and each.traffic_price == 10]
    cuts = np.log([layouts[index].cuts for index in plain])
    wanted = np.linspace(cuts.sum(axis=1).min(), cuts.sum(axis=1).max(), _FIRST_LAYOUTS)
    misfit = np.abs(cuts.sum(axis=1) - wanted[:, None]) + 0.01 * np.abs(cuts[:, 1] - cuts[:, 0] - 0.5)
    return list(dict.fromkeys(plain[row] for row in misfit.argmin(axis=1)))
