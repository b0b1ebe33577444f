"""A plain table of loads: a row for each layer and a column for each expert, as CSV or as a JSON array."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import StringIO

import numpy as np

from ..core.arrays import Ints
from ..core.errors import InputError
from ..core.limits import MAX_EXPERTS, MAX_LAYERS
from ..core.loads import MAX_COUNT, Loads
from ..core.model import Model
from .arrays import number_array, whole_numbers
from .documents import decode_json
from .files import utf8_bytes
from .limits import MAX_TABLE_BYTES, require_size
from .opened import Opened
from .traces.delimited import has_all_columns

_SEPARATORS = "\t;|, "
_NUMBER = re.compile(r"[+-]?[0-9][0-9.,'\s]*(?:[eE][+-]?[0-9]+)?")
_LAYER = re.compile(r"(?:layer|l)?[\s_]*([0-9]{1,4})(?:[.,]0+)?", re.IGNORECASE)
_LAYER_HEADER = re.compile(r"(?:(?:moe|decoder)?layers?(?:id|idx|index|experts?)?)?")
_EXPERT_HEADER = re.compile(r"(?:experts?|e)?([0-9]{1,4})")
_TOTAL = re.compile(r"(?:grand)?totals?|sum")
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # Spreadsheets' errors, such as #DIV/0!, are not comments.
_GROUPED = re.compile(r"[0-9]{1,3}(?:[,'\s][0-9]{3})+(?:\.0+)?")


@dataclass(frozen=True)
class _Row:
    line: int
    cells: list[str]  # Without the empty ones at the end.

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def matches(source: Opened) -> bool:
    """Whether it is rows of numbers, at most one for each layer. A trace has many rows for each."""
    if source.is_json:
        return re.match(rb"\s*\[\s*\[", source.head) is not None
    if b"\0" in source.head or source.members or has_all_columns(source.head):
        return False
    try:
        header, rows = _find_table(source.head.decode(errors="replace"))
        label = _columns(header)[0] if header else None
    except InputError:
        return False
    return bool(rows) and (label is None or 2 * len({row.cell(label) for row in rows}) > len(rows))


def read(source: Opened, model: Model | None) -> Loads:
    data = utf8_bytes(source.file)
    require_size(len(data), MAX_TABLE_BYTES)
    if source.is_json:
        return Loads(whole_numbers(number_array(decode_json(data, list[list[float]])))[None], name=source.name)
    header, rows = _find_table(data.decode())
    if len(rows) > MAX_LAYERS:
        raise InputError(f"it has more than {MAX_LAYERS} rows. Give a row for each layer; a trace needs a header")
    width = len((header or rows[0]).cells)
    for row in rows:
        if len(row.cells) > width:
            raise InputError(
                f"line {row.line} has {len(row.cells)} cells, but line {(header or rows[0]).line} has {width}. "
                "Give every row as many, and quote cells that hold a separator"
            )
    label, columns = _columns(header) if header else _unnamed_columns(rows, model)
    counts = np.array([[_count(row, column) for column in columns] for row in rows], np.int64)
    if not header and _is_grid(counts[:, :2]):
        raise InputError("it looks like a trace without a header. Add one, such as token,layer,expert_0,expert_1")
    if label is None:
        return Loads(counts[None], name=source.name)
    layers = [_layer(row, label) for row in rows]
    if len(set(layers)) < len(layers):
        raise InputError(f"layer {Counter(layers).most_common(1)[0][0]} has two rows. Add them up, or remove one")
    return Loads(counts[None, np.argsort(layers)], tuple(sorted(layers)), name=source.name)


def _is_grid(pairs: Ints) -> bool:
    """Whether `pairs` [rows, 2] are every combination of some tokens and some layers, as counts never are."""
    sizes = [len(np.unique(column)) for column in pairs.T]
    return min(sizes) > 1 and np.prod(sizes) == len(np.unique(pairs, axis=0)) == len(pairs) and len(sizes) == 2


def _key(cell: str) -> str:
    return re.sub(r"[\W_]+", "", cell).lower()


def _is_data(cells: Sequence[str]) -> bool:
    """Whether most cells are numbers, so that a row with one bad cell is reported and not skipped."""
    return len(cells) > 1 and 2 * sum(_NUMBER.fullmatch(cell) is not None for cell in cells) >= len(cells)


def _find_table(text: str) -> tuple[_Row | None, list[_Row]]:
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
    first = next(index for index, row in enumerate(rows) if _is_data(row.cells) and _fills(row, widest))
    if _counts_up(rows[first].cells):
        first += 1
    elif first and not _fills(rows[first - 1], widest):
        rows, first = rows[first:], 0
    table = rows[max(first - 1, 0) :]
    margin = min(next(index for index, cell in enumerate(row.cells) if cell) for row in table)
    table = [_Row(row.line, row.cells[margin:]) for row in table]
    data = [row for row in table[bool(first) :] if not _TOTAL.fullmatch(_key(row.cells[0]))]
    return table[0] if first else None, data


def _fills(row: _Row, width: int) -> bool:
    """Whether a row is too wide for a title."""
    return 2 * sum(map(bool, row.cells)) > width


def _counts_up(cells: Sequence[str]) -> bool:
    """Whether a row of numbers is a header, as pandas writes one: 0, 1, 2 and so on."""
    keys = [key for key in map(_key, cells) if not _LAYER_HEADER.fullmatch(key) and not _TOTAL.fullmatch(key)]
    starts = (0, 1) if not _NUMBER.fullmatch(cells[0]) and not _LAYER.fullmatch(cells[0]) else (0,)
    return len(keys) > 1 and any(keys == list(map(str, range(start, start + len(keys)))) for start in starts)


def _split(text: str, separator: str) -> list[_Row]:
    reader = csv.reader(StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows = []
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not _COMMENT.match(cells[0]):
                rows.append(_Row(reader.line_num, cells))
            elif cells and not rows:  # NumPy writes its header as a comment.
                with suppress(InputError):
                    _columns(header := _Row(reader.line_num, cells))
                    rows.append(header)
    except csv.Error:
        return []
    return rows


def _columns(header: _Row) -> tuple[int | None, list[int]]:
    """The column that names the layers, if any, and the column of each expert."""
    keys = [_key(cell) for cell in header.cells]
    named = next((column for column, key in enumerate(keys) if key and _LAYER_HEADER.fullmatch(key)), None)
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


def _unnamed_columns(rows: Sequence[_Row], model: Model | None) -> tuple[int | None, list[int]]:
    width, labels = len(rows[0].cells), [_LAYER.fullmatch(row.cells[0]) for row in rows]
    labelled = all(labels) and not _NUMBER.fullmatch(rows[0].cells[0])
    steps = np.diff([int(label[1]) for label in labels if label])
    if not labelled and all(labels) and len(rows) > 2 and (steps == 1).all():
        if model is None:
            raise InputError(
                "its first column could be layer numbers or counts. Add a header such as layer,0,1,2, or give --model"
            )
        labelled = width == model.num_experts + 1
    return 0 if labelled else None, list(range(labelled, min(width, MAX_EXPERTS + 2)))


def _layer(row: _Row, column: int) -> int:
    if not (label := _LAYER.fullmatch(row.cell(column))):
        raise InputError(f"line {row.line}: {row.cell(column)!r:.40} is not a layer. Write its decoder layer index")
    return int(label[1])


def _count(row: _Row, column: int) -> int:
    """Counts are whole, so 1,234 has a thousands separator. 1.234 may have one too, and is refused."""
    cell = text = row.cell(column)
    if _GROUPED.fullmatch(cell):
        text = re.sub(r"[,'\s]", "", cell)
    try:
        count = float(re.sub(",00?$", "", text))
    except ValueError:
        count = -1.0
    if not (0 <= count <= MAX_COUNT and count.is_integer()) or re.fullmatch(r"[1-9][0-9]{0,2}\.000", cell):
        raise InputError(
            f"line {row.line}: column {column + 1} is {cell!r:.40}. Write a whole number of tokens, 0 or more, "
            "in plain digits"
        )
    return int(count)
