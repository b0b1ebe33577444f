"""Reading a workload, whichever kind of trace or dump holds it."""

import codecs
from pathlib import Path

from ..core.errors import InputError
from ..core.loads import Loads
from ..core.model import Model
from ..core.trace import Trace
from . import traces
from .dumps import logical_count
from .files import reading
from .limits import MAX_TRACE_BYTES
from .presets import presets

_HEAD_BYTES = 1 << 16
_SAMPLES = {"sample": "granite", "sample-scores": "granite-scores"}


def read_workload(path: str | Path, model: Model | None = None) -> Trace | Loads:
    """Read a trace or loads in any known format, gzipped or not. The content decides, not the name.

    `sample` and `sample-scores` are the bundled traces, unless there is a file of that name. `model` only
    helps to decode: `for_model` checks the result against it.
    """
    bundled = str(path) in _SAMPLES and not Path(path).is_file()
    with reading(presets("samples", ".npz")[_SAMPLES[str(path)]] if bundled else path, MAX_TRACE_BYTES) as file:
        head = file.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
        file.seek(0)
        if logical_count.matches(head):
            return logical_count.read(file, str(path))
        if trace_format := traces.find_format(head):
            return trace_format.read(file, str(path))
        raise InputError(
            "it is not a trace in a known format. Use .npz, .npy, or UTF-8 text: HD-MoE JSON, JSON Lines, "
            "or CSV with a header such as token,layer,expert_0,expert_1"
        )
