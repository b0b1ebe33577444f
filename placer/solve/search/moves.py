"""Random changes to an assignment, written as lists of edits."""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.compiled import int64, step
from ..dice import below, uniform

# The kinds of move, as indices into `Board.odds`.
SHIFT, TRADE, SWAP_EXPERTS, SWAP_REGIONS, IMITATE, RESPREAD, MOVE_LEADER, SWAP_LEADERS = range(8)


class Board(NamedTuple):
    """An assignment, and what limits its changes."""

    tiles: Ints  # [experts, regions]
    leaders: Ints  # [experts]
    room: Ints  # [regions], free memory in tiles
    sizes: Ints  # [regions], nodes
    nodes: Ints  # [regions, largest size]
    region_of: Ints  # [nodes]
    num_columns: int  # Of the network's shape, to find nearby nodes.
    mean_us: Floats  # [experts], above 0
    odds: Floats  # [kinds of move], cumulative
    dice: Ints


class Move(NamedTuple):
    """Edits to make together. Each pair of an expert and a region appears once."""

    transfers: Ints  # [most edits, 3]: expert, region, tiles gained
    handovers: Ints  # [most edits, 3]: expert, old leader, new leader
    counts: Ints  # [2]: transfers, handovers


def empty_move(num_experts: int, num_regions: int) -> Move:
    transfers, handovers = np.zeros((2, 4 * (num_experts + num_regions), 3), np.int64)
    return Move(transfers, handovers, np.zeros(2, np.int64))


@step
def _pick(board: Board, tiles: Ints) -> int:
    """A random position where `tiles` is not 0, or -1."""
    count = 0
    for index in range(len(tiles)):
        count += tiles[index] != 0
    skip = below(board.dice, count)
    for index in range(len(tiles)):
        skip -= tiles[index] != 0
        if skip < 0:
            return index
    return -1


@step
def _near(board: Board, node: int) -> int:
    """A random node, usually next to `node`."""
    if uniform(board.dice) < 0.4:
        return below(board.dice, len(board.region_of))
    hop = (1 if uniform(board.dice) < 0.5 else board.num_columns) * (2 * below(board.dice, int64(2)) - 1)
    return (node + hop) % len(board.region_of)


@step
def _any_node(board: Board, region: int) -> int:
    return int(board.nodes[region, below(board.dice, board.sizes[region])])


@step
def _give(move: Move, expert: int, region: int, gained: int) -> None:
    edit = move.transfers[move.counts[0]]
    edit[0], edit[1], edit[2] = expert, region, gained
    move.counts[0] += 1


@step
def _hand_over(board: Board, move: Move, expert: int, node: int) -> None:
    edit = move.handovers[move.counts[1]]
    edit[0], edit[1], edit[2] = expert, board.leaders[expert], node
    move.counts[1] += 1


@step
def _transfer(board: Board, move: Move, expert: int, source: int, target: int, count: int) -> None:
    """Move tiles. The leader follows if none are left."""
    _give(move, expert, source, -count)
    _give(move, expert, target, count)
    leader = board.leaders[expert]
    if board.region_of[leader] == source and count == board.tiles[expert, source]:
        place = 0
        while board.nodes[source, place] != leader:
            place += 1
        _hand_over(board, move, expert, board.nodes[target, place % board.sizes[target]])


@step
def _shift(board: Board, move: Move, expert: int, source: int, target: int, trade: bool) -> None:
    """Move some of an expert, and in a trade take about as much work back."""
    held = board.tiles[expert, source]
    count = held if uniform(board.dice) < 0.4 else max(1, int(held * 100 ** -uniform(board.dice) + 0.5))
    if board.tiles[expert, target] == 0:
        count = max(count, min(held, board.sizes[target]))
    if trade:
        other = _pick(board, board.tiles[:, target])
        if other < 0 or other == expert:
            return
        available = board.tiles[other, target]
        rate = board.mean_us[expert] / board.mean_us[other]
        back = max(1, int(count * rate + uniform(board.dice)))
        if count == held and uniform(board.dice) < 0.4:
            back = available
        elif back > available:
            back, count = available, min(held, max(1, int(available / rate + uniform(board.dice))))
        if count - back > board.room[target] or back - count > board.room[source]:
            count = back = min(count, back)
        _transfer(board, move, other, target, source, back)
    _transfer(board, move, expert, source, target, count)


@step
def _swap_experts(board: Board, move: Move, expert: int, other: int) -> None:
    for region in range(len(board.sizes)):
        gained = board.tiles[other, region] - board.tiles[expert, region]
        if gained:
            _give(move, expert, region, gained)
            _give(move, other, region, -gained)


@step
def _swap_regions(board: Board, move: Move, first: int, second: int) -> None:
    for expert in range(len(board.tiles)):
        surplus = board.tiles[expert, first] - board.tiles[expert, second]
        if surplus:
            source, target = (first, second) if surplus > 0 else (second, first)
            _transfer(board, move, expert, source, target, abs(surplus))


@step
def _respread(board: Board, move: Move, expert: int, target: int, wanted: float) -> bool:
    """Give a region about `wanted` tiles, then scale all the expert's holders back to one whole expert."""
    tiles = board.tiles[expert]
    total = tiles.sum()
    weight = total - tiles[target] + wanted
    if weight == 0 or move.counts[0] + len(tiles) > len(move.transfers):
        return False
    leaderless, heir, reached, given = False, target, uniform(board.dice), 0
    for region in range(len(tiles)):
        reached += (wanted if region == target else tiles[region]) * total / weight
        count = min(int(reached), total) - given
        given += count
        if count != tiles[region]:
            _give(move, expert, region, count - tiles[region])
        leaderless |= count == 0 and region == board.region_of[board.leaders[expert]]
        if count > 0 and (count == given or uniform(board.dice) * given < count):
            heir = region
    if leaderless:
        _hand_over(board, move, expert, _any_node(board, heir))
    return bool(given == total)


@step
def _imitate(board: Board, move: Move, source: int, target: int, first: int, stop: int) -> None:
    """Let `target` take on the mix of `source`, for experts `first` to `stop`, which moves a border."""
    for expert in range(first, stop):
        wanted = board.tiles[expert, source] * board.sizes[target] / board.sizes[source]
        if wanted != board.tiles[expert, target] and not _respread(board, move, expert, target, wanted):
            move.counts[0] = move.counts[1] = 0
            return


@step
def propose(board: Board, move: Move) -> None:
    """Fill `move` with a random move. It may be empty, or break a limit."""
    move.counts[0] = move.counts[1] = 0
    draw, kind = uniform(board.dice), 0
    while draw > board.odds[kind]:
        kind += 1
    expert, other = below(board.dice, len(board.tiles)), below(board.dice, len(board.tiles))
    leader = board.leaders[expert]
    if kind == MOVE_LEADER:
        node = _near(board, leader)
        if board.tiles[expert, board.region_of[node]] == 0:
            node = _any_node(board, _pick(board, board.tiles[expert, :]))
        _hand_over(board, move, expert, node)
    elif kind in (SWAP_LEADERS, SWAP_EXPERTS):
        theirs = board.leaders[other]
        if kind == SWAP_EXPERTS:
            _swap_experts(board, move, expert, other)
        elif not (board.tiles[expert, board.region_of[theirs]] and board.tiles[other, board.region_of[leader]]):
            return
        if leader != theirs:
            _hand_over(board, move, expert, theirs)
            _hand_over(board, move, other, leader)
    else:
        source = _pick(board, board.tiles[expert, :])
        target = _pick(board, board.tiles[expert, :])
        if target == source or uniform(board.dice) < 0.4:
            target = board.region_of[_near(board, _any_node(board, source))]
        if target == source:
            target = below(board.dice, len(board.sizes))
        if target == source:
            return
        if kind == SWAP_REGIONS:
            _swap_regions(board, move, source, target)
        elif kind in (IMITATE, RESPREAD):
            if uniform(board.dice) < 0.5:
                source, target = target, source
            first, stop = (0, len(board.tiles)) if kind == IMITATE else (expert, expert + 1)
            _imitate(board, move, source, target, first, stop)
        else:
            _shift(board, move, expert, source, target, kind == TRADE)
