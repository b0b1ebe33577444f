"""The compiled loops of capacity-limited routing: admitting choices, and rerouting those that overflow."""

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.compiled import kernel, uint64

_CHUNK_SCORES = 1 << 22


def admit(chosen: Ints, num_experts: int, group_size: int, places: int) -> Ints:
    """`chosen` [batches, batch, top_k], with -1 for each choice that finds its expert full."""
    served = np.empty_like(chosen)
    _admit(chosen, group_size, places, np.empty(num_experts, np.int64), served)
    return served


def reroute(served: Ints, tokens: Ints, scores: Floats, group_size: int, places: int) -> None:
    """Give each dropped choice in `served` [batches, batch, top_k] the best-scoring expert that has room, if any.

    `tokens` [batches, batch] are rows of `scores` [trace tokens, experts]. Only places that no token chose for
    itself are handed out, again to first choices before second ones, and no token gets an expert twice.
    """
    (num_batches, batch, _), num_experts = served.shape, scores.shape[1]
    stride = max(_CHUNK_SCORES // num_experts // group_size, 1) * group_size
    for index in range(num_batches):
        for start in range(0, batch, stride):
            part = served[index, start : start + stride]
            short = (part < 0).any(axis=1)
            if short.any():
                wanted = scores[tokens[index, start : start + stride][short]].astype(np.float32)
                _reroute(part, wanted, np.cumsum(short) - 1, group_size, places, np.empty(num_experts, np.int64))


@kernel
def _admit(chosen: Ints, group_size: int, places: int, room: Ints, served: Ints) -> None:
    num_batches, batch, top_k = chosen.shape
    for index in range(num_batches):
        for first in range(0, batch, group_size):
            mine, taken = chosen[index, first : first + group_size], served[index, first : first + group_size]
            for expert in range(len(room)):
                room[expert] = places
            for rank in range(top_k):
                for token in range(len(mine)):
                    expert = mine[token, rank]
                    room[uint64(expert)] = left = room[uint64(expert)] - 1
                    taken[token, rank] = expert | (left >> 63)  # Without a branch, which could not be predicted.


@kernel
def _reroute(served: Ints, scores: Floats, row_of: Ints, group_size: int, places: int, room: Ints) -> None:
    """`served` is [tokens, top_k], and `row_of` [tokens] leads to the scores of those that lack an expert."""
    num_tokens, top_k = served.shape
    for first in range(0, num_tokens, group_size):
        last = min(first + group_size, num_tokens)
        for expert in range(len(room)):
            room[expert] = places
        for token in range(first, last):
            for expert in served[token]:
                if expert >= 0:
                    room[expert] -= 1
        for rank in range(top_k):
            for token in range(first, last):
                if served[token, rank] >= 0:
                    continue
                mine, best = scores[row_of[token]], -1
                for expert in range(len(room)):
                    if room[expert] > 0 and (best < 0 or mine[expert] > mine[best]):
                        held = False
                        for other in served[token]:
                            held |= other == expert
                        best = best if held else expert
                if best >= 0:
                    served[token, rank] = best
                    room[best] -= 1
