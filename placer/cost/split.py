"""Dividing a trace's tokens so that figures come from tokens that shaped nothing."""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Ints
from ..core.trace import Trace

MIN_TOKENS = 512
_MIN_SEQUENCES = 7
_BLOCKS = 40
_MAX_BLOCK_TOKENS = 4096
_HELD_OUT_SHARE = 0.15


@dataclass(frozen=True)
class Split:
    """Token indices in trace order: for the search, for choosing among its results, and for reporting."""

    fit: Ints
    validation: Ints
    test: Ints
    by_sequence: bool = False

    @property
    def in_sample(self) -> bool:
        return self.fit is self.test

    @classmethod
    def whole(cls, trace: Trace) -> "Split":
        everything = np.arange(trace.num_tokens)
        return cls(everything, everything, everything)

    @classmethod
    def of(cls, trace: Trace) -> "Split":
        """Hold out 15 % twice, in whole sequences where there are enough of them and else in blocks.

        The split takes no seed, so that trying seeds cannot find a kinder test set.
        """
        if trace.num_tokens < MIN_TOKENS:
            return cls.whole(trace)
        sequence = _sequences(trace)
        blocks = np.arange(trace.num_tokens) // min(trace.num_tokens // _BLOCKS, _MAX_BLOCK_TOKENS)
        unit = blocks if sequence is None else sequence
        sizes = np.bincount(unit)
        wanted = _HELD_OUT_SHARE * trace.num_tokens
        part_of_unit = np.zeros(len(sizes), np.int8)
        held = {2: 0, 1: 0}
        for index in np.random.default_rng(0).permutation(len(sizes)).tolist():
            part = min(held, key=held.__getitem__)
            if held[part] + sizes[index] / 2 < wanted:
                part_of_unit[index] = part
                held[part] += sizes[index]
        fit, validation, test = (np.flatnonzero(part_of_unit[unit] == part) for part in range(3))
        return cls(fit, validation, test, sequence is not None)


def _sequences(trace: Trace) -> Ints | None:
    """The sequence of each token, [tokens], numbered from 0, if there are enough to hold some out."""
    if trace.sequence_ids is not None:
        _, sequence, sizes = np.unique(trace.sequence_ids, return_inverse=True, return_counts=True)
        # One long sequence among short ones would leave too little to hold out.
        short = sizes[sizes < 2 * _HELD_OUT_SHARE * trace.num_tokens]
        if len(short) >= _MIN_SEQUENCES and short.sum() >= 0.5 * trace.num_tokens:
            return sequence
    return None
