"""GShard's layout for JAX: a mesh, a PartitionSpec for each array of an MoE layer, and each layer's expert order.

JAX has no placement file, so this JSON is our own. Reading or writing it does not need JAX.
"""

from typing import Annotated, Final

import numpy as np
from msgspec import Meta, Struct

from ...core.choices import Runtime
from ...core.errors import InputError
from ...core.limits import MAX_LAYERS
from ...core.model import Model
from ...core.replicas import ReplicaPlan
from ...cost.capacity import Capacity
from ..documents import ExpertId, decode_json, json_line
from ..files import utf8_bytes
from ..opened import Opened
from ..slots import Copies, Launch, SlotMap, is_placed

TITLE = "JAX"
SUFFIXES: tuple[str, ...] = ()
COPIES: Copies = "one"
RUNS_AS: Runtime = "vllm"  # Without replicas no dispatch rule matters, and both lay experts out in order by default.

_FORMAT: Final = "placer-jax"
_AXIS = "expert"
# Each array is split along its first axis: by expert, or by group, since every device also has tokens of its own.
_AXES = {
    "tokens": ["group", "token", "hidden"],
    "dispatch_mask": ["group", "token", "expert", "place"],
    "dispatched_tokens": ["expert", "group", "place", "hidden"],
    "expert_weights_in": ["expert", "hidden", "width"],
    "expert_weights_out": ["expert", "width", "hidden"],
    "expert_outputs": ["group", "expert", "place", "hidden"],
}


class _Mesh(Struct):
    shape: tuple[int]


class _Layer(Struct):
    layer: Annotated[int, Meta(ge=0, le=MAX_LAYERS)]
    expert_order: list[ExpertId]


class _Document(Struct):
    version: Annotated[int, Meta(ge=1, le=1)]
    mesh: _Mesh
    layers: list[_Layer]


def matches(source: Opened) -> bool:
    return source.has_json_key(_FORMAT)


def read(source: Opened, model: Model | None) -> SlotMap:
    document = decode_json(utf8_bytes(source.file), _Document)
    layers = {each.layer: np.array(each.expert_order, np.int32) for each in document.layers}
    if len(layers) < len(document.layers):
        raise InputError("it lists a layer twice. Keep one entry for each layer")
    return SlotMap({layer: order for layer, order in layers.items() if is_placed(layer, model)}, *document.mesh.shape)


def encode(plan: ReplicaPlan) -> bytes:
    """Each field and each layer takes a line."""
    fields = {
        "format": _FORMAT,
        "version": 1,
        "model": plan.model.name if plan.model else None,
        "mesh": {"axis_names": [_AXIS], "shape": [plan.num_ranks]},
        "capacity": _capacity(plan),
        "axes": _AXES,
        "partition_specs": {name: [_AXIS] + [None] * (len(axes) - 1) for name, axes in _AXES.items()},
    }
    layers = []
    for layer, ranks in sorted(plan.layers.items()):
        order = ranks.ravel()
        layers.append({"layer": layer, "expert_order": order.tolist(), "expert_position": np.argsort(order).tolist()})
    lines = [f'  "{key}": {json_line(value)}' for key, value in fields.items()]
    lines.append('  "layers": [\n' + ",\n".join(f"    {json_line(each)}" for each in layers) + "\n  ]")
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def _capacity(plan: ReplicaPlan) -> dict[str, object] | None:
    limit = Capacity.of(plan.options, plan.model, plan.num_ranks) if plan.model and plan.options.batch else None
    return {name: getattr(limit, name) for name in ("factor", "group_size", "places", "overflow")} if limit else None


def launch(plan: ReplicaPlan, path: str) -> Launch:
    limits = [
        f"It needs {plan.num_ranks} devices, and rank r is jax.devices()[r]. Each takes the same number of groups.",
        "In each layer, store expert weights as weights[order], and take the same order on the expert axis of the "
        "dispatch mask and combine weights. The router stays as it is.",
        "Buffers padded to capacity cost the same in any order. The gain needs a layer that sends and computes only "
        "real tokens, as with jax.lax.ragged_all_to_all and ragged_dot.",
    ]
    return Launch([], limits, code=_usage(path))


def _usage(path: str) -> str:
    """Python that turns the file at `path` into `mesh`, `sharding` by array and `order` by layer."""
    return f"""\
import json, jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
with open({path!r}, "rb") as file:
    plan = json.load(file)
mesh = Mesh(np.reshape(jax.devices(), plan["mesh"]["shape"]),
            plan["mesh"]["axis_names"])
sharding = {{name: NamedSharding(mesh, P(*spec))
            for name, spec in plan["partition_specs"].items()}}
order = {{row["layer"]: np.array(row["expert_order"]) for row in plan["layers"]}}"""
