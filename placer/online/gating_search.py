"""Our gating rule: swap an expert wherever the busiest node and link gain more than the token loses.

docs/gating.md states the rule in full.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from ..core.arrays import Bools, Floats, Ints
from ..core.compiled import int64, kernel, step
from ..core.policies import Gating
from ..core.shards import Shards
from ..cost.batches import Batches
from ..cost.prices import Prices
from ..cost.traffic import meeting_nodes

# Weak rounds come first, so that the cheap swaps of late tokens make dear ones of early tokens needless.
_STRENGTHS = (0.25, 0.5, 1.0)
_SUBSTITUTES = 8
_MARGIN = 1e-9  # Keeps rounding errors from breaking a tie.


class _Machine(NamedTuple):
    first_shard: Ints  # [experts + 1]
    node: Ints  # [shards]
    share: Floats  # [shards], of the expert's width
    expert_us: Floats  # [batch + 1], a whole expert's time for that many tokens
    next_link: Ints  # [destination nodes, vertices]
    head: Ints  # [links]
    message_us: Floats  # [links], out and back
    merge: bool


class _Load(NamedTuple):
    """What one batch puts on the machine."""

    tokens: Ints  # [experts]
    node_us: Floats  # [nodes]
    link_us: Floats  # [links]
    results: Ints  # [vertices], the current token's partial results that start at a vertex or join there


class _Token(NamedTuple):
    """The current token's substitutes, best first, and their scores. Both are [_SUBSTITUTES]."""

    substitute: Ints
    score: Floats


def choose(batches: Batches, scores: Floats, free: Bools, shards: Shards, prices: Prices, gating: Gating) -> Ints:
    """The experts that run, [batches, batch, top_k]. Only the tokens that are `free` [batches, batch] may change.

    `scores` is [batches, batch, experts]. An expert whose score is 0 is never a substitute.
    """
    network, experts = prices.network, batches.experts.copy()
    machine = _Machine(
        np.searchsorted(shards.expert, np.arange(prices.num_experts + 1)), shards.node.astype(np.int32),
        (shards.stop - shards.start) / prices.width, prices.expert_us(np.arange(experts.shape[1] + 1)),
        network.next_link, network.head, network.slowdown * prices.round_trip_us, prices.reduction == "tree",
    )  # fmt: skip
    load = _Load(
        np.zeros(prices.num_experts, np.int64), np.zeros(prices.num_nodes), np.zeros(network.num_links),
        np.zeros(network.next_link.shape[1], np.int32),
    )  # fmt: skip
    _gate(
        batches.experts, scores, free, meeting_nodes(shards.leaders, batches, prices), machine, load,
        _Token(np.zeros(_SUBSTITUTES, np.int64), np.zeros(_SUBSTITUTES)),
        float(gating.compute), float(gating.traffic), gating.protect, experts,
    )  # fmt: skip
    return experts


@step
def _power(value: float) -> float:
    """The 32nd. A plain maximum is flat while two nodes tie, whereas a high norm still has a slope."""
    for _ in range(5):
        value *= value
    return value


@step
def _root(value: float) -> float:
    value = max(value, 0.0)
    for _ in range(5):
        value = sqrt(value)
    return value


@step
def _powers(times_us: Floats, scale: float) -> float:
    total = 0.0
    for index in range(len(times_us)):
        total += _power(times_us[index] * scale)
    return total


@step
def _peak(times_us: Floats) -> float:
    peak = 0.0
    for index in range(len(times_us)):
        peak = max(peak, times_us[index])
    return peak


@step
def _clear(values: Floats | Ints) -> None:
    for index in range(len(values)):
        values[index] = 0


@step
def _work(machine: _Machine, load: _Load, expert: int, sign: int, scale: float) -> float:
    """Give an expert a token, or with a `sign` of -1 take one. Returns the change in the nodes' powers."""
    count, change = load.tokens[expert], 0.0
    load.tokens[expert] = count + sign
    added_us = machine.expert_us[count + sign] - machine.expert_us[count]
    if added_us != 0:
        for shard in range(machine.first_shard[expert], machine.first_shard[expert + 1]):
            node = machine.node[shard]
            change -= _power(load.node_us[node] * scale)
            load.node_us[node] += added_us * machine.share[shard]
            change += _power(load.node_us[node] * scale)
    return change


@step
def _send(machine: _Machine, load: _Load, expert: int, goal: int, sign: int, messages: float, scale: float) -> float:
    """Add an expert to the current token's senders, or remove it. Returns the change in the links' powers.

    Each link that the token starts or stops using gains that many `messages`: `sign`, or 0 if it has them already.
    """
    change, alone = 0.0, sign > 0
    for shard in range(machine.first_shard[expert], machine.first_shard[expert + 1]):
        start = here = int64(machine.node[shard])
        while here != goal:
            if machine.merge or here == start:
                load.results[here] += sign
                if load.results[here] != alone:
                    break
            link = machine.next_link[goal, here]
            change -= _power(load.link_us[link] * scale)
            load.link_us[link] += messages * machine.message_us[link]
            change += _power(load.link_us[link] * scale)
            here = int64(machine.head[link])
    return change


@step
def _among(experts: Ints, expert: int) -> bool:
    found = False
    for slot in range(len(experts)):
        found |= experts[slot] == expert
    return found


@step
def _find_substitutes(scores: Floats, original: Ints, token: _Token) -> None:
    _clear(token.score)
    last = len(token.score) - 1
    for expert in range(len(scores)):
        if scores[expert] > token.score[last] and not _among(original, int64(expert)):
            place = last
            while place > 0 and scores[expert] > token.score[place - 1]:
                token.substitute[place], token.score[place] = token.substitute[place - 1], token.score[place - 1]
                place -= 1
            token.substitute[place], token.score[place] = expert, scores[expert]


@step
def _revise(
    original: Ints, scores: Floats, goal: int, machine: _Machine, load: _Load, token: _Token,
    compute: float, traffic: float, protect: int, scale: float, experts: Ints,
) -> None:  # fmt: skip
    """Let each of one token's slots take its cheapest expert, from the last slot to the first unprotected one."""
    top_k, mass, add, remove = len(experts), 0.0, int64(1), int64(-1)
    _find_substitutes(scores, original, token)
    _clear(load.results)
    for slot in range(top_k):
        mass += scores[original[slot]]
        _send(machine, load, int64(experts[slot]), goal, add, 0.0, scale)
    # Summed afresh for each token, as differences of high powers lose digits quickly.
    nodes, links = _powers(load.node_us, scale), _powers(load.link_us, scale)
    for slot in range(top_k - 1, protect - 1, -1):
        best, own = int64(experts[slot]), scores[original[slot]]
        per_score = top_k * own / (mass * mass)
        lowest = compute * _root(nodes) + traffic * _root(links) - _MARGIN
        if best != original[slot]:
            lowest += per_score * (2 * own - min(scores[best], own))
        nodes += _work(machine, load, best, remove, scale)
        links += _send(machine, load, best, goal, remove, -1.0, scale)
        without = compute * _root(nodes) + traffic * _root(links)
        for rank in range(-1, len(token.score)):
            expert = int64(original[slot] if rank < 0 else token.substitute[rank])
            loss = 0.0 if rank < 0 else per_score * (2 * own - min(token.score[rank], own))
            if loss + without >= lowest or (rank >= 0 and token.score[rank] == 0):
                break
            if not _among(experts, expert):
                cost = loss + compute * _root(nodes + _work(machine, load, expert, add, scale))
                _work(machine, load, expert, remove, scale)
                if cost + traffic * _root(links) < lowest:
                    cost += traffic * _root(links + _send(machine, load, expert, goal, add, 1.0, scale))
                    _send(machine, load, expert, goal, remove, -1.0, scale)
                    if cost < lowest:
                        best, lowest = expert, cost - _MARGIN
        experts[slot] = best
        nodes += _work(machine, load, best, add, scale)
        links += _send(machine, load, best, goal, add, 1.0, scale)


@kernel
def _gate(
    original: Ints, scores: Floats, free: Bools, meeting: Ints, machine: _Machine, load: _Load, token: _Token,
    compute: float, traffic: float, protect: int, experts: Ints,
) -> None:  # fmt: skip
    num_batches, size, top_k = original.shape
    for batch in range(num_batches):
        _clear(load.tokens)
        _clear(load.node_us)
        _clear(load.link_us)
        for turn in range(size):
            _clear(load.results)
            for slot in range(top_k):
                expert = int64(original[batch, turn, slot])
                _work(machine, load, expert, int64(1), 0.0)
                _send(machine, load, expert, int64(meeting[batch, turn]), int64(1), 1.0, 0.0)
        scale = 1 / (_peak(load.node_us) + _peak(load.link_us))
        for strength in _STRENGTHS:
            for turn in range(size):
                if free[batch, turn]:
                    _revise(
                        original[batch, turn], scores[batch, turn], int64(meeting[batch, turn]), machine, load, token,
                        strength * size * compute, strength * size * traffic, protect, scale, experts[batch, turn],
                    )  # fmt: skip
