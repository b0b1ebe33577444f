"""Our own trace file: the fields of `Trace` as arrays in a NumPy archive."""

from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...core.arrays import Ints
from ...core.choices import Runtime
from ...core.errors import InputError, require_choice
from ...core.limits import MAX_EXPERTS, MAX_LAYERS
from ...core.model import Model
from ...core.trace import Trace
from ..arrays import ZIP_MAGIC, read_npz, whole_numbers
from ..documents import decode_json
from ..files import blame, writing
from ..limits import MAX_TRACE_BYTES
from ..opened import Opened

ORDER = 2


def matches(source: Opened) -> bool:
    return source.head.startswith(ZIP_MAGIC)


def read(source: Opened, model: Model | None) -> Trace:
    fields: dict[str, Any] = {}
    for key, array in read_npz(source.file, MAX_TRACE_BYTES, ["topk_ids"], _FIELDS).items():
        with blame(key):
            fields[key] = _FIELDS[key](array)
    return Trace(**fields, name=source.name)


def write_trace(trace: Trace, path: str | Path) -> None:
    """Write a compressed .npz. The same trace gives the same bytes."""
    arrays: dict[str, Any] = {"topk_ids": np.ascontiguousarray(trace.topk_ids)}
    if trace.layer_ids is not None:
        arrays["layer_ids"] = np.array(trace.layer_ids, np.int64)
    if trace.sequence_ids is not None:
        arrays["sequence_ids"] = np.ascontiguousarray(trace.sequence_ids, np.int64)
    if trace.step_ids is not None:
        arrays["step_ids"] = np.ascontiguousarray(trace.step_ids, np.int64)
    if trace.runtime is not None:
        arrays["runtime"] = np.array(trace.runtime)
    if trace.scores is not None:
        with np.errstate(over="ignore"):
            arrays["scores"] = np.ascontiguousarray(trace.scores, np.float16)
        replace(trace, scores=arrays["scores"]).require_ordered_scores()
    if trace.predicted_ids is not None:
        arrays["predicted_ids"] = np.ascontiguousarray(_predicted_ids(trace.predicted_ids))
    if trace.model is not None:
        arrays["model"] = np.array(msgspec.json.encode(trace.model).decode())
    with writing(path) as file:
        np.savez_compressed(file, **arrays)


def _predicted_ids(array: NDArray[Any]) -> Ints:
    ids = whole_numbers(array)
    highest = int(ids.max(initial=0))
    if ids.min(initial=0) < -1 or highest >= MAX_EXPERTS:
        raise InputError(f"expert ids must lie within 0 to {MAX_EXPERTS - 1}, or be -1 for no prediction")
    return ids.astype(np.int8 if highest < 128 else np.int16, copy=False)


def _layer_ids(array: NDArray[Any]) -> tuple[int, ...]:
    if array.ndim != 1 or len(array) > MAX_LAYERS:
        raise InputError(f"its shape is {array.shape}. Save one number for each layer")
    return tuple(whole_numbers(array).tolist())


def _scores(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind != "f":
        raise InputError(f"it holds values of type {array.dtype}. Save floats")
    return array


def _model(array: NDArray[Any]) -> Model:
    if array.shape or array.dtype.kind not in "US":
        raise InputError("it must be one string of JSON")
    text = array.item()
    return decode_json(text if isinstance(text, bytes) else text.encode(errors="replace"), Model)


def _runtime(array: NDArray[Any]) -> str:
    require_choice("it", str(array), get_args(Runtime))
    return str(array)


_FIELDS = {
    "topk_ids": whole_numbers,
    "layer_ids": _layer_ids,
    "sequence_ids": whole_numbers,
    "step_ids": whole_numbers,
    "runtime": _runtime,
    "scores": _scores,
    "predicted_ids": _predicted_ids,
    "model": _model,
}
