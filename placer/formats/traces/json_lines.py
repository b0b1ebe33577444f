"""JSON Lines with an object for each token and layer."""

import re
from collections.abc import Iterator
from io import BytesIO
from itertools import islice
from typing import Any

import msgspec

from ...core.errors import InputError
from ...core.model import Model
from ...core.trace import Trace
from ..files import utf8_bytes
from ..opened import Opened
from ..tables.columns import Columns, find_columns, is_header
from ..tables.rows import rows_to_trace

ORDER = 3

_PREAMBLE_LINES = 100
_MAX_LINE_BYTES = 1 << 16
_NOT_A_RECORD = re.compile(rb"\s*(#|//|$)")


def matches(source: Opened) -> bool:
    return _first_record(source.head) is not None


def read(source: Opened, model: Model | None) -> Trace:
    from ..tables.cells import table_to_rows

    data = utf8_bytes(source.file)
    found = _first_record(data)
    assert found is not None
    start, record = found
    columns = find_columns(list(record))
    table = _parse_uniform(memoryview(data)[start:], record, columns)
    if table is None:
        table = _parse_any(data, start, columns)

    def line(row: int) -> int:
        return next(islice(_lines(data, start), row, None), (row + 1,))[0]

    return rows_to_trace(table_to_rows(table, columns, line), source.name)


def _first_record(data: bytes) -> tuple[int, dict[str, Any]] | None:
    """The offset at which the rows start, and the first whole one. Titles and metadata may come before."""
    stream = BytesIO(data)
    objects, broken = [], []
    for _ in range(_PREAMBLE_LINES):
        start, text = stream.tell(), stream.readline(_MAX_LINE_BYTES)
        try:
            record = msgspec.json.decode(text, type=dict[str, Any])
        except (msgspec.DecodeError, UnicodeDecodeError):
            if text.lstrip().startswith(b"{"):
                broken.append(start)
            continue
        if is_header(list(record)):
            # A broken row is no title: start at it, so that it is reported.
            return min([start, *broken]), record
        objects.append((start, record))
    # Objects on several lines are JSON Lines whatever their keys, and `find_columns` says what they lack.
    return objects[1] if len(objects) > 1 and not broken else None


def _parse_uniform(body: memoryview, first: dict[str, Any], columns: Columns) -> Any:
    """Parse into a pyarrow table if every record has the types of the first, else return None."""
    import pyarrow as pa  # type: ignore[import-untyped]
    from pyarrow import json as arrow_json

    def arrow_type(name: str) -> Any:
        if isinstance(first[name], list) and columns.experts == (name,):
            return pa.list_(pa.float64() if float in map(type, first[name]) else pa.int16())
        return {int: pa.int64(), float: pa.float64()}.get(type(first[name]), pa.string())

    schema = pa.schema([(name, arrow_type(name)) for name in columns.names])
    options = arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    try:
        return arrow_json.read_json(pa.BufferReader(body), parse_options=options)
    except pa.ArrowInvalid:
        return None


def _parse_any(data: bytes, start: int, columns: Columns) -> Any:
    """Parse a line at a time into a pyarrow table of text, or say which line is not JSON."""
    import pyarrow as pa

    cells: dict[str, list[str | None]] = {name: [] for name in columns.names}
    list(_records(data, data.rfind(b"\n", 0, -1) + 1))  # A file that was cut short is refused at once.
    for record in _records(data, start):
        for name, column in cells.items():
            value = record.get(name)
            column.append(None if value is None else str(value).replace("'", ""))
    return pa.table({name: pa.array(column, pa.string()) for name, column in cells.items()})


def _records(data: bytes, start: int) -> Iterator[dict[str, Any]]:
    decoder = msgspec.json.Decoder(dict[str, Any])
    for number, text in _lines(data, start):
        try:
            yield decoder.decode(text)
        except msgspec.DecodeError as error:
            raise InputError(f"line {number}: {error}. Write one whole JSON object a line") from error


def _lines(data: bytes, start: int) -> Iterator[tuple[int, bytes]]:
    """The number and text of each line from offset `start` on, other than blanks and comments."""
    stream = BytesIO(data)
    stream.seek(start)
    for number, text in enumerate(stream, data.count(b"\n", 0, start) + 1):
        if not _NOT_A_RECORD.match(text):
            yield number, text
