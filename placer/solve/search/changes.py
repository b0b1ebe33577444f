"""The rows that a move has touched, so that only those are priced again."""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Bools, Ints
from ...core.compiled import step


class Changes(NamedTuple):
    changed: Bools  # [rows]
    items: Ints  # [rows], of which the first `size` are the changed rows
    size: Ints  # [1]


def no_changes(num_rows: int) -> Changes:
    return Changes(np.zeros(num_rows, bool), np.zeros(num_rows, np.int32), np.zeros(1, np.int64))


@step
def note(changes: Changes, row: int) -> bool:
    """Record a row, and tell whether it is new."""
    if changes.changed[row]:
        return False
    changes.changed[row] = True
    changes.items[changes.size[0]] = row
    changes.size[0] += 1
    return True


@step
def forget(changes: Changes) -> None:
    for index in range(changes.size[0]):
        changes.changed[changes.items[index]] = False
    changes.size[0] = 0
