"""A network's lanes: each is a link, with the set of nodes that send over it towards a set of meeting nodes."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...core.arrays import Bools, Ints
from ...core.compiled import kernel
from ...core.network import Network


class Lanes(NamedTuple):
    link: Ints  # [lanes]
    sender_set: Ints  # [lanes]
    meeting_set: Ints  # [lanes]
    senders: Bools  # [sender sets, nodes]
    meetings: Bools  # [meeting sets, nodes]


@lru_cache(maxsize=4)
def find_lanes(network: Network) -> Lanes:
    # A set is identified by the sum of its nodes' random 64-bit keys.
    keys = np.random.default_rng(0).integers(1, 2**63, size=(3, max(network.next_link.shape)), dtype=np.uint64)
    upstream = np.zeros(network.next_link.shape, np.uint64)  # [goals, vertices]
    upstream[:, : network.num_nodes] = keys[0, : network.num_nodes]
    _sum_upstream(network.farthest_first, network.next_link, network.head, upstream)
    goal, vertex = np.nonzero(upstream)
    link, senders_key = network.next_link[goal, vertex], upstream[goal, vertex]

    lane_key = senders_key + keys[1, vertex] * (keys[2, network.head[link]] | np.uint64(1))
    _, example, lane = np.unique(lane_key, return_index=True, return_inverse=True)
    meeting_key = np.zeros(len(example), np.uint64)
    np.add.at(meeting_key, lane, keys[0, goal])
    distinct, meeting_set = np.unique(meeting_key, return_inverse=True)
    meetings = np.zeros((len(distinct), network.num_nodes), bool)
    meetings[meeting_set[lane], goal] = True

    _, first, sender_set = np.unique(senders_key[example], return_index=True, return_inverse=True)
    senders = vertex[example[first], None] == np.arange(network.next_link.shape[1])
    _mark_upstream(network.farthest_first, network.next_link, network.head, goal[example[first]], senders)
    return Lanes(link[example], sender_set, meeting_set, senders[:, : network.num_nodes], meetings)


@kernel
def _sum_upstream(order: Ints, next_link: Ints, head: Ints, keys: Ints) -> None:
    """Add to each of `keys` [goals, vertices] those whose routes pass through it. A goal itself sends nothing."""
    for goal in range(len(order)):
        for here in order[goal]:
            keys[goal, head[next_link[goal, here]]] += keys[goal, here]
        keys[goal, goal] = 0


@kernel
def _mark_upstream(order: Ints, next_link: Ints, head: Ints, goals: Ints, marks: Bools) -> None:
    """Add to each row of `marks` [rows, vertices] the vertices whose routes to its goal pass a marked one."""
    for row in range(len(goals)):
        for here in order[goals[row], ::-1]:
            marks[row, here] |= marks[row, head[next_link[goals[row], here]]]
