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


def group_tokens(sequence_ids: Ints | None, tokens: Ints, num_runs: int) -> Ints:
    """The same, with `num_runs` equal runs of the tokens in place of sequences that are unknown or too few."""
    sequence = number_sequences(sequence_ids, tokens)
    return np.arange(len(tokens)) * num_runs // len(tokens) if sequence is None else sequence


def positions_in_sequences(sequence_ids: Ints) -> Ints:
    """How many tokens of its own sequence come before each one, [tokens]."""
    order = np.argsort(sequence_ids, kind="stable")
    in_order, positions = sequence_ids[order], np.empty_like(order)
    positions[order] = np.arange(len(order)) - np.searchsorted(in_order, in_order)
    return positions
