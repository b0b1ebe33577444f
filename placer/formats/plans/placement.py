"""Our placement file: JSON with one expert a line, read and written a layer at a time."""

from itertools import chain, pairwise
from operator import attrgetter
from pathlib import Path
from typing import Any, Final

import msgspec
import numpy as np
from msgspec import Raw, Struct

from ...core.errors import InputError
from ...core.model import Model
from ...core.options import Options
from ...core.plan import Plan
from ...core.shards import Shards
from ..documents import decode_json
from ..files import blame, reading, utf8_bytes, writing
from ..limits import MAX_PLAN_BYTES
from .schema import VERSION, Preamble, Shard, ShardsLayer

_FORMAT: Final = "placer-placement"


class _Identity(Struct):
    """The fields that every version has, so that a newer file is told apart from a damaged one."""

    format: Any = None
    version: int = VERSION
    kind: str = "shards"


class _Document(Preamble, kw_only=True):
    layers: list[Raw]


def read_file(path: str | Path, model: Model | None) -> Plan:
    with reading(path, MAX_PLAN_BYTES) as file:
        data = utf8_bytes(file)
        _require_known(decode_json(data, _Identity))
        document = decode_json(data, _Document)
        layers = {}
        for index, text in enumerate(document.layers):
            with blame(f"layers[{index}]"):
                entry = decode_json(text, ShardsLayer)
            with blame(f"layer {entry.layer}"):
                if entry.layer in layers:
                    raise InputError("it is listed twice. Keep one entry for each layer")
                layers[entry.layer] = _to_shards(entry.experts)
        return Plan(
            layers=dict(sorted(layers.items())),
            model=document.model or model,
            hardware=document.hardware,
            options=document.options or Options(),
            inputs=document.inputs,
            placer_version=document.placer_version,
        )


def write_plan(plan: Plan, path: str | Path) -> None:
    """Write a placement file, whole or not at all. The same plan gives the same bytes."""
    preamble = Preamble(
        format=_FORMAT,
        version=VERSION,
        kind="shards",
        placer_version=plan.placer_version,
        model=plan.model,
        hardware=plan.hardware,
        options=plan.options,
        inputs=plan.inputs,
    )
    with writing(path) as file:
        file.write(b"{\n")
        for key, value in msgspec.structs.asdict(preamble).items():
            file.write(b'  "%s": %s,\n' % (key.encode(), _one_line(value)))
        file.write(b'  "layers": [')
        for index, layer in enumerate(sorted(plan.layers)):
            file.write(b'%s\n    {"layer": %d, "experts": [\n      ' % (b"," if index else b"", layer))
            file.write(b",\n      ".join(map(_one_line, _to_experts(plan.layers[layer]))))
            file.write(b"\n    ]}")
        file.write(b"\n  ]\n}\n")


def _require_known(identity: _Identity) -> None:
    if identity.format != _FORMAT:
        raise InputError(f'it is not a placement: it lacks "format": "{_FORMAT}". `placer solve` writes one')
    if identity.version > VERSION:
        raise InputError(
            f"it is a version {identity.version} placement, and this placer reads version {VERSION}. Upgrade placer"
        )
    if identity.kind != "shards":
        raise InputError(f"its kind is {identity.kind!r}, and this placer reads only the kind 'shards'")


def _one_line(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=0)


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
