"""CSV and TSV with a row for each token and layer."""

from ...core.model import Model
from ...core.trace import Trace
from ..files import utf8_bytes
from ..opened import Opened
from ..tables.columns import find_columns
from ..tables.rows import rows_to_trace
from ..tables.separated import find_header, read_rows

ORDER = 6


def matches(source: Opened) -> bool:
    return find_header(source.head) is not None


def read(source: Opened, model: Model | None) -> Trace:
    data = utf8_bytes(source.file)
    header = find_header(data)
    assert header is not None
    return rows_to_trace(read_rows(data, header, find_columns(header.names)), source.name)
