"""Turning a caller's names, paths and objects into checked inputs."""

from collections.abc import Sequence
from pathlib import Path

from ..core.errors import InputError
from ..core.hardware import Hardware
from ..core.loads import Loads
from ..core.model import Model
from ..core.options import Options
from ..core.plan import Source
from ..core.replicas import ReplicaOptions, ReplicaPlan
from ..core.trace import Trace
from ..formats.hardware import read_hardware
from ..formats.models import ModelLike as ModelLike
from ..formats.models import as_model
from ..formats.workloads import read_workload

Inputs = Trace | Loads | str | Path | Sequence[Trace | Loads | str | Path]
HardwareLike = Hardware | str | Path


def load_workloads(
    inputs: Inputs, model: ModelLike | None = None, placement: ReplicaPlan | str | Path | None = None
) -> list[Trace | Loads]:
    """`model` and `placement` help to decode the dumps that need them: see `read_workload`."""
    given = [inputs] if isinstance(inputs, Trace | Loads | str | Path) else inputs
    if not given:
        raise InputError("at least one trace or file of loads is needed")
    model = as_model(model)
    workloads = [each if isinstance(each, Trace | Loads) else read_workload(each, model, placement) for each in given]
    if placement is not None and not any(each.runtime == "tensorrt-llm" for each in workloads):
        raise InputError("--placement is for TensorRT-LLM's statistics, and no input is such a folder. Leave it out")
    return workloads


def source_of(workload: Trace | Loads) -> Source:
    """What a plan remembers of an input."""
    size = workload.num_tokens if isinstance(workload, Trace) else int(workload.counts.sum())
    return Source(Path(workload.name).name, workload.digest(), size)


def find_model(model: ModelLike | None, traces: Sequence[Trace | Loads]) -> Model | None:
    """The model given, or else the one that the traces were recorded from."""
    if model is not None:
        return as_model(model)
    named = {trace.model: trace.name for trace in traces if trace.model}
    if len(named) > 1:
        sources = " and ".join(f"{name} from {each.name}" for each, name in named.items())
        raise InputError(f"the traces come from different models: {sources}. Use them apart, or give --model")
    return next(iter(named), None)


def require_model(model: ModelLike | None, traces: Sequence[Trace | Loads]) -> Model:
    if (found := find_model(model, traces)) is None:
        raise InputError(
            f"{traces[0].name} does not name its model. Give --model a preset such as mixtral-8x7b, or a config.json"
        )
    return found


def load_hardware(hardware: HardwareLike | None) -> Hardware:
    """The hardware given, or else the paper's middle setting."""
    return hardware if isinstance(hardware, Hardware) else read_hardware(hardware or "paper-5-50")


def workload_weights(options: Options | ReplicaOptions, traces: Sequence[Trace | Loads]) -> tuple[float, ...]:
    weights = options.weights or (1.0,) * len(traces)
    if len(weights) != len(traces):
        raise InputError(f"--weights has {len(weights)} values for {len(traces)} inputs. Give one for each")
    return weights


def chosen_layers(options: Options | ReplicaOptions, available: Sequence[int], owner: str) -> tuple[int, ...]:
    """The layers that `--layers` picks from those `available` in `owner`: all by default."""
    if stray := sorted(set(options.layers or ()) - set(available)):
        raise InputError(
            f"--layers names layer {stray[0]}, but {owner} has MoE layers {min(available)} to {max(available)}"
        )
    return tuple(sorted(set(options.layers or available)))
