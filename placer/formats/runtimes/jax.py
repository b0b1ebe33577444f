"""GShard's layout for JAX: a mesh, a PartitionSpec for each array of an MoE layer, and each layer's expert order.

JAX has no placement file, so this JSON is our own. Reading or writing it does not need JAX.
"""

from typing import Annotated, Final

import numpy as np
from msgspec import Meta, Struct

from ...core.choices import Overflow
from ...core.errors import InputError
from ...core.limits import MAX_LAYERS
from ...core.model import Model
from ...core.replicas import ReplicaPlan
from ..documents import decode_json
from ..files import utf8_bytes
from ..opened import Opened
from .slots import ExpertId, SlotMap, is_placed, json_text

TITLE = "JAX"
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


class ExpertCapacity(Struct):
    factor: float
    group_size: int
    places: int
    overflow: Overflow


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


def encode(plan: ReplicaPlan, capacity: ExpertCapacity | None) -> bytes:
    """For a plan with one slot for each expert. Each field and each layer takes a line."""
    fields = {
        "format": _FORMAT,
        "version": 1,
        "model": plan.model.name if plan.model else None,
        "mesh": {"axis_names": [_AXIS], "shape": [plan.num_ranks]},
        "capacity": capacity,
        "axes": _AXES,
        "partition_specs": {name: [_AXIS] + [None] * (len(axes) - 1) for name, axes in _AXES.items()},
    }
    layers = []
    for layer, ranks in sorted(plan.layers.items()):
        order = ranks.ravel()
        layers.append({"layer": layer, "expert_order": order.tolist(), "expert_position": np.argsort(order).tolist()})
    lines = [f'  "{key}": {json_text(value)}' for key, value in fields.items()]
    lines.append('  "layers": [\n' + ",\n".join(f"    {json_text(each)}" for each in layers) + "\n  ]")
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def usage(path: str) -> str:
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
