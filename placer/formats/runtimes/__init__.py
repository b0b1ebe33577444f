"""Placement files of whole experts. Each module here is one target of `placer export`, and fits `RuntimeFormat`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from ...core.choices import Runtime
from ...core.errors import InputError, require_range
from ...core.limits import MAX_NODES
from ...core.members import import_members
from ...core.model import Model
from ...core.replicas import ReplicaOptions, ReplicaPlan
from .. import dumps
from ..limits import MAX_PLAN_BYTES
from ..opened import Opened, opened
from ..plans.placement import is_plan
from ..slots import NOT_A_PLACEMENT, Copies, Launch, SlotMap
from ..tensors import is_torch_file


class RuntimeFormat(Protocol):
    TITLE: str
    SUFFIXES: tuple[str, ...]  # The runtime tells the format by one of these; empty where any name will do.
    COPIES: Copies
    RUNS_AS: Runtime  # Plans are scored with this one's dispatch rule, against its default layout.

    def matches(self, source: Opened) -> bool: ...

    def read(self, source: Opened, model: Model | None) -> SlotMap:
        """Read the MoE layers. An `InputError` need not name the file."""

    def encode(self, plan: ReplicaPlan) -> bytes:
        """The file for a plan that has every MoE layer. An `InputError` says what the plan leaves open."""

    def launch(self, plan: ReplicaPlan, path: str) -> Launch:
        """How to start the runtime with the file at `path`."""


FORMATS: Mapping[str, RuntimeFormat] = import_members(__name__)


def is_placement(source: Opened) -> bool:
    """Whether a file is a runtime's placement or ours. A .pt file has to be loaded to tell, and counts as neither."""
    if is_plan(source):
        return True
    return not is_torch_file(source) and any(each.matches(source) for each in FORMATS.values())


def read_runtime_plan(
    path: str | Path, model: Model | None = None, ranks: int | None = None, *, default_ranks: int | None = None
) -> ReplicaPlan | None:
    """Read a runtime's placement, or return None if `path` is something else.

    SGLang's and TensorRT-LLM's files do not say how many `ranks` they are for. Where a file does, `ranks`
    must agree, and `default_ranks` need not. The plan's options name the runtime, if its dispatch rule can matter.
    """
    if not Path(path).is_file():  # That includes a pipe, which could not be read again as another format.
        return None
    with opened(path, MAX_PLAN_BYTES) as source:
        file_format = next((each for each in FORMATS.values() if each.matches(source)), None)
        if file_format is None:
            if not is_placement(source) and (dumps.find_format(source) or "topk_ids" in source.members):
                raise InputError(NOT_A_PLACEMENT)
            return None
        slots = file_format.read(source, model)
        if ranks is not None and slots.num_ranks not in (None, ranks):
            raise InputError(f"it is for {slots.num_ranks} ranks, not {ranks}. Leave out --ranks")
        count = next((each for each in (slots.num_ranks, ranks, default_ranks) if each is not None), None)
        if count is None:
            raise InputError(f"{file_format.TITLE}'s file does not say how many ranks it is for. Give --ranks")
        require_range("the number of ranks", count, 1, MAX_NODES)
        for layer, experts in slots.layers.items():
            if len(experts) % count:
                raise InputError(
                    f"the {len(experts)} slots of layer {layer} do not divide among {count} ranks. Check --ranks"
                )
        layers = {layer: slots.layers[layer].reshape(count, -1) for layer in sorted(slots.layers)}
        runtime = None if file_format.COPIES == "one" else file_format.RUNS_AS
        return ReplicaPlan(layers, model, options=ReplicaOptions(runtime=runtime), placer_version="")
