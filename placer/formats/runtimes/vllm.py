"""vLLM's `initial_placement`: an .npz with a row for each MoE layer, and their decoder layer indices."""

from io import BytesIO

import numpy as np

from ...core.choices import Runtime
from ...core.errors import InputError, require_range
from ...core.limits import MAX_LAYERS
from ...core.model import Model
from ...core.replicas import ReplicaPlan
from ..arrays import read_npz, whole_numbers
from ..documents import json_line
from ..limits import MAX_PLAN_BYTES
from ..opened import Opened
from ..slots import Copies, Launch, SlotMap, depth, flag, is_placed

TITLE = "vLLM"
SUFFIXES: tuple[str, ...] = ()
COPIES: Copies = "any"
RUNS_AS: Runtime = "vllm"

_ARRAYS = ("phys2log", "layer_ids", "world_size")


def matches(source: Opened) -> bool:
    return "phys2log" in source.members


def read(source: Opened, model: Model | None) -> SlotMap:
    rows, layer_ids, world_size = map(whole_numbers, read_npz(source.file, MAX_PLAN_BYTES, _ARRAYS).values())
    require_range("the number of its layers", layer_ids.size, 1, MAX_LAYERS)
    if rows.ndim != 2 or layer_ids.shape != rows.shape[:1] or len(set(layer_ids)) < len(rows) or world_size.size != 1:
        raise InputError("it needs phys2log [layers, slots], distinct layer_ids [layers] and one world_size")
    layers = {layer: row for layer, row in zip(layer_ids.tolist(), rows, strict=True) if is_placed(layer, model)}
    return SlotMap(layers, world_size.item())


def encode(plan: ReplicaPlan) -> bytes:
    layers = [layer for layer in sorted(plan.layers) if layer < depth(plan)]
    file = BytesIO()
    np.savez(
        file,
        phys2log=np.array([plan.layers[layer].ravel() for layer in layers], np.int32),
        layer_ids=np.array(layers, np.int64),
        world_size=np.int64(plan.num_ranks),
    )
    return file.getvalue()


def launch(plan: ReplicaPlan, path: str) -> Launch:
    flags = [
        flag("--data-parallel-size", plan.num_ranks),
        flag("--enable-expert-parallel"),
        flag("--enable-eplb"),
        flag("--eplb-config", json_line({"initial_placement": path, "rebalance": False})),
    ]
    limits = [
        "vLLM 0.36.0 loads this file only for DeepSeek-V4.1 on AMD with the AITER MegaMoE experts. Any other model "
        f"fails at start-up: for those, solve with --slots {plan.num_experts} and use `placer permute`.",
        f"Data-parallel times tensor-parallel size must be {plan.num_ranks}. Elastic EP and round_robin placement "
        "cannot be used with it.",
    ]
    return Launch(flags, limits)
