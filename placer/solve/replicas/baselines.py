"""DeepSeek's EPLB, written from its description, and what makes a layout fit for every runtime."""

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.compiled import kernel
from ...cost.replicas.dispatch import Fleet
from ..packing import apportion


def eplb(loads: Floats, num_ranks: int, num_slots: int) -> Ints:
    """The global policy for `loads` [experts], as [ranks, slots per rank]. It may put an expert twice on a rank."""
    counts = apportion(loads, num_slots)
    experts = np.concatenate([np.arange(len(loads)), np.repeat(np.arange(len(loads)), counts - 1)])
    return np.asarray(experts[_pack((loads / counts)[experts], num_ranks)], np.int32)


def eplb_hierarchical(loads: Floats, fleet: Fleet, num_groups: int) -> Ints:
    """Routing groups are packed onto servers, and each server follows the global policy on its own."""
    return by_server(loads, fleet, _pack(loads.reshape(num_groups, -1).sum(axis=1), fleet.num_servers))


def by_server(loads: Floats, fleet: Fleet, groups: Ints) -> Ints:
    """The global policy within each server, for its `groups` [servers, groups per server]."""
    members = np.arange(len(loads), dtype=np.int32).reshape(groups.size, -1)[groups].reshape(len(groups), -1)
    slots = fleet.num_slots // fleet.num_servers
    return np.concatenate([mine[eplb(loads[mine], fleet.ranks_per_server, slots)] for mine in members])


def separated(ranks: Ints, loads: Floats, span: int) -> Ints:
    """Like `without_duplicates`, but a repeat trades places where it can. That moves two experts, but changes less."""
    traded, sizes = ranks.copy(), loads / np.bincount(ranks.ravel())
    for rank, repeated in _repeats(ranks):
        nearby, mine = traded[rank - rank % span :][:span], np.flatnonzero(traded[rank] == repeated)
        barred = np.isin(nearby, traded[rank]) | (nearby == repeated).any(axis=1, keepdims=True)
        if len(mine) > 1 and not barred.all():
            other = np.where(barred, np.inf, np.abs(sizes[nearby] - sizes[repeated])).argmin()
            traded[rank, mine[-1]], nearby.flat[other] = nearby.flat[other], repeated
    return without_duplicates(traded, loads, span)


def without_duplicates(ranks: Ints, loads: Floats, span: int) -> Ints:
    """Give each slot that repeats an expert on its rank to the expert whose replicas are nearest in load.

    That expert is one that the same run of `span` ranks holds.
    """
    mended, counts = ranks.copy(), np.bincount(ranks.ravel())
    for rank, repeated in _repeats(ranks):
        first = rank - rank % span
        distance = np.full(len(loads), np.inf)
        nearby = mended[first : first + span]
        distance[nearby] = np.abs(loads[nearby] / (counts[nearby] + 1) - loads[repeated] / counts[repeated])
        distance[mended[rank]] = np.inf
        mended[rank, np.flatnonzero(mended[rank] == repeated)[-1]] = chosen = distance.argmin()
        counts[repeated] -= 1
        counts[chosen] += 1
    return mended


def _repeats(ranks: Ints) -> list[tuple[int, int]]:
    """A rank and an expert, for each slot that repeats one."""
    ordered = np.sort(ranks, axis=1)
    rank, position = np.nonzero(ordered[:, 1:] == ordered[:, :-1])
    return list(zip(rank.tolist(), ordered[rank, position].tolist(), strict=True))


def _pack(sizes: Floats, num_bins: int) -> Ints:
    """Items [bins, items per bin]: heaviest first, each to the lightest bin with room. Alone in a bin, in order."""
    items = np.arange(len(sizes)).reshape(num_bins, -1)
    if num_bins < len(sizes):
        _fill(sizes, np.argsort(-sizes, kind="stable"), np.zeros(num_bins), np.zeros(num_bins, np.int64), items)
    return items


@kernel
def _fill(sizes: Floats, order: Ints, loads: Floats, filled: Ints, items: Ints) -> None:
    for item in order:
        lightest = 0
        for index in range(len(loads)):
            lightest = index if loads[index] < loads[lightest] else lightest
        items[lightest, filled[lightest]] = item
        filled[lightest] += 1
        loads[lightest] += sizes[item] if filled[lightest] < items.shape[1] else np.inf
