"""Our placement file: JSON with one expert or rank a line, read and written a layer at a time."""

import re
from collections.abc import Callable, Iterator
from itertools import chain, pairwise
from operator import attrgetter
from pathlib import Path
from typing import Any, Final, TypeVar

import numpy as np
from msgspec import Raw

from ...core.arrays import Ints
from ...core.errors import InputError
from ...core.model import Model
from ...core.options import Options
from ...core.plan import Plan
from ...core.replicas import ReplicaOptions, ReplicaPlan
from ...core.shards import Shards
from ..documents import decode_json, json_line, require_known
from ..files import blame, reading, utf8_bytes, writing
from ..limits import MAX_PLAN_BYTES
from ..opened import Opened
from ..presets import sample_path
from ..slots import NOT_A_PLACEMENT
from .schema import VERSION, ReplicasLayer, ReplicasPreamble, Shard, ShardsLayer, ShardsPreamble

_FORMAT: Final = "placer-placement"
_FIX = "`placer solve` writes one, and PLAN comes before INPUT"


class _ShardsDocument(ShardsPreamble, kw_only=True, tag="shards"):
    layers: list[Raw]


class _ReplicasDocument(ReplicasPreamble, kw_only=True, tag="replicas"):
    layers: list[Raw]


_EITHER: Any = _ShardsDocument | _ReplicasDocument
_Entry = TypeVar("_Entry", ShardsLayer, ReplicasLayer)
_Layer = TypeVar("_Layer")


def is_plan(source: Opened) -> bool:
    return source.has_json_key(_FORMAT)


def read_file(path: str | Path, model: Model | None) -> Plan | ReplicaPlan:
    if sample_path(path):
        raise InputError(f"{path}: {NOT_A_PLACEMENT}")
    with reading(path, MAX_PLAN_BYTES) as file:
        data = utf8_bytes(file)
        if not re.match(rb"\s*\{", data):
            raise InputError(f"it is not a placement, which is a JSON object in UTF-8. {_FIX}")
        require_known(data, _FORMAT, VERSION, "placement", _FIX)
        document: _ShardsDocument | _ReplicasDocument = decode_json(data, _EITHER)
        if isinstance(document, _ReplicasDocument):
            return _to_replica_plan(document, model)
        return _to_shard_plan(document, model)


def _to_shard_plan(document: _ShardsDocument, model: Model | None) -> Plan:
    return Plan(
        layers=_read_layers(document.layers, ShardsLayer, lambda entry: _to_shards(entry.experts)),
        model=document.model or model,
        hardware=document.hardware,
        options=document.options or Options(),
        inputs=document.inputs,
        placer_version=document.placer_version,
        evidence=document.evidence,
        policies=document.policies,
    )


def _to_replica_plan(document: _ReplicasDocument, model: Model | None) -> ReplicaPlan:
    return ReplicaPlan(
        layers=_read_layers(document.layers, ReplicasLayer, _to_ranks),
        model=document.model or model,
        cluster=document.hardware,
        options=document.options or ReplicaOptions(),
        inputs=document.inputs,
        scores=document.scores,
        placer_version=document.placer_version,
        evidence=document.evidence,
    )


def _read_layers(texts: list[Raw], shape: type[_Entry], convert: Callable[[_Entry], _Layer]) -> dict[int, _Layer]:
    layers: dict[int, _Layer] = {}
    for index, text in enumerate(texts):
        with blame(f"layers[{index}]"):
            entry = decode_json(text, shape)
        with blame(f"layer {entry.layer}"):
            if entry.layer in layers:
                raise InputError("it is listed twice. Keep one entry for each layer")
            layers[entry.layer] = convert(entry)
    return dict(sorted(layers.items()))


def write_plan(plan: Plan | ReplicaPlan, path: str | Path) -> None:
    """Write a placement file, whole or not at all. The same plan gives the same bytes."""
    with writing(path) as file:
        file.writelines(encode_plan(plan))


def encode_plan(plan: Plan | ReplicaPlan) -> Iterator[bytes]:
    """The file's content, a layer at a time."""
    shards = isinstance(plan, Plan)
    preamble: dict[str, object] = {
        "format": _FORMAT,
        "version": VERSION,
        "kind": "shards" if shards else "replicas",
        "placer_version": plan.placer_version,
        "model": plan.model,
        "hardware": plan.hardware if isinstance(plan, Plan) else plan.cluster,
        "options": plan.options,
        "inputs": plan.inputs,
        "evidence": plan.evidence,
    }
    if isinstance(plan, ReplicaPlan):
        preamble["scores"] = dict(plan.scores)
    elif plan.policies:
        preamble["policies"] = plan.policies
    fields = "".join(f'  "{key}": {json_line(value)},\n' for key, value in preamble.items())
    yield f'{{\n{fields}  "layers": ['.encode()
    for index, layer in enumerate(sorted(plan.layers)):
        rows = _to_experts(plan.layers[layer]) if isinstance(plan, Plan) else plan.layers[layer].tolist()
        field, lines = "experts" if shards else "ranks", ",\n      ".join(map(json_line, rows))
        yield f'{"," if index else ""}\n    {{"layer": {layer}, "{field}": [\n      {lines}\n    ]}}'.encode()
    yield b"\n  ]\n}\n"


def _to_ranks(entry: ReplicasLayer) -> Ints:
    for rank, experts in enumerate(entry.ranks):
        if len(experts) != len(entry.ranks[0]):
            raise InputError(f"rank {rank} has {len(experts)} slots and rank 0 {len(entry.ranks[0])}. Make them equal")
    return np.array(entry.ranks, np.int32)


def _to_shards(experts: list[list[Shard]]) -> Shards:
    shards = list(chain.from_iterable(experts))
    node, start, stop = (
        np.fromiter(map(attrgetter(field), shards), np.int32, len(shards)) for field in ("node", "start", "stop")
    )
    expert = np.repeat(np.arange(len(experts), dtype=np.int32), list(map(len, experts)))
    return Shards(expert, node, start, stop)


def _to_experts(shards: Shards) -> list[list[Shard]]:
    flat = list(map(Shard, shards.node.tolist(), shards.start.tolist(), shards.stop.tolist()))
    bounds = np.searchsorted(shards.expert, np.arange(shards.num_experts + 1)).tolist()
    return [flat[first:last] for first, last in pairwise(bounds)]
