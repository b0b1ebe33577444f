"""Simulated annealing of one layer's expected time on a set of scenarios."""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.compiled import int32, int64, kernel, step
from .changes import forget
from .lanes import Terms
from .links import TokenSets, change_holder, flip_meeting, recount, settle
from .moves import Board, Move, propose
from .peak import Peak, keep, open_row, trial_value

_MOVES_TO_FORGET_A_GAIN = 2000
_MOVES_BETWEEN_LONG_SHOTS = 16


class Sample(NamedTuple):
    """Batches in the form that the search reads. Traffic uses the first few, as sets of tokens."""

    tile_us: Floats  # [experts, scenarios], a tile's time on one node
    chose: Ints  # [experts, words], the tokens that chose each expert
    meets: Ints  # [experts or nodes, words], the tokens that meet at each leader, or at each home
    at_leaders: bool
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
def _reroute(board: Board, move: Move, sample: Sample, sets: TokenSets, terms: Terms, sign: int) -> None:
    """Make (`sign` 1) or undo (-1) a move's changes to the token sets. The board is still unchanged."""
    for index in range(move.counts[0]):
        expert, region, gained = move.transfers[index, 0], move.transfers[index, 1], move.transfers[index, 2]
        held = board.tiles[expert, region]
        if held == 0 or held + gained == 0:
            change_holder(sets, terms, region, expert, sample.chose[expert], sign * np.sign(gained))
    for index in range(move.counts[1] if sample.at_leaders else 0):
        for end in range(1, 3):
            member = len(board.sizes) + move.handovers[index, end]
            flip_meeting(sets, terms, member, sample.meets[move.handovers[index, 0]])


@step
def _may_cut_traffic(board: Board, move: Move) -> bool:
    cuts = move.counts[1] > 0
    for index in range(move.counts[0]):
        cuts |= board.tiles[move.transfers[index, 0], move.transfers[index, 1]] == -move.transfers[index, 2]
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
def _load(board: Board, sample: Sample, sets: TokenSets, terms: Terms, work: Peak, links: Peak) -> None:
    """Put the whole board on trial, starting from empty sets and loads."""
    num_experts, num_regions = board.tiles.shape
    for expert in range(num_experts):
        for region in range(num_regions):
            if board.tiles[expert, region]:
                _add_work(work, region, sample.tile_us[expert], board.tiles[expert, region] / board.sizes[region])
                change_holder(sets, terms, region, expert, sample.chose[expert], int64(1))
    for owner in range(len(sample.meets)):
        node = board.leaders[owner] if sample.at_leaders else owner
        flip_meeting(sets, terms, num_regions + node, sample.meets[owner])
    recount(sets, terms, links)
    settle(sets)


@kernel
def anneal(
    board: Board, move: Move, sample: Sample, sets: TokenSets, terms: Terms, work: Peak, links: Peak,
    scratch: Floats, num_moves: int, first_heat: float, last_heat: float, seed: int,
) -> float:  # fmt: skip
    """Improve `board` in place, and return its smoothed time in microseconds.

    `sets`, `work` and `links` start empty. The heats are temperatures relative to the starting time.
    """
    np.random.seed(seed)
    _load(board, sample, sets, terms, work, links)
    num_kept = int64(0)
    compute_us = keep(work, scratch, num_kept)
    traffic_us = keep(links, scratch, num_kept) * sample.message_us
    temperature = first_heat * (compute_us + traffic_us)
    cooling = (last_heat / first_heat) ** (1 / max(num_moves, 1))
    best_gain_us = 0.1 * traffic_us

    for tried in range(num_moves):
        temperature *= cooling
        propose(board, move)
        if move.counts[0] + move.counts[1] == 0 or not _fits(board, move):
            continue
        allowance_us = -temperature * np.log(1 - np.random.random())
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
        _reroute(board, move, sample, sets, terms, int64(1))
        if sets.changes.size[0]:
            recount(sets, terms, links)
            gain_us = traffic_us - trial_value(links, scratch) * sample.message_us
            best_gain_us = max(gain_us, best_gain_us * (1 - 1 / _MOVES_TO_FORGET_A_GAIN))
            allowance_us += gain_us

        if allowance_us >= 0:
            _commit(board, move)
            num_kept += 1
            if move.counts[0]:
                compute_us = keep(work, scratch, num_kept)
            if sets.changes.size[0]:
                traffic_us = keep(links, scratch, num_kept) * sample.message_us
        else:
            _reroute(board, move, sample, sets, terms, int64(-1))
            forget(work.changes)
            forget(links.changes)
        settle(sets)
    return float(compute_us + traffic_us)
