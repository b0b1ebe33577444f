"""Getting from the current placement to a better one with few moves. A move copies one expert to one rank."""

import heapq
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ...core.arrays import Bools, Floats, Ints
from ...cost.replicas.dispatch import EVEN, Fleet
from ..effort import Deadline
from .baselines import without_duplicates
from .layer import LayerSearch
from .problem import ReplicaProblem

# Moves must earn their disruption: rewriting a fifth of a layer's slots has to gain it 1 %.
_WORTH_OF_ALL_SLOTS = 0.05


@dataclass(frozen=True)
class Frontier:
    """A layer's choices. The first makes only the moves that cannot be avoided."""

    placements: list[Ints]
    moves: Ints  # [choices]
    costs: Floats  # [choices], relative to the first


def count_moves(ranks: Ints, current: Ints) -> int:
    return int(np.count_nonzero(_holds(ranks) & ~_holds(current)))


def frontier(problem: ReplicaProblem, layer: int, current: Ints, budget: int, deadline: Deadline) -> Frontier:
    fleet = problem.fleet
    regroup = problem.options.keep_groups and not problem.keeps_groups(current)
    if (found := LayerSearch.of(problem, layer, deadline, 1.0)) is None:
        span = fleet.ranks_per_server if problem.options.keep_groups else fleet.num_ranks
        idle = relabel(problem.idle_layout(layer), current, fleet) if regroup else current
        only = without_duplicates(idle, np.ones(problem.num_experts), span)
        return Frontier([only], np.array([count_moves(only, current)]), np.ones(1))

    search = found.search.part(0.7)
    # Where servers matter, they are matched whole, so that the new placement keeps what it was chosen for.
    by_server = search.confined or problem.prices or fleet.rule != EVEN
    fresh = next(iter(replace(found, search=found.search.part(0.3)).solve(problem.baselines(layer)["eplb"]).values()))
    fresh = relabel(fresh, current, fleet if by_server else fleet._replace(ranks_per_server=fleet.num_ranks))
    start = search.price(fresh if regroup else search.mend(current))
    least_price = _WORTH_OF_ALL_SLOTS / fleet.num_slots * start.cost
    choices = [start, *search.depart(start.ranks, current, budget, least_price), search.price(fresh)]
    moves = np.array([count_moves(each.ranks, current) for each in choices])
    costs = np.array([each.cost for each in choices])
    first = int(np.lexsort((costs, moves))[0])
    order = [first, *np.flatnonzero(costs < costs[first]).tolist()]
    return Frontier([choices[index].ranks for index in order], moves[order], costs[order] / costs[first])


def spend(frontiers: Mapping[int, Frontier], budget: int) -> dict[int, int]:
    """A choice for each layer: over and over, the one that gains most for each move, while `budget` lasts."""
    chosen = dict.fromkeys(frontiers, 0)
    left = budget - sum(int(each.moves[0]) for each in frontiers.values())
    offers: list[tuple[float, int, int]] = []

    def offer(layer: int) -> None:
        each, now = frontiers[layer], chosen[layer]
        more = each.moves - each.moves[now]
        rate = np.where(more <= left, (each.costs[now] - each.costs) / np.maximum(more, 0.5), 0)
        if rate.max() >= _WORTH_OF_ALL_SLOTS / each.placements[0].size:
            heapq.heappush(offers, (-float(rate.max()), layer, int(rate.argmax())))

    for layer in frontiers:
        offer(layer)
    while offers:
        _, layer, choice = heapq.heappop(offers)
        if (more := int(frontiers[layer].moves[choice] - frontiers[layer].moves[chosen[layer]])) <= left:
            chosen[layer], left = choice, left - more
        offer(layer)
    return chosen


def relabel(ranks: Ints, current: Ints, fleet: Fleet) -> Ints:
    """Reorder servers, and the ranks within each, so that most experts stay where they are."""
    shape = (fleet.num_servers, fleet.ranks_per_server, -1)
    new, old = _holds(ranks).reshape(shape), _holds(current).reshape(shape)
    servers = _match(new.max(axis=1), old.max(axis=1))
    by_server = ranks.reshape(shape)
    return np.concatenate([by_server[mine][_match(new[mine], old[index])] for index, mine in enumerate(servers)])


def keep_slots(ranks: Ints, current: Ints) -> Ints:
    """Reorder each rank's slots, so that an expert that stays on its rank also stays in its slot."""
    stays = np.take_along_axis(_holds(ranks), current, axis=1)
    # Of an expert's copies on one rank, only the first stays.
    order = current.argsort(axis=1, kind="stable")
    repeats = np.diff(np.take_along_axis(current, order, axis=1), axis=1, prepend=-1) == 0
    np.put_along_axis(stays, order, np.take_along_axis(stays, order, axis=1) & ~repeats, axis=1)
    result = current.astype(np.int32)
    result[~stays] = ranks[~np.take_along_axis(_holds(current), ranks, axis=1)]
    return result


def _holds(ranks: Ints) -> Bools:
    """[ranks, experts]"""
    holds = np.zeros((len(ranks), int(ranks.max()) + 1), bool)
    np.put_along_axis(holds, ranks, True, axis=1)
    return holds


def _match(new: Bools, old: Bools) -> Ints:
    """For each row of `old`, the row of `new` that takes its place."""
    from scipy.optimize import linear_sum_assignment  # Slow to import, and needed only here.

    return np.asarray(linear_sum_assignment(old.astype(np.float32) @ new.T.astype(np.float32), maximize=True)[1])
