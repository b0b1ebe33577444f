"""Link loads as sums over sets of tokens, which is what makes a move cheap to price.

A lane's load is the number of tokens that use one of its senders and meet at one of its meeting nodes.
With tokens as bits, that is one AND and one population count. A token's home has nothing to do with its experts,
so where tokens meet at home, the search uses the expected load: a fixed share of those that use the senders.
"""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Bools, Floats, Ints
from ...core.choices import Meeting, Reduction
from ...core.network import Network
from ..regions import Regions
from .lanes import Lanes, find_lanes


class Terms(NamedTuple):
    """The terms `weight * |tokens of one set & tokens of another|` that add up to each link's load.

    Sets of sending regions are numbered first, then sets of meeting nodes. Each term is listed under
    both of its sets. Where tokens meet at home there are no meeting sets, and a term is `weight * |tokens|`.
    """

    num_links: int  # Those that can be the busiest.
    num_sender_sets: int
    first_term: Ints  # [sets + 1]
    other_set: Ints  # [listed terms], or empty
    link: Ints  # [listed terms]
    weight: Floats  # [listed terms]
    first_membership: Ints  # [regions + nodes + 1], the regions first
    member_of: Ints  # [memberships], the sets that each region sends in, then those each node meets in


def build_terms(network: Network, meeting: Meeting, reduction: Reduction, regions: Regions) -> Terms:
    lanes = find_lanes(network)
    members, lane, senders, messages = _sender_sets(lanes, reduction, regions)
    link, meeting_set = lanes.link[lane], lanes.meeting_set[lane]
    weight: Floats = messages * network.slowdown[link]
    if meeting == "home":
        owner, link, weight = _contenders(senders, link, weight * lanes.meetings.mean(axis=1)[meeting_set])
        meetings, other = lanes.meetings[:0], owner[:0]
    else:
        meetings, pair = lanes.meetings, np.array([senders, len(members) + meeting_set])
        owner, other, link, weight = pair.ravel(), pair[::-1].ravel(), np.tile(link, 2), np.tile(weight, 2)
    order = np.argsort(owner, kind="stable")
    (region, sends_in), (node, meets_in) = np.nonzero(members.T), np.nonzero(meetings.T)
    return Terms(
        num_links=int(link.max(initial=-1)) + 1,
        num_sender_sets=len(members),
        first_term=_offsets(owner, len(members) + len(meetings)),
        other_set=other[order[: len(other)]].astype(np.int32),
        link=link[order].astype(np.int32),
        weight=weight[order].astype(np.float32),
        first_membership=_offsets(np.append(region, len(regions) + node), len(regions) + network.num_nodes),
        member_of=np.append(sends_in, len(members) + meets_in).astype(np.int32),
    )


def _sender_sets(lanes: Lanes, reduction: Reduction, regions: Regions) -> tuple[Bools, Ints, Ints, Ints]:
    """The sets of regions, [sets, regions], and for each term its lane, its set and the messages of one token."""
    nodes_in_region = regions.total(lanes.senders)  # [sets of nodes, regions]
    sends = nodes_in_region > 0
    if reduction == "tree":
        _, example, merged = np.unique(np.packbits(sends, axis=1), axis=0, return_index=True, return_inverse=True)
        return sends[example], np.arange(len(lanes.link)), merged[lanes.sender_set], np.ones_like(lanes.link)
    lane, region = np.nonzero(sends[lanes.sender_set])
    return np.eye(len(regions), dtype=bool), lane, region, nodes_in_region[lanes.sender_set[lane], region]


def _contenders(senders: Ints, link: Ints, weight: Floats) -> tuple[Ints, Ints, Floats]:
    """One term for each sender set and link, without the links whose load is always a fixed part of another's."""
    num_sets = senders.max(initial=0) + 1
    total = np.bincount(link, weight)
    # Links with the same mix of sender sets get the same mean of the sets' random keys.
    mix = np.bincount(link, weight * np.random.default_rng(0).random(num_sets)[senders]) / total
    heaviest_first = np.argsort(-total, kind="stable")
    kept = heaviest_first[np.unique(mix[heaviest_first].round(11), return_index=True)[1]]
    number = np.full(len(total), -1)
    number[kept] = np.arange(len(kept))
    mine = number[link] >= 0
    pairs, pair = np.unique(number[link[mine]] * num_sets + senders[mine], return_inverse=True)
    return pairs % num_sets, pairs // num_sets, np.asarray(np.bincount(pair, weight[mine]), float)


def _offsets(owners: Ints, count: int) -> Ints:
    return np.append(0, np.cumsum(np.bincount(owners, minlength=count)))
