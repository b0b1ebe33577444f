"""Node Balance: a linear program gives each region fractional shares of experts.

It minimises the expected slowest region, with one maximum for each of a few scenarios, plus a price
for the messages that each pair of an expert and a region causes. A pair's messages do not depend on
its share, so each round divides the price by the previous share, which drives small shares to zero.
"""

import numpy as np

from ..core.arrays import Bools, Floats, Ints
from ..cost.batches import one_hot
from .assignment import whole_tiles
from .memory import relieve
from .packing import pack
from .problem import Layer

_ROUNDS = 2
_NEW_CANDIDATES = 2  # Regions that an expert may enter in a round, beside its neighbours in line.
_MOST_LOAD_ROWS = 96
_MOST_SCENARIOS = 16
_PRICED_TOKENS = 4096
_SMALL_SHARE = 0.25
_SPOILT_BY_ROUNDING = 1.25
_TOO_FEW_TO_CLUSTER = 16


class NodeBalance:
    """One layer's program, which can be solved for any regions. Neighbours in the list share traffic."""

    def __init__(self, layer: Layer) -> None:
        self._layer, prices = layer, layer.prices
        num_batches, batch, top_k = layer.batches.experts.shape
        tokens = layer.batches.experts[:, : -(-_PRICED_TOKENS // num_batches)].reshape(-1, top_k)
        self._chose = one_hot(tokens, prices.num_experts)
        self._line = _line_up(self._chose)
        # Under even traffic, a message crosses the busiest link about once in twice the bisection's width.
        bisection = prices.num_nodes if prices.network.has_switches else 4 * min(prices.network.shape)
        self._message_us = prices.round_trip_us / bisection * batch / len(tokens)

    def solve(self, sizes: Ints, budget: Ints, traffic_price: float) -> Ints:
        """Tiles [experts, regions] for regions of `sizes` nodes and `budget` tiles.

        `traffic_price` scales the price of messages, and so sets how widely experts are split.
        """
        from .share_program import solve_program  # Like scipy below, it would slow every command's start.

        layer, num_tiles = self._layer, self._layer.prices.num_tiles
        scenarios_us = _scenarios(layer.expert_us, min(max(_MOST_LOAD_ROWS // len(sizes), 2), _MOST_SCENARIOS))
        shares = self.first_guess(sizes, budget)
        # Filling by memory instead of by time is always feasible, so those pairs stay candidates.
        feasible = self._fill_in_line(np.ones(len(shares)), budget) > 0
        for _ in range(_ROUNDS if len(sizes) > 1 else 0):
            held = shares > 0
            price_us = traffic_price * self._message_us * sizes * self._lone_tokens(held)
            candidates = held | np.roll(held, 1, axis=1) | np.roll(held, -1, axis=1)
            np.put_along_axis(
                candidates, np.argsort(price_us, axis=1, kind="stable")[:, :_NEW_CANDIDATES], True, axis=1
            )
            candidates |= feasible & (budget < len(shares) * num_tiles).any()
            shares = solve_program(
                scenarios_us, price_us / (shares + _SMALL_SHARE), candidates, sizes, budget / num_tiles
            )
        # A share below one tile a node could not cover its region.
        too_small = (shares * num_tiles < sizes) & (shares < shares.max(axis=1, keepdims=True))
        tiles = whole_tiles(np.where(too_small, 0, shares), num_tiles)

        def slowest_us(fractions: Floats) -> float:
            return float((scenarios_us @ fractions / sizes).max(axis=1).mean())

        # With few tiles to an expert, that can undo the balance, and packing whole experts does better.
        if slowest_us(tiles / num_tiles) > _SPOILT_BY_ROUNDING * slowest_us(shares):
            packed = pack(layer.mean_us, sizes, budget, num_tiles)
            tiles = min(tiles, packed, key=lambda each: slowest_us(each / num_tiles))
        relieve(tiles, budget)
        return tiles

    def first_guess(self, sizes: Ints, budget: Ints) -> Floats:
        """Shares [experts, regions] that split few experts. The rounds then split those that it pays to."""
        mean_us, num_tiles = self._layer.mean_us, self._layer.prices.num_tiles
        if len(mean_us) <= _TOO_FEW_TO_CLUSTER:
            return pack(mean_us, sizes, budget, num_tiles) / num_tiles
        shares = self._fill_in_line(mean_us, sizes)
        shares[shares < 0.5 * shares.max(axis=1, keepdims=True)] = 0
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))

    def _fill_in_line(self, amounts: Floats, capacities: Ints) -> Floats:
        """Shares [experts, regions] from pouring the experts' `amounts`, in line, into one region after another."""
        poured = np.append(0, np.cumsum(amounts[self._line])) / amounts.sum()
        brims = np.append(0, np.cumsum(capacities)) / capacities.sum()
        overlap = np.minimum(poured[1:, None], brims[1:]) - np.maximum(poured[:-1, None], brims[:-1])
        overlap[overlap < 1e-12] = 0
        return np.asarray((overlap / overlap.sum(axis=1, keepdims=True))[np.argsort(self._line)])

    def _lone_tokens(self, held: Bools) -> Floats:
        """The tokens that would visit a region for that one expert alone, [experts, regions]."""
        visits = self._chose @ held.astype(np.float32)
        return np.asarray(np.where(held, self._chose.T @ (visits == 1), self._chose.T @ (visits == 0)))


def _line_up(chose: Floats) -> Ints:
    """The experts in an order in which those that tokens choose together are close."""
    from scipy.cluster.hierarchy import leaves_list, linkage

    if chose.shape[1] < 3:
        return np.arange(chose.shape[1])
    together = chose.T @ chose
    norms = np.sqrt(np.diag(together) + 1)
    distance = 1 - (together / norms / norms[:, None])[np.triu_indices(len(norms), 1)]
    return np.asarray(leaves_list(linkage(distance, "average")))


def _scenarios(expert_us: Floats, count: int) -> Floats:
    """`count` scenarios [scenarios, experts]: the mean, moved both ways along the main axes of variation."""
    mean = expert_us.mean(axis=0)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(expert_us.T)))
    main = (axes * np.sqrt(np.maximum(variances, 0))).T[::-1][: count // 2]
    # One axis moves at a time where a real batch moves along all, so each goes further than one deviation.
    reach = np.sqrt(len(main))
    return np.vstack([mean + reach * main, mean - reach * main]).clip(0)
