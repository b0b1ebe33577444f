"""An example for formats/runtimes/: a server that loads JSON with each layer's slots, and `--to toy-server`."""

import numpy as np
from msgspec import Struct

from ...core.choices import Runtime
from ...core.model import Model
from ...core.replicas import ReplicaPlan
from ..documents import ExpertId, decode_json, json_line
from ..files import utf8_bytes
from ..opened import Opened
from ..slots import Copies, Launch, SlotMap, flag

TITLE = "Toy Server"
SUFFIXES: tuple[str, ...] = (".json",)
COPIES: Copies = "any"
RUNS_AS: Runtime = "sglang"


class _Document(Struct):
    toy_slots: dict[int, list[ExpertId]]


def matches(source: Opened) -> bool:
    return source.has_json_key("toy_slots")


def read(source: Opened, model: Model | None) -> SlotMap:
    layers = decode_json(utf8_bytes(source.file), _Document).toy_slots
    return SlotMap({layer: np.array(experts, np.int32) for layer, experts in layers.items()})


def encode(plan: ReplicaPlan) -> bytes:
    return json_line(_Document({layer: ranks.ravel().tolist() for layer, ranks in plan.layers.items()})).encode()


def launch(plan: ReplicaPlan, path: str) -> Launch:
    return Launch([flag("--gpus", plan.num_ranks), flag("--experts", path)], ["It is only an example."])
