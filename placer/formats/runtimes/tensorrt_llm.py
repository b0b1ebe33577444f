"""TensorRT-LLM's offline load balancer YAML: a key for each MoE layer and MTP layer, and no unknown field."""

import re
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from ...core.choices import Runtime
from ...core.errors import InputError
from ...core.model import Model
from ...core.replicas import ReplicaPlan
from ..documents import ExpertId, checking_fields, json_line
from ..files import require_file_size
from ..limits import MAX_SETTINGS_BYTES
from ..opened import Opened
from ..slots import Copies, Launch, SlotMap, depth, filler_row, flag, is_placed

TITLE = "TensorRT-LLM"
SUFFIXES: tuple[str, ...] = ()
COPIES: Copies = "any"
RUNS_AS: Runtime = "tensorrt-llm"

_KEY = "initial_global_assignments"
_KEYS = (b"num_slots", _KEY.encode())
_KEY_AT_START = re.compile(rb'(?m)(?:^[ \t]*+|\{\s*+)"?(?:%s|%s)"?\s*:' % _KEYS)
# The families of `moe_model_arch_list`. For any other, the balancer is switched off without a word.
_BALANCED_FAMILIES = (
    *("deepseek_v3", "deepseek_v4", "glm_moe_dsa", "gpt_oss", "kimi_k2", "mixtral", "llama4", "nemotron_h"),
    *("qwen2_moe", "qwen3_moe", "qwen3_5_moe"),
)
_MAX_DEPTH = 32
_MAX_VALUES = 1 << 20


class _Document(Struct):
    num_slots: int
    initial_global_assignments: dict[int, list[ExpertId]] | None = None


def matches(source: Opened) -> bool:
    # Every input is asked this, and the pattern alone takes longer than reading a small trace.
    return any(key in source.head for key in _KEYS) and _KEY_AT_START.search(source.head) is not None


def read(source: Opened, model: Model | None) -> SlotMap:
    require_file_size(source.file, MAX_SETTINGS_BYTES)
    content = _load_yaml(source.file.read())
    for key in ("moe_config", "load_balancer"):  # The main configuration may hold it inline.
        content = content.get(key, content) if isinstance(content, dict) else content
    with checking_fields():
        document = msgspec.convert(content, _Document, strict=False)
    if not document.initial_global_assignments:
        raise InputError(f"it has no {_KEY}, so the server places experts as it runs. Use a file that has them")
    for layer, experts in document.initial_global_assignments.items():
        if len(experts) != document.num_slots:
            raise InputError(f"layer {layer} lists {len(experts)} slots, but num_slots is {document.num_slots}")
    rows = document.initial_global_assignments.items()
    return SlotMap({layer: np.array(experts, np.int32) for layer, experts in rows if is_placed(layer, model)})


def _load_yaml(data: bytes) -> Any:
    import yaml

    text, loader = data.decode("utf-8-sig"), getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        # The C loader recurses without a limit, and an alias can stand for any amount of data.
        values, longest_anchor = 0, 0
        starts: list[int | None] = []
        for event in yaml.parse(text, loader):
            values += longest_anchor if isinstance(event, yaml.AliasEvent) else 1
            if isinstance(event, yaml.CollectionStartEvent):
                starts.append(values if event.anchor else None)
            elif isinstance(event, yaml.CollectionEndEvent) and (start := starts.pop()) is not None:
                longest_anchor = max(longest_anchor, values - start)
            if len(starts) > _MAX_DEPTH or values > _MAX_VALUES:
                raise InputError("it is far too long, nested or repeated. Check that it is the right file")
        return yaml.load(text, loader)
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # The last three from bad !!tags.
        problem = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise InputError(f"it is not valid YAML ({problem:.200}). Correct it, or copy it again") from error


def _mtp_layers(plan: ReplicaPlan) -> range:
    """The server stops with a KeyError if one lacks a key, and ignores a spare key. So without a model, allow one."""
    if plan.model:
        return range(depth(plan), depth(plan) + plan.model.num_mtp_layers)
    has_its_own = plan.options.runtime == "tensorrt-llm" and not plan.placer_version
    # If the numbers are only positions among MoE layers, a spare key could let the server start with all shifted.
    may_be_positions = 0 in plan.layers and plan.options.runtime in (None, "vllm-ascend")
    return range(depth(plan), depth(plan) + (not has_its_own and not may_be_positions))


def encode(plan: ReplicaPlan) -> bytes:
    rows = dict.fromkeys(_mtp_layers(plan), filler_row(plan, RUNS_AS)) | dict(plan.layers)
    lines = [f"  {layer}: {json_line(rows[layer].ravel().tolist())}" for layer in sorted(rows)]
    return "\n".join([f"{_KEY}:", *lines, "layer_updates_per_iter: 0", f"num_slots: {plan.num_slots}", ""]).encode()


def launch(plan: ReplicaPlan, path: str) -> Launch:
    limits = []
    if plan.model and plan.model.family and not plan.model.family.startswith(_BALANCED_FAMILIES):
        limits.append(f"TensorRT-LLM is not known to balance {plan.model.family} models, and may ignore this file.")
    else:
        limits.append("TensorRT-LLM ignores the file, without a word, for models outside its moe_model_arch_list.")
    if unplanned := [layer for layer in _mtp_layers(plan) if layer not in plan.layers]:
        limits.append(f"Layer {unplanned[0]} has the default layout, so that the server also starts with MTP on.")
    elif plan.model is None and plan.placer_version:
        limits.append("The file has no key for an MTP layer. To run with MTP on, export again with --model.")
    limits.append("Statistics recorded with this file count slots: read them with --placement and this file.")
    flags = [flag("--tp_size", plan.num_ranks), flag("--ep_size", plan.num_ranks), flag("--config", "config.yaml")]
    return Launch(flags, limits, f"enable_attention_dp: true\nmoe_config:\n  load_balancer: {json_line(path)}")
