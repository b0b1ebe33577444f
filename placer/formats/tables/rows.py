"""Putting rows of (token, layer, experts), in any order, into a trace."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...core.arrays import Ints
from ...core.errors import InputError
from ...core.trace import Trace


@dataclass(frozen=True)
class Rows:
    """No number is negative. `line` gives the line of the file that holds a row."""

    token: Ints  # [rows]
    layer: Ints  # [rows]
    experts: Ints  # [rows, top_k]
    sequence: Ints | None  # [rows]
    line: Callable[[int], int]


def rows_to_trace(rows: Rows, name: str) -> Trace:
    """Every token needs exactly one row in every layer."""
    layers, layer = _ranks(rows.layer)
    token, num_tokens = _token_order(rows, len(layers))
    cell = token * len(layers) + layer
    if len(cell) != num_tokens * len(layers):
        raise _misfit(rows, cell, layers)
    experts, sequence = rows.experts, rows.sequence
    if not (cell[1:] > cell[:-1]).all():
        order = np.full(len(cell), -1)
        order[cell] = np.arange(len(cell))
        if order.min() < 0:
            raise _misfit(rows, cell, layers)
        experts = experts.take(order, axis=0)
        sequence = None if sequence is None else sequence[order]
    return Trace(
        experts.reshape(num_tokens, len(layers), -1),
        tuple(layers.tolist()),
        None if sequence is None else sequence[:: len(layers)].copy(),
        name=name,
    )


def _ranks(values: Ints) -> tuple[Ints, Ints]:
    """The distinct values in order, and each value's index among them. Dense values need no sort."""
    highest = int(values.max())
    if highest > 4 * len(values):
        return np.unique(values, return_inverse=True)
    present = np.zeros(highest + 1, bool)
    present[values] = True
    return np.flatnonzero(present), values if present.all() else (np.cumsum(present) - 1).take(values)


def _token_order(rows: Rows, num_layers: int) -> tuple[Ints, int]:
    """Each row's token in the trace, [rows], and the number of tokens.

    Token numbers may run through the whole file, or start again in each sequence.
    """
    tokens, token = _ranks(rows.token)
    if rows.sequence is None:
        return token, len(tokens)
    if len(tokens) * num_layers >= len(token):
        sequence_of = np.empty(len(tokens), np.int64)
        sequence_of[token] = rows.sequence
        if (sequence_of[token] == rows.sequence).all():
            return token, len(tokens)
    pairs, token = _ranks(_ranks(rows.sequence)[1] * len(tokens) + token)
    return token, len(pairs)


def _misfit(rows: Rows, cell: Ints, layers: Ints) -> InputError:
    order = np.argsort(cell, kind="stable")
    in_order = cell[order]
    if (repeated := in_order[1:] == in_order[:-1]).any():
        first, second = order[repeated.argmax() :][:2].tolist()
        return InputError(
            f"lines {rows.line(first)} and {rows.line(second)} are both token {rows.token[first]} in layer "
            f"{rows.layer[first]}. Give each token one row a layer, with all its experts; "
            "if token numbers start again in each sequence, add a sequence column"
        )
    token, layer = divmod(int(np.count_nonzero(in_order == np.arange(len(cell)))), len(layers))
    row = int((cell // len(layers) == token).argmax())
    return InputError(
        f"token {rows.token[row]} (line {rows.line(row)}) has no row for layer {layers[layer]}. "
        "Add the row, or remove the token"
    )
