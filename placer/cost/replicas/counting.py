"""Counting tokens' choices. A solve does it for millions of tokens in each layer, so it is compiled."""

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.compiled import kernel, uint64
from ...core.trace import Trace

MAX_CORRELATED_EXPERTS = 1024


def choices_of(trace: Trace, layer: int, tokens: Ints) -> Ints:
    """The experts that `tokens` [tokens] chose in a decoder layer, [tokens, top_k]."""
    choices = np.empty((len(tokens), trace.top_k), np.int16)
    _gather(trace.topk_ids[:, trace.layers.index(layer)], tokens, choices)
    return choices


def tally(choices: Ints, row_of: Ints, num_experts: int) -> Ints:
    """Tokens [rows, experts], from `choices` [tokens, top_k] and `row_of` [tokens]. Dropped choices do not count."""
    counts = np.zeros((int(row_of.max()) + 1, num_experts + 1), np.int64)
    _tally(np.ascontiguousarray(choices, np.int16), row_of, counts)
    return counts[:, 1:]


def co_activation(choices: Ints, num_experts: int) -> Floats | None:
    """The odds that a token of `choices` [tokens, top_k] has both of two experts, unless there are too many pairs."""
    if num_experts > MAX_CORRELATED_EXPERTS:
        return None
    pairs = np.zeros((num_experts, num_experts), np.int32)
    _count_pairs(np.ascontiguousarray(choices, np.int16), pairs)
    return (pairs + pairs.T) / len(choices)


@kernel
def _gather(ids: Ints, tokens: Ints, choices: Ints) -> None:
    for index in range(len(tokens)):
        token = uint64(tokens[index])
        for rank in range(choices.shape[1]):
            choices[index, rank] = ids[token, rank]


@kernel
def _tally(choices: Ints, row_of: Ints, counts: Ints) -> None:
    """The first column of `counts` collects what was dropped."""
    for token in range(len(choices)):
        row = uint64(row_of[token])
        for rank in range(choices.shape[1]):
            counts[row, uint64(choices[token, rank] + 1)] += 1


@kernel
def _count_pairs(choices: Ints, pairs: Ints) -> None:
    for token in range(len(choices)):
        for first in range(choices.shape[1]):
            row = uint64(choices[token, first])
            for second in range(first):
                pairs[row, uint64(choices[token, second])] += 1
