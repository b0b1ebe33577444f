"""Simulated annealing of one layer's expected time on a set of scenarios."""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.compiled import int32, int64, kernel, step
from ..dice import uniform
from .changes import forget
from .links import Links, recount
from .moves import Board, Move, propose
from .peak import Peak, keep, open_row, trial_value
from .terms import Terms
from .token_sets import TokenSets, change_holder, flip_meeting, keep_sets, undo_holder

_MOVES_TO_FORGET_A_GAIN = 2000
_MOVES_BETWEEN_LONG_SHOTS = 16


class Sample(NamedTuple):
    """Batches in the form that the search reads. Traffic uses the first few, as sets of tokens."""

    tile_us: Floats  # [experts, scenarios], a tile's time on one node
    chose: Ints  # [experts, words], the tokens that chose each expert
    meets: Ints  # [experts, words], the tokens that meet at each expert's leader; empty if they meet at home
    message_us: float  # What one more message on the busiest link costs.


@step
def _fits(board: Board, move: Move) -> bool:
    """Whether memory suffices, and every holding region keeps a tile for each of its nodes."""
    for index in range(move.counts[0]):
        board.room[move.transfers[index, 1]] -= move.transfers[index, 2]
    fits = True
    for index in range(move.counts[0]):
        expert, region, gained = move.transfers[index, 0], move.transfers[index, 1], move.transfers[index, 2]
        fits &= board.room[region] >= 0 and not 0 < board.tiles[expert, region] + gained < board.sizes[region]
    for index in range(move.counts[0]):
        board.room[move.transfers[index, 1]] += move.transfers[index, 2]
    return fits


@step
def _add_work(work: Peak, region: int, tile_us: Floats, tiles_per_node: float) -> None:
    open_row(work, int32(region))
    loads, factor = work.trial[region], np.float32(tiles_per_node)
    for scenario in range(len(loads)):
        loads[scenario] += factor * tile_us[scenario]


@step
def _holding(board: Board, move: Move, index: int) -> int:
    """1 if a transfer makes its region a holder of its expert, -1 if it ends that, and otherwise 0."""
    held = board.tiles[move.transfers[index, 0], move.transfers[index, 1]]
    return int64(held == 0) - int64(held + move.transfers[index, 2] == 0)


@step
def _reroute(board: Board, move: Move, sample: Sample, sets: TokenSets, terms: Terms) -> None:
    """Put a move's changes to the token sets on trial. The board is still unchanged."""
    for sign in range(1, -2, -2):
        for index in range(move.counts[0]):
            if _holding(board, move, index) == sign:
                change_holder(sets, terms, move.transfers[index, 1], move.transfers[index, 0], sample.chose, sign)
    for index in range(move.counts[1] if len(sample.meets) else 0):
        for end in range(1, 3):
            member = len(board.sizes) + move.handovers[index, end]
            flip_meeting(sets, terms, member, sample.meets[move.handovers[index, 0]])


@step
def _undo_reroute(board: Board, move: Move, sets: TokenSets, terms: Terms) -> None:
    for index in range(move.counts[0]):
        sign = _holding(board, move, index)
        if sign:
            undo_holder(sets, terms, move.transfers[index, 1], move.transfers[index, 0], sign)
    forget(sets.changes)


@step
def _may_cut_traffic(board: Board, move: Move) -> bool:
    cuts = move.counts[1] > 0
    for index in range(move.counts[0]):
        cuts |= _holding(board, move, index) < 0
    return bool(cuts)


@step
def _commit(board: Board, move: Move) -> None:
    for index in range(move.counts[0]):
        expert, region, gained = move.transfers[index, 0], move.transfers[index, 1], move.transfers[index, 2]
        board.tiles[expert, region] += gained
        board.room[region] -= gained
    for index in range(move.counts[1]):
        board.leaders[move.handovers[index, 0]] = move.handovers[index, 2]


@step
def _load(board: Board, sample: Sample, sets: TokenSets, terms: Terms, work: Peak, links: Links) -> None:
    """Put the whole board on trial, starting from empty sets and loads."""
    num_experts, num_regions = board.tiles.shape
    for expert in range(num_experts):
        for region in range(num_regions):
            if board.tiles[expert, region]:
                _add_work(work, region, sample.tile_us[expert], board.tiles[expert, region] / board.sizes[region])
                change_holder(sets, terms, region, expert, sample.chose, int64(1))
    for expert in range(len(sample.meets)):
        flip_meeting(sets, terms, num_regions + board.leaders[expert], sample.meets[expert])
    recount(sets, terms, links, sample.chose)
    keep_sets(sets, sample.chose)


@kernel
def anneal(
    board: Board, move: Move, sample: Sample, sets: TokenSets, terms: Terms, work: Peak, links: Links,
    scratch: Floats, num_moves: int, first_heat: float, last_heat: float,
) -> float:  # fmt: skip
    """Improve `board` in place, and return its smoothed time in microseconds.

    `sets`, `work` and `links` start empty. The heats are temperatures relative to the starting time.
    """
    _load(board, sample, sets, terms, work, links)
    num_kept = int64(0)
    compute_us = keep(work, scratch, num_kept)
    traffic_us = keep(links.peak, scratch, num_kept) * sample.message_us
    temperature = first_heat * (compute_us + traffic_us)
    cooling = (last_heat / first_heat) ** (1 / max(num_moves, 1))
    best_gain_us = 0.1 * traffic_us

    for tried in range(num_moves):
        temperature *= cooling
        propose(board, move)
        if move.counts[0] + move.counts[1] == 0 or not _fits(board, move):
            continue
        allowance_us = -temperature * np.log(1 - uniform(board.dice))
        for index in range(move.counts[0]):
            expert, region, gained = (
                move.transfers[index, 0],
                move.transfers[index, 1],
                move.transfers[index, 2],
            )
            _add_work(work, region, sample.tile_us[expert], gained / board.sizes[region])
        if move.counts[0]:
            allowance_us -= trial_value(work, scratch) - compute_us

        # Traffic is the dear part to price. Skip it when no recent move has saved what this one needs,
        # except now and then, to learn of larger savings.
        hoped_us = traffic_us if tried % _MOVES_BETWEEN_LONG_SHOTS == 0 else best_gain_us
        if allowance_us + (hoped_us if _may_cut_traffic(board, move) else 0.0) < 0:
            forget(work.changes)
            continue
        _reroute(board, move, sample, sets, terms)
        if sets.changes.size[0]:
            recount(sets, terms, links, sample.chose)
            gain_us = traffic_us - trial_value(links.peak, scratch) * sample.message_us
            best_gain_us = max(gain_us, best_gain_us * (1 - 1 / _MOVES_TO_FORGET_A_GAIN))
            allowance_us += gain_us

        if allowance_us >= 0:
            _commit(board, move)
            num_kept += 1
            if move.counts[0]:
                compute_us = keep(work, scratch, num_kept)
            if sets.changes.size[0]:
                traffic_us = keep(links.peak, scratch, num_kept) * sample.message_us
                keep_sets(sets, sample.chose)
        else:
            _undo_reroute(board, move, sets, terms)
            forget(work.changes)
            forget(links.peak.changes)
    return float(compute_us + traffic_us)
