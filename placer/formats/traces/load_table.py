"""A plain table of loads: a row for each layer and a column for each expert, as CSV or as a JSON array."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ...core.arrays import Ints
from ...core.errors import InputError
from ...core.limits import MAX_EXPERTS, MAX_LAYERS
from ...core.loads import MAX_COUNT, Loads
from ...core.model import Model
from ..arrays import number_array, whole_numbers
from ..documents import decode_json
from ..files import require_file_size, utf8_bytes
from ..limits import MAX_TABLE_BYTES
from ..opened import Opened
from ..tables.columns import is_header
from ..tables.load_layout import LAYER, NUMBER, Row, find_columns, find_table, plain_label
from ..tables.separated import find_header

ORDER = 1

_GROUPED = re.compile(r"[0-9]{1,3}(?:[,'\s][0-9]{3})+(?:\.0+)?")


def matches(source: Opened) -> bool:
    """Whether it is rows of numbers, at most one for each layer. A trace has many rows for each."""
    if source.is_json:
        return re.match(rb"\s*\[\s*\[", source.head) is not None
    if b"\0" in source.head or source.members or _has_a_traces_header(source.head):
        return False
    try:
        header, rows = find_table(source.head.decode(errors="replace"))
        label = find_columns(header)[0] if header else None
    except InputError:
        return False
    return bool(rows) and (label is None or 2 * len({row.cell(label) for row in rows}) > len(rows))


def _has_a_traces_header(head: bytes) -> bool:
    """A table of loads also names layers and experts, but no tokens."""
    header = find_header(head)
    return header is not None and is_header(header.names, least=3)


def read(source: Opened, model: Model | None) -> Loads:
    require_file_size(source.file, MAX_TABLE_BYTES)
    data = utf8_bytes(source.file)
    if source.is_json:
        return Loads(whole_numbers(number_array(decode_json(data, list[list[float]])))[None], name=source.name)
    header, rows = find_table(data.decode())
    if not rows:
        raise InputError("most of it is not rows of counts. Check that it is the right file")
    if len(rows) > MAX_LAYERS:
        raise InputError(f"it has more than {MAX_LAYERS} rows. Give a row for each layer; a trace needs a header")
    width = len((header or rows[0]).cells)
    if not header and width > 3 and list(map(plain_label, rows[0].cells)) == list(map(str, range(1, width + 1))):
        raise InputError(
            f"line {rows[0].line} could be experts' numbers or counts. Name the columns e1, e2 and so on, "
            "in that line or above it"
        )
    for row in rows:
        if len(row.cells) > width:
            raise InputError(
                f"line {row.line} has {len(row.cells)} cells, but line {(header or rows[0]).line} has {width}. "
                "Give every row as many, and quote cells that hold a separator"
            )
    label, columns = find_columns(header) if header else _unnamed_columns(rows, model)
    counts = np.array([[_count(row, column) for column in columns] for row in rows], np.int64)
    if header:
        _require_one_whole_header(header, rows, columns)
    elif _is_grid(counts[:, :2]):
        raise InputError("it looks like a trace without a header. Add one, such as token,layer,expert_0,expert_1")
    elif len(columns) % 2 and _ends_in_totals(counts.T):  # Models have an even number of experts.
        counts = counts[:, :-1]
    if label is None:
        return Loads(counts[None, :-1] if _ends_in_totals(counts) else counts[None], name=source.name)
    layers = [_layer(row, label) for row in rows]
    if len(set(layers)) < len(layers):
        raise InputError(f"layer {Counter(layers).most_common(1)[0][0]} has two rows. Add them up, or remove one")
    return Loads(counts[None, np.argsort(layers)], tuple(sorted(layers)), name=source.name)


def _require_one_whole_header(header: Row, rows: Sequence[Row], columns: Sequence[int]) -> None:
    if repeat := next((row for row in rows if row.cells == header.cells), None):
        raise InputError(f"line {repeat.line} repeats the header. Keep each table in a file of its own")
    if (before := min(columns) - 1) > 0 and not header.cells[before] and rows[0].cell(before):  # It may be expert 0.
        raise InputError(f"line {header.line}: column {before + 1} has no name. Give it its expert's number")


def _ends_in_totals(counts: Ints) -> bool:
    """Whether the last row is the sum of several others."""
    return bool(counts[:-1].any(axis=1).sum() > 1 and (counts[:-1].sum(axis=0) == counts[-1]).all())


def _is_grid(pairs: Ints) -> bool:
    """Whether `pairs` [rows, 2] are every combination of some tokens and some layers, as counts never are."""
    sizes = [len(np.unique(column)) for column in pairs.T]
    return len(sizes) == 2 and min(sizes) > 1 and np.prod(sizes) == len(np.unique(pairs, axis=0)) == len(pairs)


def _unnamed_columns(rows: Sequence[Row], model: Model | None) -> tuple[int | None, list[int]]:
    width, labels = len(rows[0].cells), [LAYER.fullmatch(plain_label(row.cells[0])) for row in rows]
    labelled = all(labels) and not NUMBER.fullmatch(rows[0].cells[0])
    numbers = sorted({int(label[1]) for label in labels if label})
    distinct = len(numbers) == len(rows) and numbers[-1] < MAX_LAYERS
    # Layers are consecutive, or at least they make the width odd, which a number of experts is not.
    if not labelled and distinct and (width % 2 or numbers[-1] - numbers[0] == len(rows) - 1 > 1):
        if model is None:
            raise InputError(
                "its first column could be layer numbers or counts. Add a header such as layer,0,1,2, or give --model"
            )
        labelled = width == model.num_experts + 1
    return 0 if labelled else None, list(range(labelled, min(width, MAX_EXPERTS + 2)))


def _layer(row: Row, column: int) -> int:
    if not (label := LAYER.fullmatch(plain_label(row.cell(column)))):
        raise InputError(f"line {row.line}: {row.cell(column)!r:.40} is not a layer. Write its decoder layer index")
    return int(label[1])


def _count(row: Row, column: int) -> int:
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
