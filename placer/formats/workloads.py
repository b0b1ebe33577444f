"""Reading a workload, whichever kind of trace or dump holds it."""

import os
from contextlib import suppress
from pathlib import Path

from ..core.errors import InputError
from ..core.loads import Loads
from ..core.model import Model
from ..core.replicas import ReplicaPlan
from ..core.trace import Trace
from . import dumps, traces
from .dumps import tensorrt_llm
from .limits import MAX_TRACE_BYTES
from .models import ModelLike, as_model
from .opened import Opened, opened
from .plans import read_plan
from .presets import SAMPLES, sample_path, suggestion
from .runtimes import is_placement, read_runtime_plan


def read_workload(
    path: str | Path, model: ModelLike | None = None, placement: ReplicaPlan | str | Path | None = None
) -> Trace | Loads:
    """Read a trace, loads, or the folder of one dump's files. The content decides the format, not the name.

    `sample` and `sample-scores` are the bundled traces, unless there is a file of that name. `model` only
    helps to decode: `for_model` checks the result against it. `placement` is what TensorRT-LLM ran while it
    counted slots. Other formats count experts or carry their own placement, and ignore it.
    """
    model, file = as_model(model), sample_path(path) or path
    if not os.path.lexists(file) and not Path(file).suffix and (nearest := suggestion(str(file), SAMPLES)):
        raise InputError(f"{path}: there is no such file. {nearest}That is a bundled trace")
    if Path(file).is_dir():
        return dumps.read_folder(Path(file), model, _replicas(placement, model), is_workload)
    with opened(file, MAX_TRACE_BYTES, str(path)) as source:
        return _read_file(source, model)


def read_trace(path: str | Path, model: ModelLike | None = None) -> Trace:
    """Read which experts each token chose. Like `read_workload`, but counts alone are refused."""
    workload = read_workload(path, model)
    if not isinstance(workload, Trace):
        raise InputError(
            f"{path}: it holds loads (tokens counted per expert), not the experts that each token chose. "
            "Use a token trace here; `placer solve`, `evaluate` and `inspect` take loads too"
        )
    return workload


def is_workload(path: Path) -> bool:
    """Whether a file is a dump or a part of one, or can be read as a trace or loads."""
    with suppress(InputError):
        return dumps.is_part(path) or bool(read_workload(path))
    return False


def _read_file(source: Opened, model: Model | None) -> Trace | Loads:
    if is_placement(source):
        raise InputError("it is a placement, not a trace or loads. Check the order of the arguments")
    if dump_format := dumps.find_format(source):
        return dump_format.join([dump_format.read_part(source, model)], source.name)
    if tensorrt_llm.is_part(source):
        raise InputError("it is one file of TensorRT-LLM's statistics. Name their folder")
    if trace_format := traces.find_format(source):
        return trace_format.read(source, model)
    raise InputError(
        "it is not a trace or loads in a known format. Use a server's dump, .npz, .npy, or UTF-8 text: HD-MoE JSON, "
        "JSON Lines, or CSV with a header such as token,layer,expert_0,expert_1 (a trace) or layer,0,1,2 (loads)"
    )


def _replicas(placement: ReplicaPlan | str | Path | None, model: Model | None) -> ReplicaPlan | None:
    if placement is None or isinstance(placement, ReplicaPlan):
        return placement
    # Only the order of the slots matters here, so any number of ranks will do.
    plan = read_runtime_plan(placement, model, default_ranks=1) or read_plan(placement, model)
    if not isinstance(plan, ReplicaPlan):
        raise InputError(f"{placement}: it places shards. Give --placement the file that the server ran with")
    return plan
