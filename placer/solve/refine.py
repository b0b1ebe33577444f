"""Refinement: local search on the true objective, from regions down to single nodes."""

from collections.abc import Sequence
from dataclasses import replace

from .assignment import Assignment
from .effort import Deadline
from .problem import Layer
from .search.searcher import BORDER_MOVES, LEADER_MOVES, Schedule

# One move changes about one expert's part of the time, so temperatures are in those units.
_MOLTEN, _HOT, _WARM, _COLD = 0.8, 1.7e-2, 2.4e-3, 3e-4
_TINY_PAIRS, _TINY_RESTARTS = 64, 10
_FEW_EXPERTS = 64
_LEADER_MOVES_PER_EXPERT = 150


def _schedule(layer: Layer, moves: float, first_heat: float, last_heat: float) -> Schedule:
    experts = max(layer.prices.num_experts, 8)
    return Schedule(int(moves), first_heat / experts, last_heat / experts)


def choose_leaders(layer: Layer, start: Assignment, share_of_moves: float = 1) -> Assignment:
    """The same shares with the best leaders that can be found."""
    if layer.prices.meeting == "home":
        return start
    moves = share_of_moves * _LEADER_MOVES_PER_EXPERT * min(len(start.leaders), 64)
    schedule = replace(_schedule(layer, moves, _HOT, _COLD), odds=LEADER_MOVES)
    merged = start.merged()
    return replace(start, leaders=layer.searcher.improve(merged, schedule).leaders)


def trial_run(layer: Layer, start: Assignment, moves: int, deadline: Deadline) -> Assignment:
    """A short search on the start's regions. `moves` is the allowance for a whole layer."""
    share = 0.06 if len(start.regions) > 1 else 0.03
    return layer.searcher.improve(start, _schedule(layer, share * moves, _HOT, 3 * _COLD), deadline)


def refine(
    layer: Layer, starts: Sequence[Assignment], baselines: Sequence[Assignment], moves: int, deadline: Deadline
) -> Assignment:
    """Race the starts, then improve the best of them and the baselines in steps, kept if they help on other batches."""
    raced = [trial_run(layer, start, moves, deadline.share(0.1)) for start in starts]
    best, best_us = layer.fastest([*raced, *(each.merged() for each in baselines)])

    def consider(rival: Assignment) -> None:
        nonlocal best, best_us
        if (rival_us := layer.time_us(rival)) < best_us:
            best, best_us = rival, rival_us

    def attempt(start: Assignment, schedule: Schedule, time_share: float) -> Assignment:
        if (result := layer.searcher.improve(start, schedule, deadline.share(time_share))) is not start:
            consider(result)
        return result

    many_experts = layer.prices.num_experts > min(layer.prices.num_nodes, _FEW_EXPERTS)
    if many_experts:
        # They can fit the noise of a few batches, so the search ends on more.
        warm = attempt(best, _schedule(layer, 0.3 * moves, _HOT, _WARM), 0.3)
        attempt(warm, replace(_schedule(layer, 0.05 * moves, _WARM, _COLD), pages=4, scenarios=1024), 0.4)
    else:
        attempt(best, _schedule(layer, 0.28 * moves, _HOT, _COLD), 0.4)
    # With few experts and nodes every move is a large step, and a whole search takes a millisecond.
    for _ in range(_TINY_RESTARTS if layer.prices.num_experts * layer.prices.num_nodes <= _TINY_PAIRS else 0):
        attempt(layer.on_nodes(best), _schedule(layer, 0.05 * moves, _MOLTEN, _WARM), 0.05)
    # Moving a border is dear, and many experts balance the regions without it.
    if not many_experts and 1 < len(best.regions) < layer.prices.num_nodes:
        borders = replace(_schedule(layer, 0.16 * moves, _HOT / 3, _WARM), odds=BORDER_MOVES)
        redrawn = attempt(layer.on_nodes(best), borders, 0.4)
        attempt(redrawn.merged(), _schedule(layer, 0.08 * moves, _WARM / 2, _COLD), 0.4)
    polish = replace(_schedule(layer, 0.15 * moves, _WARM / 4, _COLD / 3), compute_sharpness=360)
    attempt(layer.on_nodes(best), polish, 1.0)
    # The simulator, which judges there, can tell placements apart that load the busiest link alike.
    previous = None
    while layer.prices.is_tiny and best is not previous and not deadline.passed:
        previous = best
        for neighbour in layer.on_nodes(best).neighbours():
            consider(neighbour)
    return best
