"""Grouping tokens by sequence. Those of one sequence choose alike, so they count, and are held out, together."""

import numpy as np

from ..core.arrays import Ints

FEWEST_GROUPS = 4


def number_sequences(sequence_ids: Ints | None, tokens: Ints) -> Ints | None:
    """The sequence of each of `tokens`, numbered from 0, or None where sequences are unknown or too few."""
    if sequence_ids is None:
        return None
    names, sequence = np.unique(sequence_ids[tokens], return_inverse=True)
    return sequence if len(names) >= FEWEST_GROUPS else None


def equal_runs(num_tokens: int, num_runs: int) -> Ints:
    """The run of each token, to stand in for its sequence, [tokens]."""
    return np.arange(num_tokens) * num_runs // num_tokens


def positions_in_sequences(sequence_ids: Ints) -> Ints:
    """How many tokens of its own sequence come before each one, [tokens]."""
    order = np.argsort(sequence_ids, kind="stable")
    in_order, positions = sequence_ids[order], np.empty_like(order)
    positions[order] = np.arange(len(order)) - np.searchsorted(in_order, in_order)
    return positions
