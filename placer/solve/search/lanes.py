"""Link loads as sums over sets of tokens, which is what makes a move cheap to price.

A *lane* is a link together with the set of nodes that send over it towards a set of meeting nodes.
Its load is the number of tokens that use one of the senders and meet at one of the meeting nodes.
With tokens as bits, that is one AND and one population count.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...core.arrays import Bools, Floats, Ints
from ...core.choices import Reduction
from ...core.compiled import kernel
from ...core.topology import Network
from ..regions import Regions


class Terms(NamedTuple):
    """The terms `weight * |tokens of one set & tokens of another|` that add up to each link's load.

    Sets of sending regions are numbered first, then sets of meeting nodes. Each term is listed under
    both of its sets.
    """

    num_sender_sets: int
    first_term: Ints  # [sets + 1]
    other_set: Ints  # [2 * terms]
    link: Ints  # [2 * terms]
    weight: Floats  # [2 * terms]
    first_membership: Ints  # [regions + nodes + 1], the regions first
    member_of: Ints  # [memberships], the sets that each region sends in, then those each node meets in


class _Lanes(NamedTuple):
    link: Ints  # [lanes]
    sender_set: Ints  # [lanes]
    meeting_set: Ints  # [lanes]
    senders: Bools  # [sender sets, nodes]
    meetings: Bools  # [meeting sets, nodes]


def build_terms(network: Network, reduction: Reduction, regions: Regions) -> Terms:
    lanes = _find_lanes(network)
    nodes_in_region = regions.total(lanes.senders)  # [sender sets, regions]
    if reduction == "tree":
        packed = np.packbits(nodes_in_region > 0, axis=1)
        _, example, merged = np.unique(packed, axis=0, return_index=True, return_inverse=True)
        members = nodes_in_region[example] > 0
        lane, senders, messages = (
            np.arange(len(lanes.link)),
            merged[lanes.sender_set],
            np.ones_like(lanes.link),
        )
    else:
        members = np.eye(len(regions), dtype=bool)
        lane, senders = np.nonzero((nodes_in_region > 0)[lanes.sender_set])
        messages = nodes_in_region[lanes.sender_set[lane], senders]
    meetings = len(members) + lanes.meeting_set[lane]
    owner, link = np.concatenate([senders, meetings]), np.tile(lanes.link[lane], 2)
    order = np.argsort(owner, kind="stable")
    (region, sends_in), (node, meets_in) = np.nonzero(members.T), np.nonzero(lanes.meetings.T)
    return Terms(
        num_sender_sets=len(members),
        first_term=_offsets(owner, len(members) + len(lanes.meetings)),
        other_set=np.concatenate([meetings, senders])[order].astype(np.int32),
        link=link[order].astype(np.int32),
        weight=(np.tile(messages, 2) * network.slowdown[link])[order].astype(np.float32),
        first_membership=_offsets(np.append(region, len(regions) + node), len(regions) + network.num_nodes),
        member_of=np.append(sends_in, len(members) + meets_in).astype(np.int32),
    )


def _offsets(owners: Ints, count: int) -> Ints:
    return np.append(0, np.cumsum(np.bincount(owners, minlength=count)))


@lru_cache(maxsize=4)
def _find_lanes(network: Network) -> _Lanes:
    # A set is identified by the sum of its nodes' random 64-bit keys.
    keys = np.random.default_rng(0).integers(1, 2**63, size=(3, max(network.next_link.shape)), dtype=np.uint64)
    upstream = np.zeros(network.next_link.shape, np.uint64)  # [goals, vertices]
    _sum_upstream(network.next_link, network.head, keys[0], upstream)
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
    senders = np.zeros((len(first), network.num_nodes), bool)
    _mark_upstream(network.next_link, network.head, goal[example[first]], vertex[example[first]], senders)
    return _Lanes(link[example], sender_set, meeting_set, senders, meetings)


@kernel
def _sum_upstream(next_link: Ints, head: Ints, keys: Ints, upstream: Ints) -> None:
    for goal in range(len(next_link)):
        for node in range(len(next_link)):
            here = node
            while here != goal:
                upstream[goal, here] += keys[node]
                here = head[next_link[goal, here]]


@kernel
def _mark_upstream(next_link: Ints, head: Ints, goals: Ints, vertices: Ints, senders: Bools) -> None:
    for row in range(len(goals)):
        for node in range(len(next_link)):
            here = node
            while here != goals[row] and here != vertices[row]:
                here = head[next_link[goals[row], here]]
            senders[row, node] = here == vertices[row]
