"""Turning the cells of a parsed table into numbers, however they were written.

Importing this module loads pyarrow, so the formats import it only when they read.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.compute as pc  # type: ignore[import-untyped]

from ...core.arrays import Bools, Ints
from ...core.errors import InputError
from ...core.limits import MAX_EXPERTS, MAX_LAYERS
from .columns import Columns
from .rows import Rows

_MAX_NUMBER = 2**53  # Floats hold every whole number below this.
_DECIMAL = r"^\+?[0-9]+(\.[0-9]*)?([eE][+-]?[0-9]+)?$"


def table_to_rows(table: pa.Table, columns: Columns, line: Callable[[int], int]) -> Rows:
    """`line` gives the file's line for a row of `table`. Rows with only empty cells are dropped."""
    cells = {name: _trimmed(table[name]) for name in columns.names}
    if all(column.null_count for column in cells.values()):
        kept = pc.indices_nonzero(reduce(pc.or_, map(pc.is_valid, cells.values())))
        cells = {name: column.take(kept) for name, column in cells.items()}
        line = _through(kept, line)
    if not len(cells[columns.token]):
        raise InputError("it has no rows of data. Check the step that wrote it")
    column = {name: _Column(name.strip(), values, line) for name, values in cells.items()}
    if len(columns.experts) == 1:
        experts = column[columns.experts[0]].expert_lists()
    else:
        experts = np.stack([column[name].expert_ids() for name in columns.experts], axis=1)
    return Rows(
        token=column[columns.token].numbers(_MAX_NUMBER),
        layer=column[columns.layer].numbers(MAX_LAYERS),
        experts=experts,
        sequence=column[columns.sequence].labels() if columns.sequence else None,
        line=line,
    )


def _through(kept: pa.Array, line: Callable[[int], int]) -> Callable[[int], int]:
    return lambda row: line(kept[row].as_py())


def _is_number(cells: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type))


def _trimmed(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Numbers and lists as they are; anything else as text without padding, and null where blank."""
    if _is_number(cells) or pa.types.is_list(cells.type):
        return cells
    try:
        text = pc.ascii_trim_whitespace(cells.cast(pa.string()))
    except pa.ArrowInvalid as error:
        raise InputError("it is not UTF-8 text. Check the file, or save it as UTF-8") from error
    blank = pc.equal(text, "")
    return pc.if_else(blank, None, text) if pc.any(blank).as_py() else text


@dataclass(frozen=True)
class _Column:
    name: str
    cells: pa.ChunkedArray
    line: Callable[[int], int]

    def __post_init__(self) -> None:
        if self.cells.null_count:
            row = int(self.cells.is_null().to_numpy().argmax())
            raise InputError(f"line {self.line(row)}: {self.name} is missing. Fill it in")

    def numbers(self, limit: int) -> Ints:
        """Whole numbers from 0 up to, but not including, `limit`, as int64 [rows]."""
        values = (self.cells if _is_number(self.cells) else self._parsed(limit)).to_numpy()
        if not (values.min() >= 0 and values.max() < limit):
            self._refuse(~((values >= 0) & (values < limit)), limit)
        whole: Ints = values.astype(np.int64, copy=False)
        if values.dtype.kind == "f":
            self._refuse(whole != values, limit)
        return whole

    def expert_ids(self) -> Ints:
        return self.numbers(MAX_EXPERTS).astype(np.uint16)

    def expert_lists(self) -> Ints:
        """[rows, top_k], from lists or from text such as `5 1`, `5;1` or `[5, 1]`."""
        if _is_number(self.cells):
            return self.expert_ids()[:, None]
        lists = self.cells if pa.types.is_list(self.cells.type) else self._split()
        lengths = pc.list_value_length(lists).to_numpy()
        top_k = int(lengths[0])
        if (wrong := (lengths != top_k) | (lengths == 0)).any():
            row = int(wrong.argmax())
            raise InputError(
                f"line {self.line(row)}: {self.name} lists {lengths[row]} experts, and the first row "
                f"{top_k}. Every row needs the same number, and at least one"
            )
        flat = _Column(f"one of {self.name}", pc.list_flatten(lists), lambda item: self.line(item // top_k))
        return flat.expert_ids().reshape(-1, top_k)

    def labels(self) -> Ints:
        """A number for each row's label, [rows]: the label itself where all are counts, else its rank."""
        if _is_number(self.cells):
            values = self.cells.to_numpy()
            if values.min() >= 0 and values.max() < _MAX_NUMBER:
                return self.numbers(_MAX_NUMBER)
        distinct = self.cells.unique()
        text = distinct.cast(pa.string()).to_pylist()
        # Shorter labels come first, so that req-9 precedes req-10.
        order = sorted(range(len(text)), key=lambda index: (len(text[index]), text[index]))
        ranks: Ints = pc.index_in(self.cells, distinct.take(order)).to_numpy().astype(np.int64)
        return ranks

    def _split(self) -> pa.ChunkedArray:
        text = pc.ascii_trim(self.cells, "[]() ")
        first = text[0].as_py()
        for separator in ",;|":
            if separator in first:
                return pc.split_pattern(text, separator)
        return pc.ascii_split_whitespace(text)

    def _parsed(self, limit: int) -> pa.ChunkedArray:
        text = pc.ascii_trim_whitespace(self.cells)
        try:
            return text.cast(pa.int64())
        except pa.ArrowInvalid:
            # A decimal comma is taken only before one or two zeros: 1,000 could be a thousand.
            text = pc.replace_substring_regex(text, ",00?$", "")
            self._refuse(~pc.match_substring_regex(text, _DECIMAL).to_numpy(), limit)
            return text.cast(pa.float64())

    def _refuse(self, wrong: Bools, limit: int) -> None:
        if wrong.any():
            row = int(wrong.argmax())
            bounds = "0 or more, in plain digits" if limit == _MAX_NUMBER else f"from 0 to {limit - 1}"
            raise InputError(
                f"line {self.line(row)}: {self.name} is {self.cells[row].as_py()!r:.40}. Write a whole number, {bounds}"
            )
