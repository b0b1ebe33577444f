"""What one batch puts on the nodes and links, kept up to date as gating changes a token's experts.

Loads are judged by their 32-norm: a plain maximum is flat while two nodes tie, whereas a high norm still has a slope.
The steps here work on the sums of 32nd powers, of times that are multiplied by a `scale` to bring them near 1.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from ..core.arrays import Floats, Ints
from ..core.compiled import int64, step
from ..core.shards import Shards
from ..cost.prices import Prices

_MOST_ROUTE_WORDS = 1 << 22


class Holders(NamedTuple):
    """Each expert's nodes, one expert after another."""

    first: Ints  # [experts + 1]
    node: Ints  # [holders]
    share: Floats  # [holders], of the expert's width

    @classmethod
    def of(cls, shards: Shards, prices: Prices) -> "Holders":
        columns = shards.columns(prices.num_nodes)
        expert, node = np.nonzero(columns)
        first = np.searchsorted(expert, np.arange(prices.num_experts + 1))
        return cls(first, node.copy(), columns[expert, node] / prices.width)


class Load(NamedTuple):
    """A set of vertices has a bit for each. A token's *senders* are the vertices at which one of its messages starts.

    Those are its experts' holders, and where results `merge`, every vertex on their way too: a message then crosses
    one link. So a change of expert touches only the senders that the token's other experts do not have.
    """

    holders: Holders
    expert_us: Floats  # [batch + 1], a whole expert's time for that many tokens
    next_link: Ints  # [destination nodes, vertices]
    head: Ints  # [links]
    message_us: Floats  # [links], out and back
    merge: bool
    senders: Ints  # [rows, experts, words], remembered for a meeting node in the row of its number modulo the rows
    senders_goal: Ints  # [rows, experts], that node, or -1
    others: Ints  # [words], the senders of the current token's other experts
    tokens: Ints  # [experts]
    node_us: Floats  # [nodes]
    link_us: Floats  # [links]

    @classmethod
    def empty(cls, shards: Shards, prices: Prices, batch: int) -> "Load":
        network, num_experts = prices.network, prices.num_experts
        words = -(-network.next_link.shape[1] // 64)
        rows = min(prices.num_nodes, _MOST_ROUTE_WORDS // (num_experts * words))
        return cls(
            Holders.of(shards, prices), prices.expert_us(np.arange(batch + 1)), network.next_link, network.head,
            network.slowdown * prices.round_trip_us, prices.reduction == "tree",
            np.empty((rows, num_experts, words), np.int64), np.full((rows, num_experts), -1, np.int32),
            np.empty(words, np.int64), np.empty(num_experts, np.int64), np.empty(prices.num_nodes),
            np.empty(network.num_links),
        )  # fmt: skip


@step
def _power(value: float) -> float:
    for _ in range(5):
        value *= value
    return value


@step
def root(value: float) -> float:
    value = max(value, 0.0)
    for _ in range(5):
        value = sqrt(value)
    return value


@step
def powers(times_us: Floats, scale: float) -> float:
    total = 0.0
    for index in range(len(times_us)):
        total += _power(times_us[index] * scale)
    return total


@step
def peak(times_us: Floats) -> float:
    peak = 0.0
    for index in range(len(times_us)):
        peak = max(peak, times_us[index])
    return peak


@step
def clear(values: Floats | Ints) -> None:
    for index in range(len(values)):
        values[index] = 0


@step
def among(experts: Ints, expert: int) -> bool:
    found = False
    for slot in range(len(experts)):
        found |= experts[slot] == expert
    return found


@step
def work_change(load: Load, expert: int, sign: int, scale: float) -> float:
    """What `work` would add to the nodes' powers."""
    count, holders, change = load.tokens[expert], load.holders, 0.0
    added_us = load.expert_us[count + sign] - load.expert_us[count]
    if added_us != 0:
        for index in range(holders.first[expert], holders.first[expert + 1]):
            node_us = load.node_us[holders.node[index]]
            change += _power((node_us + added_us * holders.share[index]) * scale) - _power(node_us * scale)
    return change


@step
def work(load: Load, expert: int, sign: int) -> None:
    """Give an expert a token, or with a `sign` of -1 take one."""
    count, holders = load.tokens[expert], load.holders
    load.tokens[expert] = count + sign
    added_us = load.expert_us[count + sign] - load.expert_us[count]
    if added_us != 0:
        for index in range(holders.first[expert], holders.first[expert + 1]):
            load.node_us[holders.node[index]] += added_us * holders.share[index]


@step
def know_senders(load: Load, row: int, expert: int, goal: int) -> None:
    """Make `load.senders[row, expert]` those for a token that meets at `goal`."""
    if load.senders_goal[row, expert] != goal:
        load.senders_goal[row, expert], senders = goal, load.senders[row, expert]
        clear(senders)
        for index in range(load.holders.first[expert], load.holders.first[expert + 1]):
            here = int64(load.holders.node[index])
            while here != goal and not senders[here >> 6] >> (here & 63) & 1:
                senders[here >> 6] |= 1 << (here & 63)
                here = int64(load.head[load.next_link[goal, here]]) if load.merge else goal


@step
def set_others(load: Load, row: int, experts: Ints, left_out: int) -> None:
    """Join the senders of `experts`, which must be known, but for the slot that is `left_out`."""
    for word in range(len(load.others)):
        bits = 0
        for slot in range(len(experts)):
            bits |= load.senders[row, experts[slot], word] & -int64(slot != left_out)
        load.others[word] = bits


@step
def send(load: Load, row: int, expert: int, goal: int, messages: float, scale: float) -> float:
    """Add `messages` for each sender that an expert adds to the others. Returns the change in the links' powers."""
    change = 0.0
    for word in range(len(load.others)):
        bits = load.senders[row, expert, word] & ~load.others[word]
        while bits:
            here = 64 * word + int64(trailing_zeros(bits))  # type: ignore[call-arg]
            bits &= bits - 1
            while here != goal:
                link = load.next_link[goal, here]
                change -= _power(load.link_us[link] * scale)
                load.link_us[link] += messages * load.message_us[link]
                change += _power(load.link_us[link] * scale)
                here = goal if load.merge else int64(load.head[link])
    return change


@step
def start_batch(load: Load, experts: Ints, meeting: Ints) -> float:
    """Load a batch's `experts` [batch, top_k]. Returns the busiest node's time plus the busiest link's."""
    clear(load.tokens)
    clear(load.node_us)
    clear(load.link_us)
    for token in range(len(experts)):
        goal = int64(meeting[token])
        row = goal % len(load.senders)
        clear(load.others)
        for slot in range(experts.shape[1]):
            expert = int64(experts[token, slot])
            work(load, expert, int64(1))
            know_senders(load, row, expert, goal)
            send(load, row, expert, goal, 1.0, 0.0)
            for word in range(len(load.others)):
                load.others[word] |= load.senders[row, expert, word]
    return peak(load.node_us) + peak(load.link_us)
