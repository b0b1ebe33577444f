"""Numbering nodes for a runtime that makes each expert's lowest-numbered holder its leader."""

import numpy as np

from ..core.arrays import Bools, Ints
from ..core.shards import Shards
from ..cost.batches import Batches
from ..cost.prices import Prices
from ..cost.traffic import estimate_us

_TRIALS = 250
_TOKEN_NODES = 1 << 18  # Tokens times nodes in one trial.


def number_nodes(shards: Shards, batches: Batches, prices: Prices, rng: np.random.Generator) -> Ints:
    """The physical node for each number, [nodes]. It keeps the shards' leaders wherever some order does.

    Otherwise it is searched for the least traffic time on `batches`, by moving a holder ahead of its leader.
    """
    holds = shards.columns(prices.num_nodes) > 0
    order = keeping_leaders(shards, prices.num_nodes)
    leaders = _first_holders(holds, order)
    if np.array_equal(leaders, shards.leaders):
        return order

    batches = batches.first(max(_TOKEN_NODES // prices.num_nodes // batches.homes.shape[1], 4))
    num_trials = int(_TRIALS * min(_TOKEN_NODES / (prices.num_nodes * batches.homes.size), 1)) + 1

    def traffic_us(leaders: Ints) -> float:
        return float(estimate_us(holds, leaders, batches, prices) @ batches.weights)

    best_us = traffic_us(leaders)
    tried = {leaders.tobytes()}
    for expert, node in rng.choice(np.argwhere(holds), 4 * num_trials):
        if node == leaders[expert] or len(tried) > num_trials:
            continue
        others = order[order != node]
        rival = np.insert(others, np.argmax(others == leaders[expert]), node)
        rival_leaders = _first_holders(holds, rival)
        if (key := rival_leaders.tobytes()) not in tried:
            tried.add(key)
            if (rival_us := traffic_us(rival_leaders)) < best_us:
                order, leaders, best_us = rival, rival_leaders, rival_us
    return order


def led_by_lowest(shards: Shards, order: Ints) -> Shards:
    """The same shards, with each expert led by its holder that comes first in `order` [nodes]."""
    index = np.lexsort((np.argsort(order)[shards.node], shards.expert))
    return Shards(shards.expert[index], shards.node[index], shards.start[index], shards.stop[index])


def _first_holders(holds: Bools, order: Ints) -> Ints:
    """Of each expert in `holds` [experts, nodes], [experts]."""
    return np.asarray(order[holds[:, order].argmax(axis=1)])


def keeping_leaders(shards: Shards, num_nodes: int) -> Ints:
    """An order, [nodes], that keeps every leader if any order does.

    The next node leads all the open experts that it holds, so take the one that robs the fewest of theirs.
    """
    holds, leaders = shards.columns(num_nodes) > 0, shards.leaders
    order, still_open = [], np.ones(len(leaders), bool)
    while still_open.any():
        candidates, led = np.unique(leaders[still_open], return_counts=True)
        robbed = holds[np.ix_(still_open, candidates)].sum(axis=0) - led
        order.append(candidates[np.argmin(robbed / led)])
        still_open &= ~holds[:, order[-1]]
    return np.concatenate([order, np.setdiff1d(np.arange(num_nodes), order)])
