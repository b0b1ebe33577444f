"""TensorRT-LLM's statistics folder: `meta_info.json`, and each rank's counts by iteration and layer."""

import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np
from msgspec import Struct

from ...core.arrays import Ints
from ...core.errors import InputError
from ...core.loads import Loads
from ...core.model import Model
from ...core.replicas import ReplicaPlan
from ..arrays import whole_numbers
from ..documents import decode_json
from ..files import readable_name, reading, utf8_bytes
from ..limits import MAX_SETTINGS_BYTES, MAX_TRACE_BYTES
from ..opened import Opened
from .parts import fold_slots, require_all_ranks, wide_counts

_META = "meta_info.json"
_RANK_FILE = re.compile(r"rank([0-9]{1,6})\.safetensors")
_KEY = re.compile(r"([0-9]{1,12})_([0-9]{1,6})")
_GIVE_PLACEMENT = "give --placement the load balancer's YAML that the server ran with"


class _Meta(Struct):
    num_experts: int


def matches(paths: Sequence[Path]) -> bool:
    return any(path.name == _META or _RANK_FILE.fullmatch(path.name) for path in paths)


def is_part(source: Opened) -> bool:
    """Whether this is one file of such a folder."""
    return source.has_json_key("num_experts_per_token") or bool(re.match(rb'(?s).{8}\{"[0-9]+_[0-9]+":', source.head))


def read(folder: Path, paths: Sequence[Path], model: Model | None, placement: ReplicaPlan | None) -> Loads:
    ranks = {path: int(name[1]) for path in paths if (name := _RANK_FILE.fullmatch(path.name))}
    if not ranks:
        raise InputError(
            "it has no rank0.safetensors, which appears once the server reaches the end of "
            "EXPERT_STATISTIC_ITER_RANGE. Send more requests. Older versions' .pkl files are never loaded"
        )
    require_all_ranks(list(ranks.values()))
    with reading(folder / _META, MAX_SETTINGS_BYTES) as file:
        width = decode_json(utf8_bytes(file), _Meta).num_experts
    totals: dict[tuple[int, int], Ints] = {}
    for path in ranks:
        for key, vector in _read_rank(path, width).items():
            totals[key] = totals[key] + vector if key in totals else vector
    if not totals:
        raise InputError("its files have no counts. Check EXPERT_STATISTIC_ITER_RANGE")
    iterations, layers = (sorted(set(axis)) for axis in zip(*totals, strict=True))
    if model:  # A multi-token-prediction layer may sit out some iterations, and is not planned.
        mtp = range(model.num_layers, model.num_layers + model.num_mtp_layers)
        layers = [layer for layer in layers if layer not in mtp] or layers
    for iteration, layer in product(iterations, layers):
        if (iteration, layer) not in totals:
            raise InputError(f"iteration {iteration} has no counts for layer {layer}. Give --model, or record again")
    counts = np.array([[totals[iteration, layer] for layer in layers] for iteration in iterations])
    if placement is None:
        _require_experts(width, model)
    else:
        counts = fold_slots(counts, _slot_to_expert(placement, layers, width))
    return Loads(counts, tuple(layers), runtime="tensorrt-llm", name=readable_name(folder))


def _read_rank(path: Path, width: int) -> dict[tuple[int, int], Ints]:
    """Counts [width] by (iteration, decoder layer)."""
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    with reading(path, MAX_TRACE_BYTES):
        try:
            tensors = load_file(path)
        except (SafetensorError, AttributeError, TypeError, ValueError) as error:  # NumPy lacks some dtypes.
            raise InputError(f"it is cut short or damaged ({error}). Copy or write it again") from error
        keys = []
        for name, vector in tensors.items():
            if not (key := _KEY.fullmatch(name)) or vector.shape != (width,):
                raise InputError(
                    f"the tensor {name!r:.40} of shape {vector.shape} is not named ITERATION_LAYER with the "
                    f"{width} counts that {_META} states. Keep each dump in a folder of its own"
                )
            keys.append((int(key[1]), int(key[2])))
        return dict(zip(keys, wide_counts(whole_numbers(np.array(list(tensors.values())))), strict=True))


def _require_experts(width: int, model: Model | None) -> None:
    """With a load balancer on, the counts are per slot, and the files do not say so."""
    if model and width > model.num_experts:
        raise InputError(
            f"it counts {width} slots, and {model.name} has {model.num_experts} experts, so a load balancer was on. "
            f"Record without one, or {_GIVE_PLACEMENT}"
        )
    # Most models have a power of two, and redundant slots spoil that.
    if model is None and width.bit_count() != 1:
        raise InputError(
            f"its {width} counts a layer may be slots, not experts. If a load balancer was on, {_GIVE_PLACEMENT}; "
            "otherwise give --model"
        )


def _slot_to_expert(placement: ReplicaPlan, layers: Sequence[int], width: int) -> Ints:
    """[layers, slots]"""
    if placement.num_slots != width:
        raise InputError(f"it has {width} counts a layer, but --placement has {placement.num_slots} slots. Check both")
    if missing := [layer for layer in layers if layer not in placement.layers]:
        raise InputError(f"it counts layer {missing[0]}, which --placement lacks. Check both")
    return np.stack([placement.layers[layer].ravel() for layer in layers])
