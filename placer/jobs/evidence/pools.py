"""Parts of a workload, and the pieces whose differences show how much another sample of it would differ.

Tokens of one sequence, and steps that follow each other, are alike. So a piece is whole sequences where those are
known, and otherwise a run of tokens or steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.trace import Trace
from ...cost.sequences import FEWEST_GROUPS, number_sequences

PIECES = 16
_PASSAGE_TOKENS = 256
_COUNTED_TOKENS = 1 << 14  # In one pool. More would cost time, and tell a batch nothing new.


@dataclass(frozen=True)
class Pool:
    """What batches are drawn from."""

    members: Ints  # Indices of tokens or steps.
    counts: Floats  # [layers, experts], tokens

    @classmethod
    def joined(cls, pools: Sequence["Pool"]) -> "Pool":
        return cls(np.concatenate([each.members for each in pools]), np.sum([each.counts for each in pools], axis=0))

    @property
    def shares(self) -> Floats:
        """[layers, experts]. A row sums to 1, or to 0 for a layer without tokens."""
        return np.asarray(self.counts / np.maximum(self.counts.sum(axis=1, keepdims=True), 1e-300))


def token_counts(trace: Trace, tokens: Ints, num_experts: int) -> Floats:
    """[layers, experts]"""
    ids = trace.topk_ids[spaced(tokens, _COUNTED_TOKENS)]
    counts = [np.bincount(ids[:, row].ravel(), minlength=num_experts) for row in range(ids.shape[1])]
    return np.array(counts) * (len(tokens) / len(ids))


def spaced(members: Ints, most: int) -> Ints:
    """At most so many, evenly spaced."""
    count = min(len(members), most)
    return members[(2 * np.arange(count) + 1) * len(members) // (2 * count)]


def cut_steps(steps: Ints) -> list[Ints]:
    return np.array_split(steps, min(PIECES, len(steps)))


def cut_tokens(tokens: Ints, sequence_ids: Ints | None) -> tuple[list[Ints], float]:
    """The pieces, and how many of them it takes to make an independent one."""
    if (sequence := number_sequences(sequence_ids, tokens)) is not None:
        sizes = np.bincount(sequence)
        if 2 * sizes.max() <= len(tokens):
            # Shuffled, since a file that is sorted by topic is no less a sample of all its topics.
            order = np.random.default_rng(0).permutation(len(sizes))
            ends = np.cumsum(sizes[order])
            piece = (2 * ends - sizes[order]) * PIECES // (2 * len(tokens))
            in_order = tokens[np.argsort(np.argsort(order)[sequence], kind="stable")]
            return np.split(in_order, ends[np.flatnonzero(np.diff(piece))]), 1.0
    count = min(max(len(tokens) // _PASSAGE_TOKENS, FEWEST_GROUPS), PIECES, len(tokens))
    return np.array_split(tokens, count), max(_PASSAGE_TOKENS * count / len(tokens), 1.0)


def variance_of_mean(values: Floats, sizes: Floats | Ints) -> Floats:
    """Of the mean of `values` [pieces, ...], weighted by the pieces' `sizes` [pieces]. 0 for a single piece."""
    weights = sizes / sizes.sum()
    deviations = values - np.tensordot(weights, values, 1)
    # Equal pieces make this the usual n / (n - 1).
    scale = weights**2 / np.maximum(1 - weights, 1e-9)
    return np.asarray(np.tensordot(scale, deviations**2, 1))
