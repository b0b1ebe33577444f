"""How a runtime divides an expert's tokens among its replicas. Tokens start evenly spread over the ranks.

even     Every replica gets the same share.
by-rank  Source rank r uses replica r modulo their number, counted in slot order.
nearest  A source rank uses the first replica on its GPU; else the first on its server, unless that holds them
         all; and the remaining ranks spread their tokens over all replicas.
"""

from typing import NamedTuple, get_args

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.choices import Dispatch
from ...core.compiled import kernel, step

EVEN, NEAREST, BY_RANK = (get_args(Dispatch).index(name) for name in ("even", "nearest", "by-rank"))
IN_TURN = -1  # In place of a replica, where a source rank uses them all.


class Fleet(NamedTuple):
    """The ranks, and the rule by which they pick replicas."""

    num_ranks: int
    slots_per_rank: int
    ranks_per_server: int
    rule: int

    @classmethod
    def of(cls, num_ranks: int, num_slots: int, num_servers: int = 1, dispatch: Dispatch = "even") -> "Fleet":
        return cls(num_ranks, num_slots // num_ranks, num_ranks // num_servers, get_args(Dispatch).index(dispatch))

    @property
    def num_slots(self) -> int:
        return self.num_ranks * self.slots_per_rank

    @property
    def num_servers(self) -> int:
        return self.num_ranks // self.ranks_per_server


@step
def divide(fleet: Fleet, slots: Ints, count: int, shares: Floats) -> None:
    """Fill in the expected shares of one expert's `count` replicas, whose `slots` are in increasing order."""
    num_ranks, per_server = fleet.num_ranks, fleet.ranks_per_server
    if count == 1 or fleet.rule == EVEN:
        for index in range(count):
            shares[index] = 1 / count
        return
    if fleet.rule == BY_RANK:
        for index in range(count):
            shares[index] = (num_ranks // count + (index < num_ranks % count)) / num_ranks
        return
    slots_per_server = fleet.slots_per_rank * per_server
    spread = slots[0] // slots_per_server != slots[count - 1] // slots_per_server
    remaining, previous, first = num_ranks, -1, 0
    for index in range(count):
        rank = slots[index] // fleet.slots_per_rank
        shares[index] = 0
        if spread and (index == 0 or rank // per_server != previous // per_server):
            first, shares[index] = index, per_server
            remaining -= per_server
        elif rank != previous:
            shares[index] = 1
            if spread:
                shares[first] -= 1
            else:
                remaining -= 1
        previous = rank
    for index in range(count):
        shares[index] = (shares[index] + remaining / count) / num_ranks


@step
def staying(fleet: Fleet, slots: Ints, count: int, index: int) -> float:
    """The share of an expert's tokens that replica `index` gets from its own server.

    Only the sum over a server's replicas is meant: under `nearest`, it is all credited to the first.
    """
    num_ranks, per_server = fleet.num_ranks, fleet.ranks_per_server
    if fleet.rule == EVEN:
        return per_server / (num_ranks * count)
    slots_per_server = fleet.slots_per_rank * per_server
    server = slots[index] // slots_per_server
    if fleet.rule == NEAREST:
        return per_server / num_ranks if index == 0 or slots[index - 1] // slots_per_server != server else 0.0
    before = server * per_server - 1 - index
    return float((before + per_server) // count - before // count) / num_ranks


@step
def pick(fleet: Fleet, slots: Ints, count: int, home: int) -> int:
    """Which of an expert's replicas serves the tokens from rank `home`, or `IN_TURN`."""
    if fleet.rule == BY_RANK:
        return home % count
    if fleet.rule == NEAREST:
        own = home * fleet.slots_per_rank
        low = (home - home % fleet.ranks_per_server) * fleet.slots_per_rank
        high = low + fleet.ranks_per_server * fleet.slots_per_rank
        first = IN_TURN
        for index in range(count):
            if own <= slots[index] < own + fleet.slots_per_rank:
                return index
            if first == IN_TURN and low <= slots[index] < high:
                first = index
        if slots[0] < low or slots[count - 1] >= high:
            return first
    return IN_TURN


@kernel
def _list_replicas(fleet: Fleet, experts: Ints, listed: Ints, replicas: "Replicas") -> None:
    slots, starts = replicas.slots, replicas.starts
    for slot in range(len(experts)):
        starts[experts[slot] + 1] += 1
    for expert in range(len(starts) - 1):
        starts[expert + 1] += starts[expert]
    for slot in range(len(experts)):
        expert = experts[slot]
        index = starts[expert] + listed[expert]
        slots[index], replicas.ranks[index], replicas.experts[index] = slot, slot // fleet.slots_per_rank, expert
        listed[expert] += 1
    for expert in range(len(starts) - 1):
        start, stop = starts[expert], starts[expert + 1]
        mine = slots[start:stop]
        divide(fleet, mine, stop - start, replicas.shares[start:stop])
        replicas.leaving[expert] = 1
        for index in range(stop - start):
            replicas.leaving[expert] -= staying(fleet, mine, stop - start, index)


class Replicas(NamedTuple):
    """One layer's replicas, listed by expert and then by slot."""

    slots: Ints  # [slots]
    ranks: Ints  # [slots]
    experts: Ints  # [slots]
    starts: Ints  # [experts + 1], where each expert's replicas begin
    shares: Floats  # [slots], the expected share of its expert's tokens
    leaving: Floats  # [experts], the share of tokens that go to another server than their own

    @classmethod
    def of(cls, ranks: Ints, fleet: Fleet) -> "Replicas":
        experts = np.ascontiguousarray(ranks, np.int32).ravel()
        size, count = len(experts), int(experts.max()) + 1
        slots, rank_of, expert_of = np.empty((3, size), np.int64)
        replicas = cls(slots, rank_of, expert_of, np.zeros(count + 1, np.int64), np.empty(size), np.empty(count))
        _list_replicas(fleet, experts, np.zeros(count, np.int64), replicas)
        return replicas
