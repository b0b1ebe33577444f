"""Finding the header and the rows of a table of loads, among titles, comments and totals."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import StringIO

from ...core.errors import InputError
from ...core.limits import MAX_EXPERTS, MAX_LAYERS

_SEPARATORS = "\t;|, "
NUMBER = re.compile(r"[+-]?[0-9][0-9.,'\s]*(?:[eE][+-]?[0-9]+)?")
LAYER = re.compile(r"(?:layer|l)?[\s_]*([0-9]{1,4})", re.IGNORECASE)
_WHOLE_FLOAT = re.compile(r"[0-9]{1,4}[.,]0+|[0-9](?:[.,][0-9]+)?[eE]\+?0?[0-3]")
_LAYER_HEADER = re.compile(r"(?:(?:moe|decoder)?layers?(?:id|idx|index|experts?)?)?")
_EXPERT_HEADER = re.compile(r"(?:experts?|e)?([0-9]{1,4})")
_TOTAL = re.compile(r"(?:grand)?totals?|sum")
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # Spreadsheets' errors, such as #DIV/0!, are not comments.


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]  # Without the empty ones at the end.

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def plain_label(label: str) -> str:
    """A layer's or expert's number in digits, if it is written as 3.0 or 3e+00."""
    return f"{float(label.replace(',', '.')):g}" if _WHOLE_FLOAT.fullmatch(label) else label


def _key(cell: str) -> str:
    return re.sub(r"[\W_]+", "", plain_label(cell)).lower()


def _is_data(cells: Sequence[str]) -> bool:
    """Whether most cells are numbers, so that a row with one bad cell is reported and not skipped."""
    return len(cells) > 1 and 2 * sum(NUMBER.fullmatch(cell) is not None for cell in cells) >= len(cells)


def find_table(text: str) -> tuple[Row | None, list[Row]]:
    """The header, if any, and the rows of data. Titles, comments, empty rows and columns and totals are left out."""
    for separator in _SEPARATORS:
        rows = _split(text, separator) if separator in text else []
        first = next((index for index, row in enumerate(rows) if _is_data(row.cells)), None)
        # A title may hold a number too, but the rest of a table is mostly data.
        if first is not None and 2 * sum(_is_data(row.cells) for row in rows[first:]) > len(rows) - first:
            break
    else:
        return None, []
    widest = max(len(row.cells) for row in rows if _is_data(row.cells))
    # Numbers alone are no title, but a row that was cut short.
    first = next(
        index
        for index, row in enumerate(rows)
        if _is_data(row.cells) and (_fills(row, widest) or all(map(NUMBER.fullmatch, filter(None, row.cells))))
    )
    if _counts_up(rows[first].cells):
        first += 1
    elif first and not _fills(rows[first - 1], widest):
        rows, first = rows[first:], 0
    table = rows[max(first - 1, 0) :]
    margin = min(next(index for index, cell in enumerate(row.cells) if cell) for row in table)
    table = [Row(row.line, row.cells[margin:]) for row in table]
    data = [row for row in table[bool(first) :] if not _TOTAL.fullmatch(_key(row.cells[0]))]
    return table[0] if first else None, data


def _fills(row: Row, width: int) -> bool:
    """Whether a row is too wide for a title."""
    return 2 * sum(map(bool, row.cells)) > width


def _counts_up(cells: Sequence[str]) -> bool:
    """Whether a row of numbers is a header, as pandas writes one: 0, 1, 2 and so on."""
    keys = [key for key in map(_key, cells) if not _LAYER_HEADER.fullmatch(key) and not _TOTAL.fullmatch(key)]
    starts = (0, 1) if not NUMBER.fullmatch(cells[0]) and not LAYER.fullmatch(cells[0]) else (0,)
    return len(keys) > 1 and any(keys == list(map(str, range(start, start + len(keys)))) for start in starts)


def _split(text: str, separator: str) -> list[Row]:
    reader = csv.reader(StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows: list[Row] = []
    try:
        for cells in reader:
            if len(rows) > 2 * MAX_LAYERS or len(cells) > 2 * MAX_EXPERTS + 2:
                raise InputError(f"it has far more than {MAX_LAYERS} rows or {MAX_EXPERTS} columns. Check the file")
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not _COMMENT.match(cells[0]):
                rows.append(Row(reader.line_num, cells))
            elif cells and not rows:  # NumPy writes its header as a comment.
                with suppress(InputError):
                    find_columns(header := Row(reader.line_num, cells))
                    rows.append(header)
    except csv.Error:
        return []
    return rows


def find_columns(header: Row) -> tuple[int | None, list[int]]:
    """The column that names the layers, if any, and the column of each expert."""
    keys = [_key(cell) for cell in header.cells]
    layers = [column for column, key in enumerate(keys) if key and _LAYER_HEADER.fullmatch(key)]
    named = min(layers, key=lambda column: keys[column].startswith("moe"), default=None)  # Decoder indices first.
    label = 0 if named is None and not keys[0] else named  # pandas leaves its index without a name.
    experts = []
    for column, key in enumerate(keys):
        if numbered := _EXPERT_HEADER.fullmatch(key):
            experts.append((int(numbered[1]), column))
        elif named is None and column != label and not _TOTAL.fullmatch(key):  # It could be a trace's token.
            raise InputError(f"line {header.line}: {header.cells[column]!r:.40} is not an expert's number. Remove it")
    numbers = sorted(number for number, _ in experts)
    if not numbers or numbers[0] > 1 or numbers != list(range(numbers[0], numbers[0] + len(numbers))):
        raise InputError(f"line {header.line}: number the experts' columns from 0 or 1, without gaps or repeats")
    return label, [column for _, column in sorted(experts)]
