"""Finding the header of CSV or TSV among titles and comments, and parsing the rows below it."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO, TextIOWrapper
from itertools import islice
from typing import Any

from ...core.errors import InputError
from .columns import Columns, is_header
from .rows import Rows

_SEPARATORS = ",\t;|"
_NUMBER = re.compile("[0-9]")
_PREAMBLE_BYTES = 1 << 16
_PREAMBLE_LINES = 100


@dataclass(frozen=True)
class Header:
    names: list[str]
    separator: str
    line: int  # Counted from 1.
    end: int  # The offset of the first byte after it.


def read_rows(data: bytes, header: Header, columns: Columns) -> Rows:
    from .cells import table_to_rows

    body = memoryview(data)[header.end :]

    def line(row: int) -> int:
        full = (number for number, cells in _records(body, header) if len(cells) == len(header.names))
        return next(islice(full, row, None), header.line + 1 + row)

    return table_to_rows(_parse(body, header, columns), columns, line)


def find_header(data: bytes) -> Header | None:
    """The last line above the data that names columns, since a title or comment may name them too."""
    header, end = None, 0
    for number, line in enumerate(data[:_PREAMBLE_BYTES].splitlines(keepends=True)[:_PREAMBLE_LINES], 1):
        end += len(line)
        text = line.decode(errors="replace").rstrip("\r\n")
        if "\0" in text:
            break
        for separator in _SEPARATORS:
            names = next(csv.reader([text], delimiter=separator))
            if is_header(names):
                header = Header(names, separator, number, end)
                break
        else:
            if header and header.separator in text and _NUMBER.search(text) and not _is_filler(text):
                break
    return header


def _is_filler(text: str) -> bool:
    """Whether a line that does not fit the header is blank or a comment. One that fits is always data."""
    return text.strip(_SEPARATORS + '" ')[:1] in ("", "#")


def _parse(body: memoryview, header: Header, columns: Columns) -> Any:
    """Parse the rows below the header into a pyarrow table."""
    import pyarrow as pa  # type: ignore[import-untyped]
    from pyarrow import csv as arrow_csv

    def on_wrong_length(row: Any) -> str:
        return "skip" if _is_filler(row.text) else "error"

    def parse(careful: bool) -> Any:
        return arrow_csv.read_csv(
            pa.BufferReader(body or b"\n"),
            arrow_csv.ReadOptions(column_names=header.names, use_threads=not careful),
            arrow_csv.ParseOptions(
                delimiter=header.separator,
                newlines_in_values=careful,
                invalid_row_handler=on_wrong_length if careful else None,
            ),
            arrow_csv.ConvertOptions(include_columns=columns.names, null_values=[""]),
        )

    with suppress(pa.ArrowInvalid):
        return parse(careful=False)
    str(body, "utf-8")  # Raise here: inside the handler, pyarrow would print the error and go on.
    try:
        return parse(careful=True)
    except pa.ArrowInvalid as error:
        for number, cells in _records(body, header):
            if len(cells) != len(header.names) and not _is_filler("".join(cells)):
                raise InputError(
                    f"line {number} has {len(cells)} cells, but the header on line {header.line} has "
                    f"{len(header.names)}. Complete or remove the line, and quote cells that hold a separator"
                ) from error
        raise InputError(f"cannot read its rows ({error!s:.200}). Check its quotes") from error


def _records(body: memoryview, header: Header) -> Iterator[tuple[int, list[str]]]:
    """Each record's line number and cells. Slow, and only for error messages: pyarrow counts no lines."""
    reader = csv.reader(TextIOWrapper(BytesIO(body), "utf-8", errors="replace", newline=""), delimiter=header.separator)
    with suppress(csv.Error):
        for cells in reader:
            yield header.line + reader.line_num, cells
