"""Pre-broadcast: which experts to copy to every node before a layer runs, and how many."""

import numpy as np

from ..core.arrays import Floats, Ints
from ..cost.prices import Prices
from .transfers import Transfers

NO_EXPERT = -1


def counts_that_fit(window_us: Floats, transfers: Transfers, most: int) -> Ints:
    """How many experts, up to `most`, can be broadcast within each of `window_us` [batches]."""
    return np.searchsorted(transfers.broadcast_us(np.arange(1, most + 1)), window_us, side="right")


def choose_copies(predicted: Floats, shares: Floats, counts: Ints, prices: Prices) -> Ints:
    """Up to `counts` [batches] experts by priority, [batches, the highest count], padded with NO_EXPERT.

    Each is the one that adds most to the busiest node, once those before it are taken off their nodes.
    `predicted` is tokens, [batches, experts], and `shares` is [experts, nodes]. An expert for which no token
    is predicted is never copied.
    """
    left_us = prices.expert_us(np.rint(predicted).astype(np.int64))
    batches = np.arange(len(left_us))
    copies = np.full((len(left_us), int(counts.max())), NO_EXPERT)
    for turn in range(copies.shape[1]):
        priority = left_us * shares.T[(left_us @ shares).argmax(axis=1)]
        expert = priority.argmax(axis=1)
        copies[:, turn] = np.where((turn < counts) & (priority[batches, expert] > 0), expert, NO_EXPERT)
        left_us[batches, expert] = 0
    return copies
