"""Our gating rule: swap an expert wherever the busiest node and link gain more than the token loses.

docs/gating-rule.md states the rule in full.
"""

from typing import NamedTuple

import numpy as np

from ..core.arrays import Bools, Floats, Ints
from ..core.compiled import int64, kernel, step
from ..core.policies import Gating
from ..core.shards import Shards
from ..cost.batches import Batches
from ..cost.prices import Prices
from ..cost.traffic import meeting_nodes
from .gating_load import (
    Load,
    among,
    clear,
    know_senders,
    powers,
    root,
    send,
    set_others,
    start_batch,
    work,
    work_change,
)

# Weak rounds come first, so that the cheap swaps of late tokens make dear ones of early tokens needless.
_STRENGTHS = (0.25, 0.5, 1.0)
_SUBSTITUTES = 8
_MARGIN = 1e-9  # Keeps rounding errors from breaking a tie.


class _Substitutes(NamedTuple):
    """Each token's, best first. Both are [batch, _SUBSTITUTES]. A score of 0 stands for none."""

    expert: Ints
    score: Floats


class _Rule(NamedTuple):
    """In one round. The penalties are for a whole batch, and `scale` is one over its time before gating."""

    compute: float
    traffic: float
    protect: int
    scale: float


def choose(batches: Batches, scores: Floats, free: Bools, shards: Shards, prices: Prices, gating: Gating) -> Ints:
    """The experts that run, [batches, batch, top_k]. Only the tokens that are `free` [batches, batch] may change.

    `scores` is [batches, batch, experts]. An expert whose score is 0 is never a substitute.
    """
    experts, size = batches.experts.copy(), batches.experts.shape[1]
    _gate(
        batches.experts, scores, free, meeting_nodes(shards.leaders, batches, prices), Load.empty(shards, prices, size),
        _Substitutes(np.zeros((size, _SUBSTITUTES), np.int64), np.zeros((size, _SUBSTITUTES))),
        float(gating.compute), float(gating.traffic), gating.protect, experts,
    )  # fmt: skip
    return experts


@step
def _find_substitutes(scores: Floats, original: Ints, experts: Ints, best: Floats) -> None:
    clear(best)
    last = len(best) - 1
    for expert in range(len(scores)):
        if scores[expert] > best[last] and not among(original, int64(expert)):
            place = last
            while place > 0 and scores[expert] > best[place - 1]:
                experts[place], best[place] = experts[place - 1], best[place - 1]
                place -= 1
            experts[place], best[place] = expert, scores[expert]


@step
def _revise(
    original: Ints, scores: Floats, substitutes: Ints, their_scores: Floats, goal: int, load: Load, rule: _Rule,
    nodes: float, links: float, experts: Ints,
) -> tuple[float, float]:  # fmt: skip
    """Let each of one token's slots take its cheapest expert, from the last slot to the first unprotected one.

    `nodes` and `links` are the sums of the load's powers, and the new ones are returned.
    """
    compute, traffic, protect, scale = rule
    top_k, mass, add, remove, row = len(experts), 0.0, int64(1), int64(-1), goal % len(load.senders)
    for slot in range(top_k):
        mass += scores[original[slot]]
        know_senders(load, row, int64(experts[slot]), goal)
    penalty = compute * root(nodes) + traffic * root(links)
    for slot in range(top_k - 1, protect - 1, -1):
        held, own = int64(experts[slot]), scores[original[slot]]
        per_score = top_k * own / (mass * mass)
        best, lowest, least_loss = held, penalty - _MARGIN, per_score * (2 * own - min(their_scores[0], own))
        if held != original[slot]:
            lowest, least_loss = lowest + per_score * (2 * own - min(scores[held], own)), 0.0
        set_others(load, row, experts, int64(slot))
        nodes_without = nodes + work_change(load, held, remove, scale)
        links_without = links + send(load, row, held, goal, -1.0, scale)
        traffic_without = traffic * root(links_without)
        without = compute * root(nodes_without) + traffic_without
        if least_loss + without < lowest:
            work(load, held, remove)
            for rank in range(-1, len(substitutes)):
                expert = int64(original[slot] if rank < 0 else substitutes[rank])
                loss = 0.0 if rank < 0 else per_score * (2 * own - min(their_scores[rank], own))
                if loss + without >= lowest or (rank >= 0 and their_scores[rank] == 0):
                    break
                if not among(experts, expert):
                    cost = loss + compute * root(nodes_without + work_change(load, expert, add, scale))
                    if cost + traffic_without < lowest:
                        know_senders(load, row, expert, goal)
                        cost += traffic * root(links_without + send(load, row, expert, goal, 1.0, scale))
                        send(load, row, expert, goal, -1.0, scale)
                        if cost < lowest:
                            best, lowest = expert, cost - _MARGIN
            work(load, best, add)
        send(load, row, best, goal, 1.0, scale)
        if best != held:
            # Summed afresh, as differences of high powers lose digits quickly.
            experts[slot], nodes, links = best, powers(load.node_us, scale), powers(load.link_us, scale)
            penalty = compute * root(nodes) + traffic * root(links)
    return nodes, links


@kernel
def _gate(
    original: Ints, scores: Floats, free: Bools, meeting: Ints, load: Load, substitutes: _Substitutes,
    compute: float, traffic: float, protect: int, experts: Ints,
) -> None:  # fmt: skip
    num_batches, size, _ = original.shape
    for batch in range(num_batches):
        scale = 1 / start_batch(load, original[batch], meeting[batch])
        nodes, links = powers(load.node_us, scale), powers(load.link_us, scale)
        for turn in range(size):
            _find_substitutes(
                scores[batch, turn], original[batch, turn], substitutes.expert[turn], substitutes.score[turn]
            )
        for strength in _STRENGTHS:
            rule = _Rule(strength * size * compute, strength * size * traffic, protect, scale)
            for turn in range(size):
                if free[batch, turn]:
                    nodes, links = _revise(
                        original[batch, turn], scores[batch, turn], substitutes.expert[turn], substitutes.score[turn],
                        int64(meeting[batch, turn]), load, rule, nodes, links, experts[batch, turn],
                    )  # fmt: skip
