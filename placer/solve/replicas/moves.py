"""The search's two moves: swap the experts of two slots, or give a spare slot to another expert."""

import math
from typing import NamedTuple

import numpy as np

from ...core.arrays import Bools, Floats, Ints
from ...core.compiled import int64, step
from ...cost.replicas.dispatch import BY_RANK, EVEN, Fleet, Replicas, divide, staying
from ..dice import below, uniform
from .ledger import Ledger, Views, misfit, open_bin, rank_level

NO_SLOT = -1
_DRAWS_FOR_A_SPARE = 8
_DUPLICATE = 1e9
_CROWDING = 0.35


class Board(NamedTuple):
    fleet: Fleet
    experts: Ints  # [slots]
    rank_of: Ints  # [slots]
    server_of: Ints  # [slots]
    counts: Ints  # [experts]
    holders: Ints  # [experts + 2, most replicas], each expert's slots in order, and then the two experts' on trial
    shares: Floats  # [most replicas], scratch
    loads: Floats  # [experts]
    running: Bools  # [ranks, experts], what can be held without moving any weights
    span: int  # Experts stay within runs of this many slots: all, or a server's.
    dice: Ints  # [1], the state of the random numbers

    @classmethod
    def of(cls, start: Ints, fleet: Fleet, loads: Floats, confined: bool, current: Ints | None, dice: Ints) -> "Board":
        """`start` and the `current` placement are [ranks, slots per rank]. Without the latter, all moves are free."""
        replicas, num_experts = Replicas.of(start, fleet), len(loads)
        counts, most = np.diff(replicas.starts), min(fleet.num_ranks, fleet.num_slots - num_experts + 1)
        holders = np.zeros((num_experts + 2, most), np.int32)
        holders[:num_experts][np.arange(most) < counts[:, None]] = replicas.slots
        running = np.full((fleet.num_ranks, num_experts), current is None)
        if current is not None:
            np.put_along_axis(running, current, True, axis=1)
        rank_of = np.arange(fleet.num_slots) // fleet.slots_per_rank
        return cls(
            fleet, start.astype(np.int32).ravel(), rank_of, rank_of // fleet.ranks_per_server, counts, holders,
            np.empty(most), loads, running, fleet.num_slots // (fleet.num_servers if confined else 1), dice,
        )  # fmt: skip


class Mix(NamedTuple):
    """How moves are proposed."""

    recount: float  # The share of them that give a spare slot away. The others are swaps.
    contest: int  # The first slot is on the busiest of this many random ranks.
    partners: int  # It is swapped with the most fitting of up to this many slots.


@step
def propose(board: Board, ledger: Ledger, views: Views, mix: Mix) -> tuple[int, int, int]:
    """A slot, the expert that it would get, and the slot that would get its expert in turn, if any."""
    dice, num_slots, rank_of = board.dice, len(board.experts), board.rank_of
    slot, workload = below(dice, num_slots), below(dice, len(views.read))
    for _ in range(mix.contest - 1):
        rival = below(dice, num_slots)
        busier = rank_level(ledger, rank_of[rival], workload) > rank_level(ledger, rank_of[slot], workload)
        slot = rival if busier else slot
    start = board.server_of[slot] * board.span if board.span < num_slots else 0
    other = start + below(dice, board.span)
    if uniform(dice) < mix.recount:
        for _ in range(_DRAWS_FOR_A_SPARE):
            if board.counts[board.experts[other]] == 1:
                other = start + below(dice, board.span)
        return other, int64(board.experts[slot]), int64(NO_SLOT)
    # Once the ranks are nearly level, hardly any random swap succeeds, and a guess costs far less than a trial.
    here, given, least = int64(rank_of[slot]), int64(board.experts[slot]), np.inf
    rival, stride = other, 1 + below(dice, board.span - 1)
    for _ in range(1 + below(dice, mix.partners)):
        taken = int64(board.experts[rival])
        guess = misfit(ledger, views, here, given, int64(rank_of[rival]), taken)
        guess += _DUPLICATE * ledger.held[here, taken]
        other, least = (rival, guess) if guess < least else (other, least)
        rival += stride - (board.span if rival + stride >= start + board.span else 0)
    return slot, int64(board.experts[other]), other


@step
def allowed(board: Board, ledger: Ledger, slot: int, expert: int, other: int, ceiling: float) -> bool:
    """Whether every expert keeps a slot, no replica's load grows past `ceiling`, and no rank holds one twice."""
    if ledger.held[board.rank_of[slot], expert] > 0:
        return False
    if other == NO_SLOT:
        left = board.counts[board.experts[slot]] - 1
        return bool(left > 0 and board.loads[board.experts[slot]] <= ceiling * left)
    return bool(ledger.held[board.rank_of[other], board.experts[slot]] == 0)


@step
def weights_moved(board: Board, slot: int, expert: int, other: int) -> int:
    """How many more experts would have to be copied to a rank."""
    running, leaving = board.running, board.experts[slot]
    moved = int64(running[board.rank_of[slot], leaving]) - int64(running[board.rank_of[slot], expert])
    if other != NO_SLOT:
        moved += int64(running[board.rank_of[other], expert]) - int64(running[board.rank_of[other], leaving])
    return moved


@step
def _list_holders(board: Board, expert: int, side: int, lost: int, gained: int) -> int:
    """Put an expert's slots on trial, without `lost` and with `gained`, and return their number."""
    row, count = len(board.counts) + side, 0
    for index in range(board.counts[expert]):
        slot = board.holders[expert, index]
        if NO_SLOT < gained < slot:
            board.holders[row, count], gained = gained, int64(NO_SLOT)
            count += 1
        if slot != lost:
            board.holders[row, count] = slot
            count += 1
    if gained != NO_SLOT:
        board.holders[row, count] = gained
        count += 1
    return count


@step
def _crowding(fleet: Fleet, count: int) -> float:
    """The factor on a replica's traffic for entering its server through only some of the GPUs.

    Under `by-rank` it does, if the number of replicas shares a factor with that of a server's ranks.
    """
    return 1 + _CROWDING * (1 - 1 / math.gcd(count, fleet.ranks_per_server)) if fleet.rule == BY_RANK else 1.0


@step
def share_out(board: Board, ledger: Ledger, first: int, second: int, side: int, lost: int, gained: int) -> None:
    """Put on trial all the shares of one of the two experts, which loses and gains a slot or `NO_SLOT`."""
    fleet, expert, trial = board.fleet, second if side else first, ledger.trial
    num_ranks, num_servers = fleet.num_ranks, len(trial) - fleet.num_ranks
    for index in range(board.counts[expert]):
        slot = board.holders[expert, index]
        for level in range(2 if num_servers else 1):
            place = num_ranks + board.server_of[slot] if level else int64(board.rank_of[slot])
            open_bin(ledger, place, first, second)
            trial[place, side] = 0
    count = _list_holders(board, expert, side, lost, gained)
    slots = board.holders[len(board.counts) + side]
    divide(fleet, slots, count, board.shares)
    crowding = _crowding(fleet, count) if num_servers else 1.0
    for index in range(count):
        for level in range(2 if num_servers else 1):
            place = num_ranks + board.server_of[slots[index]] if level else int64(board.rank_of[slots[index]])
            open_bin(ledger, place, first, second)
            if level:
                remote = board.shares[index] - staying(fleet, slots, count, index)
                trial[place, side] += remote * crowding * num_servers / (num_servers - 1)
            else:
                trial[place, side] = board.shares[index]


@step
def try_out(board: Board, ledger: Ledger, slot: int, expert: int, other: int) -> None:
    """Put a move on trial in the ledger."""
    leaving, trial = int64(board.experts[slot]), ledger.trial
    unshared = board.counts[leaving] == 1 and board.counts[expert] == 1
    if other == NO_SLOT or not (unshared or board.fleet.rule == EVEN):
        for side in range(2):
            share_out(board, ledger, leaving, expert, side, other if side else slot, slot if side else other)
        return
    # The two replicas take their shares with them, and no other changes.
    here, there = int64(board.rank_of[slot]), int64(board.rank_of[other])
    given, taken = ledger.held[here, leaving], ledger.held[there, expert]
    for _ in range(2 if len(trial) > ledger.num_ranks and board.server_of[slot] != board.server_of[other] else 1):
        open_bin(ledger, here, leaving, expert)
        open_bin(ledger, there, leaving, expert)
        trial[here, 0] -= given
        trial[there, 0] += given
        trial[here, 1] += taken
        trial[there, 1] -= taken
        here, there = ledger.num_ranks + board.server_of[slot], ledger.num_ranks + board.server_of[other]


@step
def make(board: Board, slot: int, expert: int, other: int) -> None:
    leaving = int64(board.experts[slot])
    for side in range(2):
        moving = expert if side else leaving
        count = _list_holders(board, moving, side, other if side else slot, slot if side else other)
        for index in range(count):
            board.holders[moving, index] = board.holders[len(board.counts) + side, index]
        board.counts[moving] = count
    board.experts[slot] = expert
    if other != NO_SLOT:
        board.experts[other] = leaving
