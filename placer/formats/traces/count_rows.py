"""Loads as a database or a group-by writes them: CSV with a row for each layer and expert, and perhaps each step."""

import numpy as np

from ...core.arrays import Ints
from ...core.errors import InputError
from ...core.loads import Loads
from ...core.model import Model
from ..files import utf8_bytes
from ..opened import Opened
from ..tables.columns import find_count_columns
from ..tables.rows import Rows
from ..tables.separated import find_header, read_rows

ORDER = 5


def matches(source: Opened) -> bool:
    header = find_header(source.head)
    return header is not None and find_count_columns(header.names) is not None


def read(source: Opened, model: Model | None) -> Loads:
    data = utf8_bytes(source.file)
    header = find_header(data)
    assert header is not None
    columns = find_count_columns(header.names)
    assert columns is not None
    return _to_loads(read_rows(data, header, columns), source.name)


def _to_loads(rows: Rows, name: str) -> Loads:
    """Every count needs a row: a missing one could be a zero, or a file that was cut short."""
    if rows.experts.shape[1] > 1:
        raise InputError(f"line {rows.line(0)} counts several experts together. Give each a row")
    expert = rows.experts[:, 0].astype(np.int64)
    first = min(int(expert.min()), 1)
    if first and expert.max() % 2:  # Models have an even number of experts, so these did not start at 1.
        first = 0
    steps, step = np.unique(np.zeros_like(expert) if rows.sequence is None else rows.sequence, return_inverse=True)
    layers, layer = np.unique(rows.layer, return_inverse=True)
    shape = (len(steps), len(layers), int(expert.max()) + 1 - first)
    cell: Ints = np.ravel_multi_index((step, layer, expert - first), shape)
    order = np.argsort(cell, kind="stable")
    if (repeated := np.diff(cell[order]) == 0).any():
        one, other = order[repeated.argmax() :][:2].tolist()
        raise InputError(
            f"lines {rows.line(one)} and {rows.line(other)} both count expert {expert[one]} of layer "
            f"{rows.layer[one]}. Add them up, or tell them apart in a step column"
        )
    if len(cell) < np.prod(shape):
        at = np.unravel_index(np.count_nonzero(cell[order] == np.arange(len(cell))), shape)
        raise InputError(
            f"it has no row for expert {at[2] + first} of layer {layers[at[1]]}"
            f"{f' in step {steps[at[0]]}' * (len(steps) > 1)}. Add one, with the count 0 if it had no tokens"
        )
    return Loads(rows.token[order].reshape(shape), tuple(layers.tolist()), name=name)
