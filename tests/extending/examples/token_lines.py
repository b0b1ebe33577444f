"""An example for formats/traces/: `ROUTING TOP_K`, and then a line of expert ids for each token."""

import numpy as np

from ...core.errors import InputError
from ...core.model import Model
from ...core.trace import Trace
from ..files import utf8_bytes
from ..opened import Opened

ORDER = 0


def matches(source: Opened) -> bool:
    return source.head.startswith(b"ROUTING ")


def read(source: Opened, model: Model | None) -> Trace:
    title, *lines = utf8_bytes(source.file).splitlines()
    try:
        ids = np.loadtxt(lines, int, ndmin=2)
        ids = ids.reshape(len(ids), -1, int(title.removeprefix(b"ROUTING ")))
    except ValueError as error:
        raise InputError(f"{error}. Give every token top-k whole numbers for each layer") from error
    return Trace(ids, name=source.name)
