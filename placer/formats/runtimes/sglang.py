"""SGLang's `--init-expert-location`: a row for every decoder layer, dense ones too, and no other key."""

import numpy as np
from msgspec import Struct

from ...core.choices import Runtime
from ...core.errors import InputError
from ...core.layers import mismatch
from ...core.model import Model
from ...core.replicas import ReplicaPlan
from ..arrays import number_array
from ..documents import ExpertId, decode_json, json_line
from ..files import utf8_bytes
from ..opened import Opened
from ..slots import NOT_A_PLACEMENT, Copies, Launch, SlotMap, depth, filler_row, flag, is_placed
from ..tensors import is_torch_file, load_torch_file, tensor_field

TITLE = "SGLang"
SUFFIXES: tuple[str, ...] = (".json",)
COPIES: Copies = "any"
RUNS_AS: Runtime = "sglang"

_KEY = "physical_to_logical_map"
# Their model files lack `get_model_config_for_expert_location`.
_IGNORING_FAMILIES = ("mixtral", "olmoe", "granitemoe")


class _Document(Struct):
    physical_to_logical_map: list[list[ExpertId]]


def matches(source: Opened) -> bool:
    return source.has_json_key(_KEY) or is_torch_file(source)


def read(source: Opened, model: Model | None) -> SlotMap:
    if is_torch_file(source):
        if not isinstance(content := load_torch_file(source), dict) or _KEY not in content:
            raise InputError(NOT_A_PLACEMENT)
        rows = tensor_field(content, _KEY, ("layers", "slots"))
    else:
        rows = number_array(decode_json(utf8_bytes(source.file), _Document).physical_to_logical_map)
    if not rows.size:
        raise InputError(f"{_KEY} is empty. Check the step that wrote it")
    if model and len(rows) != model.num_layers:
        problem = f"it has {len(rows)} rows, and SGLang needs one for each of {model.num_layers} decoder layers"
        raise mismatch(source.name, model, problem)
    return SlotMap({layer: row for layer, row in enumerate(rows) if is_placed(layer, model)})


def encode(plan: ReplicaPlan) -> bytes:
    filler = filler_row(plan, RUNS_AS)
    rows = [json_line(np.ravel(plan.layers.get(layer, filler)).tolist()) for layer in range(depth(plan))]
    return ('{"' + _KEY + '": [\n' + ",\n".join(rows) + "\n]}\n").encode()


def launch(plan: ReplicaPlan, path: str) -> Launch:
    redundant, servers = plan.num_slots - plan.num_experts, plan.options.servers or 1
    flags = [flag("--tp-size", plan.num_ranks), flag("--ep-size", plan.num_ranks)]
    flags += [flag("--nnodes", servers)] * (servers > 1)
    flags += [flag("--ep-num-redundant-experts", redundant), flag("--init-expert-location", path)]
    limits = []
    if plan.model and plan.model.family in _IGNORING_FAMILIES:
        limits.append(f"SGLang 1.0.1 has no expert placement for {plan.model.family} models, and ignores this file.")
    if redundant:
        flags += [flag("--moe-a2a-backend", "deepep"), flag("--ep-dispatch-algorithm", "dynamic")]
        limits += [
            "Keep an all-to-all backend (deepep or another): without one, older SGLang, such as 0.5.9, silently "
            "gives wrong outputs with redundant experts.",
            "Keep dynamic dispatch. With static, SGLang's default, a rank without a near replica sends everything to "
            "one drawn at random, and the balance is worse than the figure.",
            f"The nearest replica depends on the servers, and the figure is for {servers}. "
            "For another number, solve again with --servers.",
        ]
    limits.append("With --enable-eplb, SGLang replaces this placement at its first rebalance.")
    return Launch(flags, limits)
