"""vllm-ascend's expert map: JSON whose entries are the MoE layers in order, whatever their `layer_id`."""

import numpy as np
from msgspec import Struct

from ...core.choices import Runtime
from ...core.errors import InputError
from ...core.layers import mismatch
from ...core.model import Model
from ...core.replicas import ReplicaPlan, default_layout
from ..documents import ExpertId, decode_json, json_line
from ..files import utf8_bytes
from ..opened import Opened
from ..slots import Copies, Launch, SlotMap, depth, filler_row, flag

TITLE = "vllm-ascend"
SUFFIXES: tuple[str, ...] = (".json",)
COPIES: Copies = "one a rank"
RUNS_AS: Runtime = "vllm-ascend"


class _Device(Struct):
    device_expert: list[ExpertId]


class _Layer(Struct):
    device_list: list[_Device]


class _Document(Struct):
    moe_layer_count: int
    layer_list: list[_Layer]


def matches(source: Opened) -> bool:
    return source.has_json_key("moe_layer_count") or source.has_json_key("layer_list")


def read(source: Opened, model: Model | None) -> SlotMap:
    document = decode_json(utf8_bytes(source.file), _Document)
    entries = [[device.device_expert for device in layer.device_list] for layer in document.layer_list]
    if len(entries) != document.moe_layer_count or not entries:
        raise InputError(f"it lists {len(entries)} layers, but moe_layer_count is {document.moe_layer_count}")
    for position, devices in enumerate(entries):
        if not devices or len(devices) != len(entries[0]) or len(set(map(len, devices))) > 1:
            raise InputError(f"layer_list[{position}]: every layer needs the same devices, with equal numbers of slots")
    layers = list(range(len(entries)))
    if model:
        layers = [*model.moe_layers, *range(model.num_layers, model.num_layers + model.num_mtp_layers)]
        if not len(model.moe_layers) <= len(entries) <= len(layers):
            problem = f"it has {len(entries)} MoE layers, and the model {len(model.moe_layers)}"
            raise mismatch(source.name, model, problem)
    rows = {layer: np.array(devices, np.int32).ravel() for layer, devices in zip(layers, entries, strict=False)}
    return SlotMap(rows, len(entries[0]))


def encode(plan: ReplicaPlan) -> bytes:
    if _may_list_dense_layers(plan):
        raise InputError("vllm-ascend counts MoE layers only, and layer 0 of the plan may be dense. Give --model")
    # The runtime lays out one MTP layer past the end by itself, and fails on a second.
    mtp = range(depth(plan), depth(plan) + (plan.model.num_mtp_layers - 1 if plan.model else 0))
    rows = dict.fromkeys(mtp, filler_row(plan, RUNS_AS)) | dict(plan.layers)
    entries = []
    for position, layer in enumerate(sorted(rows)):
        ranks = rows[layer].reshape(plan.num_ranks, -1).tolist()
        devices = [{"device_id": rank, "device_expert": experts} for rank, experts in enumerate(ranks)]
        entries.append(json_line({"layer_id": position, "device_count": plan.num_ranks, "device_list": devices}))
    return (f'{{"moe_layer_count": {len(entries)}, "layer_list": [\n' + ",\n".join(entries) + "\n]}\n").encode()


def _may_list_dense_layers(plan: ReplicaPlan) -> bool:
    """SGLang's dumps and files have rows for them. Having no load, they keep the default layout."""
    if plan.model or 0 not in plan.layers:
        return False
    if not plan.placer_version:
        return plan.options.runtime == "sglang"
    default = default_layout(plan.num_experts, plan.num_ranks, plan.num_slots, plan.options.runtime)
    unplanned = [layer for layer, ranks in plan.layers.items() if np.array_equal(ranks, default)]
    return 0 in unplanned and len(unplanned) < len(plan.layers)


def launch(plan: ReplicaPlan, path: str) -> Launch:
    flags = [
        flag("--data-parallel-size", plan.num_ranks),
        flag("--enable-expert-parallel"),
        flag("--additional-config", json_line({"eplb_config": {"expert_map_path": path}})),
    ]
    limits = [
        "These flags are for vllm-ascend 0.23.0. Static maps are due to be removed in 0.25.1, and Model Runner V2 "
        "rejects them.",
        "With tensor parallelism, ranks pick other replicas than the figure assumes. Do not use pipeline parallelism: "
        "entries are matched to layers by their position.",
    ]
    return Launch(flags, limits)
