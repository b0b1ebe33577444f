"""Checks and sums that the dumps of several servers need."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ...core.arrays import Ints
from ...core.errors import InputError
from ...core.loads import MAX_COUNT, Loads

_ONE_DUMP = "Keep each dump in a folder of its own, or name each file as an INPUT"


def several_dumps(evidence: str) -> InputError:
    return InputError(f"it holds more than one dump: {evidence}. {_ONE_DUMP}")


def only_part(parts: Iterable[Loads], name: str) -> Loads:
    """The dump of a format that has one file for all ranks."""
    remaining = iter(parts)
    first = next(remaining)
    if (second := next(remaining, None)) is not None:
        raise several_dumps(f"{first.name} and {second.name}")
    return replace(first, name=name)


def require_all_ranks(ranks: Sequence[int]) -> None:
    """Refuse files whose ranks repeat or leave a gap. One file alone is taken as a sample of the traffic."""
    for expected, rank in enumerate(sorted(ranks) if len(ranks) > 1 else ()):
        if rank < expected:
            raise several_dumps(f"two files are from rank {rank}")
        if rank > expected:
            raise InputError(f"it has no file from rank {expected}. Copy the files of all servers into it")


def wide_counts(counts: Ints) -> Ints:
    """Counts as int64, checked before they are added up, since a sum could hide a bad one."""
    if counts.size and not 0 <= counts.min() <= counts.max() <= MAX_COUNT:
        raise InputError(f"its counts run from {counts.min()} to {counts.max()}. Check for a counter that overflowed")
    return counts.astype(np.int64, copy=False)


def fold_slots(counts: Ints, slot_to_expert: Ints) -> Ints:
    """Add up `counts` [steps, layers, slots] by `slot_to_expert` [layers, slots]: [steps, layers, experts]."""
    folded = np.zeros((*counts.shape[:2], int(slot_to_expert.max()) + 1), np.int64)
    rows = np.arange(len(slot_to_expert))
    for slot, experts in enumerate(slot_to_expert.T):
        folded[:, rows, experts] += counts[:, :, slot]
    return folded
