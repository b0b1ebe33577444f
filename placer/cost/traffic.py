"""Who sends to whom, and the analytic model of how long that takes."""

import numpy as np

from ..core.arrays import Bools, Floats, Ints
from ..core.compiled import kernel, step
from .batches import Batches
from .prices import Prices

# The share of the longest route's time that stays exposed however long the queues are, fitted to the
# simulator. A tree is a pipeline that must fill and drain, whereas unicast links are busy from the start.
_NEVER_HIDDEN = {"unicast": 0.15, "tree": 0.8}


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
    _count_messages(
        holds, batches.experts, meeting, np.argsort(meeting, kind="stable"), network.next_link, network.head,
        prices.reduction == "tree", np.zeros(network.num_nodes, bool),
        np.zeros((3, network.next_link.shape[1]), np.int32), loads, depths,
    )  # fmt: skip
    return loads, depths


@kernel
def _count_messages(
    holds: Bools, experts: Ints, meeting: Ints, by_meeting: Ints, next_link: Ints, head: Ints,
    merge: bool, sends: Bools, scratch: Ints, loads: Ints, depths: Ints,
) -> None:  # fmt: skip
    waiting, last_visit, hops_left = scratch[0], scratch[1], scratch[2]
    num_batches, size = meeting.shape
    visit = 0
    for batch in range(num_batches):
        for turn in range(size):
            token = by_meeting[batch, turn]
            goal = meeting[batch, token]
            find_senders(holds, experts[batch, token], sends)
            for node in range(len(sends)):
                waiting[node] += sends[node]
            # Unicast messages to one node share their routes, so walk those once for all its tokens.
            if not merge and turn + 1 < size and meeting[batch, by_meeting[batch, turn + 1]] == goal:
                continue
            visit += 1
            hops_left[goal] = 0
            for node in range(len(sends)):
                if waiting[node]:
                    here, hops = node, 0
                    while here != goal and not (merge and last_visit[here] == visit):
                        last_visit[here] = visit
                        link = next_link[goal, here]
                        loads[batch, link] += waiting[node]
                        here, hops = head[link], hops + 1
                    waiting[node] = 0
                    left = hops + hops_left[here]
                    depths[batch] = max(depths[batch], left)
                    here = node
                    for hop in range(hops if merge else 0):
                        hops_left[here] = left - hop
                        here = head[next_link[goal, here]]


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
