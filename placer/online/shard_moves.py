"""Finding moves of shards that even out the nodes' loads. A move is an expert, a source, a target and its columns."""

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.compiled import kernel

_MOST_MOVES = 128


def find_moves(column_us: Floats, columns: Ints, limit: Floats, tile: int, anywhere: bool) -> Ints:
    """Moves [moves, 4] from the busiest node, one after another, each of which lowers the squared loads most.

    The peak alone would not do: where nodes tie, as they do in a region, no single move lowers it.
    `column_us` [steps, experts] is the time of one column, and `columns` is [experts, nodes]. No node goes over
    `limit` [nodes] columns. Unless it may go `anywhere`, a shard goes to another holder of its expert.
    """
    gram, by_node = column_us.T @ column_us, np.array(columns.T, np.int64, order="C")
    node_us = by_node @ column_us.T  # [nodes, steps]
    moves = np.zeros((min(2 * len(limit), _MOST_MOVES), 4), np.int64)
    free, squares = limit - by_node.sum(axis=1), (node_us**2).sum(axis=1)
    return moves[: _find_moves(gram, node_us @ column_us, squares, by_node, free, tile, anywhere, moves)]


@kernel
def _find_moves(
    gram: Floats, pull: Floats, squares: Floats, columns: Ints, free: Floats, tile: int, anywhere: bool, moves: Ints
) -> int:
    """Moving x columns of e from s to t lowers the squares by 2 x (pull[s, e] - pull[t, e] - x gram[e, e])."""
    num_nodes, num_experts = columns.shape
    for turn in range(len(moves)):
        source = 0
        for node in range(num_nodes):
            if squares[node] > squares[source]:
                source = node
        best_gain, expert, target, count = 1e-9 * squares[source], -1, 0, 0
        for held in range(num_experts):
            for node in range(num_nodes if columns[source, held] and gram[held, held] > 0 else 0):
                slope = pull[source, held] - pull[node, held]
                if slope > 0 and (anywhere or columns[node, held] > 0):
                    amount = min(np.rint(slope / (2 * tile * gram[held, held])) * tile, columns[source, held])
                    if amount > free[node]:
                        amount = free[node] // tile * tile
                    gain = amount * (slope - amount * gram[held, held])
                    if gain > best_gain:
                        best_gain, expert, target, count = gain, held, node, int(amount)
        if expert < 0:
            return turn
        for node, change in ((source, -count), (target, count)):
            squares[node] += change * (2 * pull[node, expert] + change * gram[expert, expert])
            for other in range(num_experts):
                pull[node, other] += change * gram[expert, other]
            columns[node, expert] += change
            free[node] -= change
        moves[turn, 0], moves[turn, 1], moves[turn, 2], moves[turn, 3] = expert, source, target, count
    return len(moves)


def savings_us(column_us: Floats, columns: Ints, moves: Ints) -> Floats:
    """What the first one, two... of `moves` take off the busiest node in a mean step, [moves]."""
    node_us, peaks_us = column_us @ columns, np.zeros(len(moves))
    before_us = node_us.max(axis=1).mean()
    _add_peaks(column_us, moves, node_us, peaks_us)
    return np.asarray(before_us - peaks_us / len(node_us))


@kernel
def _add_peaks(column_us: Floats, moves: Ints, node_us: Floats, peaks_us: Floats) -> None:
    for step in range(len(node_us)):
        for turn in range(len(moves)):
            shifted_us = column_us[step, moves[turn, 0]] * moves[turn, 3]
            node_us[step, moves[turn, 1]] -= shifted_us
            node_us[step, moves[turn, 2]] += shifted_us
            peak_us = 0.0
            for node in range(node_us.shape[1]):
                peak_us = max(peak_us, node_us[step, node])
            peaks_us[turn] += peak_us
