"""Who sends to whom, and the analytic model of how long that takes."""

import numpy as np

from ..core.arrays import Bools, Floats, Ints
from ..core.compiled import kernel, step, uint64
from .batches import Batches
from .prices import Prices

# The share of the longest route's time that stays exposed however long the queues are, fitted to the
# simulator. A tree is a pipeline that must fill and drain, whereas unicast links are busy from the start.
_NEVER_HIDDEN = {"unicast": 0.15, "tree": 0.8}
# Under `tree`, this many tokens are followed at once, as the bits of a number.
_TOGETHER = 8
_BITS_SET = np.array([tokens.bit_count() for tokens in range(1 << _TOGETHER)], np.uint8)


def meeting_nodes(leaders: Ints, batches: Batches, prices: Prices) -> Ints:
    """Where each token's partial results are added up, [batches, batch]."""
    return batches.homes if prices.meeting == "home" else leaders[batches.picked].astype(np.int32)


@step
def find_senders(holds: Bools, experts: Ints, sends: Bools) -> None:
    """Set `sends` [nodes] where a node `holds` [experts, nodes] part of a token's `experts` [top_k]."""
    for node in range(len(sends)):
        sends[node] = False
    for rank in range(len(experts)):
        if experts[rank] < 0:  # Dropped by a capacity limit.
            continue
        holders = holds[experts[rank]]
        for node in range(len(sends)):
            sends[node] |= holders[node]


def link_loads(holds: Bools, leaders: Ints, batches: Batches, prices: Prices) -> tuple[Ints, Ints]:
    """Combine's messages per link, [batches, links], and its longest route in hops, [batches]."""
    network, meeting = prices.network, meeting_nodes(leaders, batches, prices)
    loads = np.zeros((len(meeting), network.num_links), np.int32)
    depths = np.zeros(len(meeting), np.int32)
    by_meeting = np.argsort(meeting.astype(np.int16), kind="stable")  # Which is a radix sort for so small a type.
    _count_messages(
        holds, batches.experts, meeting, by_meeting, network.farthest_first, network.next_link, network.head,
        prices.reduction == "tree", np.zeros(network.num_nodes, bool),
        np.zeros(network.next_link.shape[1], np.uint32), loads, depths,
    )  # fmt: skip
    return loads, depths


@kernel
def _count_messages(
    holds: Bools, experts: Ints, meeting: Ints, by_meeting: Ints, order: Ints, next_link: Ints, head: Ints,
    merge: bool, sends: Bools, waiting: Ints, loads: Ints, depths: Ints,
) -> None:  # fmt: skip
    """Tokens that meet at one node travel together. `waiting` [vertices] counts them, or has a bit for each."""
    num_batches, size = meeting.shape
    together = 0
    for batch in range(num_batches):
        for turn in range(size):
            token = by_meeting[batch, turn]
            goal, mark = meeting[batch, token], np.uint32(1 << together)
            find_senders(holds, experts[batch, token], sends)
            for node in range(len(sends)):
                waiting[node] += mark if sends[node] else np.uint32(0)
            together += merge
            if together == _TOGETHER or turn + 1 == size or meeting[batch, by_meeting[batch, turn + 1]] != goal:
                depth = _pass_on(waiting, order[goal], next_link[goal], head, merge, loads[batch])
                depths[batch], waiting[goal], together = max(depths[batch], depth), 0, 0


@step
def _pass_on(waiting: Ints, order: Ints, next_link: Ints, head: Ints, merge: bool, loads: Ints) -> int:
    """Move all that is `waiting` to the destination, adding to `loads` [links]. Returns the longest route's hops."""
    first = 0
    while first < len(order) and not waiting[order[first]]:
        first += 1
    # Unsigned indices spare numba its test for negative ones.
    for index in range(first, len(order)):
        here = order[uint64(index)]
        link, tokens = uint64(next_link[here]), waiting[here]
        there, waiting[here] = uint64(head[link]), 0
        waiting[there] = waiting[there] | tokens if merge else waiting[there] + tokens
        loads[link] += _BITS_SET[tokens] if merge else tokens
    hops, link = 0, next_link[order[first]] if first < len(order) else -1
    while link >= 0:
        hops, link = hops + 1, next_link[head[link]]
    return hops


def estimate_us(holds: Bools, leaders: Ints, batches: Batches, prices: Prices) -> Floats:
    """Dispatch plus combine by the analytic model, [batches].

    Each takes the busiest link's time, plus the longest route's where queueing does not hide it.
    """
    loads, depths = link_loads(holds, leaders, batches, prices)
    busiest = (loads * prices.network.slowdown).max(axis=1, initial=0)
    route_us = np.maximum(depths - 1, 0) * prices.round_trip_us + 2 * depths * prices.latency_us
    unqueued = depths / np.maximum(depths + busiest - 1, 1)
    exposed = _NEVER_HIDDEN[prices.reduction]
    return np.asarray(busiest * prices.round_trip_us + route_us * (exposed + (1 - exposed) * unqueued))
