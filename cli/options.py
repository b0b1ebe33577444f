"""Options that several commands share. Heavy imports wait until a command runs."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

import placer
from placer.core.choices import Accounting, Dispatch, Overflow, Phase, Runtime
from placer.core.limits import MAX_LAYERS

from .help import section_of

if TYPE_CHECKING:
    from placer import Cluster, Hardware, Model, Options, ReplicaOptions, Trace
    from placer.core.loads import Loads

Command = Callable[..., None]
Decorator = Callable[[Command], Command]

_HARDWARE_FIELDS = ("topology", "tflops", "link_bandwidth")


def choice(literal: Any) -> "click.Choice[str]":
    return click.Choice(get_args(literal), case_sensitive=False)


def parse_numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(float(part) for part in text.split(","))
    except ValueError:
        raise ValueError(f"{text!r} is not a list of numbers such as 3,1") from None


def _parse_layers(text: str) -> tuple[int, ...]:
    try:
        spans = [[int(end) for end in part.split("-", 1)] for part in text.split(",")]
    except ValueError:
        spans = []
    if not spans or not all(span[0] <= span[-1] < MAX_LAYERS for span in spans):
        raise ValueError(f"{text!r} is not a list of layers such as 0-3,8")
    return tuple(sorted({layer for span in spans for layer in range(span[0], span[-1] + 1)}))


def _name(text: str) -> str:
    """An unset shell variable must not pass for the default."""
    if not text:
        raise ValueError("it is empty. Give a preset or a file")
    return text


def _together(*decorators: Decorator) -> Decorator:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def file_to_write(text: str) -> Path:
    """`Path` would make a file of either name."""
    if text == "-" or text.endswith(("/", os.sep)):
        raise ValueError(f"{text!r} is not a file's name. Name the file to write")
    return Path(text)


PATH = click.Path(path_type=Path)

inputs = click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=PATH)
model = click.option(
    "--model",
    metavar="MODEL",
    type=_name,
    help="A preset such as deepseek-v3, a config.json or its folder. Not needed if the input names it.",
)
placement = click.option(
    "--placement",
    metavar="FILE",
    type=PATH,
    help="The load balancer's YAML, if TensorRT-LLM ran one while it recorded INPUT.",
)
jobs = click.option("--jobs", type=int, help="Threads. Results do not depend on it.  [default: all cores]")
json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document instead of tables.")


def _setting(with_defaults: bool) -> Decorator:
    """The model, the hardware and the batches. A command that reads a plan takes their defaults from that."""

    def option(names: str, type: Any, text: str, default: str = "", metavar: str | None = None) -> Decorator:
        shown = f"  [default: {default}]" if default and with_defaults else ""
        return click.option(*names.split(), type=type, metavar=metavar, help=text + shown)

    return _together(
        model,
        option("--weight-bytes", float, "Bytes per expert weight, instead of the model's."),
        option(
            "--hardware", _name, "A TOML file, or a preset: such as paper-10-25, or for replicas h100-cluster.",
            "paper-5-50; for replicas none", "HARDWARE",
        ),
        option("--tflops", float, "TFLOPS per node, instead of the hardware's."),
        option("--link-bandwidth", float, "GB/s per directed link, instead of the hardware's."),
        option("--batch", int, "Tokens per step over all nodes.", "128; for replicas 2048"),
        option("--phase", choice(Phase), "Batches of random tokens, or runs of them.", "decode"),
        option("--weights", parse_numbers, "How much each INPUT counts.", "equal", "W,W..."),
        option("--layers", _parse_layers, "Only these decoder layers, such as 0-3,8.", metavar="LIST"),
        placement,
        option("--seed", int, "For batches and the search.", "0"),
        jobs,
        json,
        option("--topology", str, "Shards: such as fat-tree:4, mesh:4x8 or torus:8x8.", metavar="KIND:SIZE"),
        option(
            "--memory-cap", float, "Shards: the most that a node may hold, as a multiple of the mean, such as 1.25. "
            "A limit in GB is a hardware file's memory_capacity.",
        ),
        option("--accounting", choice(Accounting), "Shards: the cost model's values.", "physical"),
        option("--ranks", int, "Replicas: the expert-parallel GPUs."),
        option("--servers", int, "Replicas: the servers that the ranks are in.", "1, or as few as --hardware needs"),
        option("--for runtime", choice(Runtime), "Replicas: the runtime.", "the one that wrote INPUT"),
        option("--dispatch", choice(Dispatch), "Replicas: how they share tokens.", "the runtime's, or even"),
        option("--skip-steps", int, "Replicas: leave out this many steps of warm-up at the start."),
        option(
            "--capacity-factor", float, "Training: an expert takes at most this times an even share of each group of "
            "tokens; inf for no limit. It makes --phase prefill the default, and for replicas a --batch of 1024 "
            "a rank.",
        ),
        option("--group-size", int, "Training: tokens in a group.", "one device's"),
        option("--overflow", choice(Overflow), "Training: what happens to a choice of a full expert.", "drop"),
    )  # fmt: skip


setting, new_setting = _setting(with_defaults=False), _setting(with_defaults=True)


def shards_setting(*others: str) -> list[click.Parameter]:
    """To add to a command's `params`: those of `setting` that bear on shards' time, and the `others` named."""
    wanted = ("hardware", *_HARDWARE_FIELDS, "accounting", "batch", "phase", "layers", "seed", "as_json", *others)
    return [each for each in click.command()(setting(lambda: None)).params if each.name in wanted]


def those_set(given: dict[str, Any], *names: str) -> dict[str, Any]:
    """Of these options, the ones that the command line sets. The library has the others' defaults."""
    return {name: given[name] for name in names if given.get(name) is not None}


def _changed(base: Any, given: dict[str, Any], fields: tuple[str, ...]) -> Any:
    """`base` with those of its `fields` that the command line sets."""
    from msgspec.structs import asdict

    return type(base)(**asdict(base) | those_set(given, *fields))


def model_from(given: dict[str, Any], traces: "list[Trace | Loads]", default: "Model | None" = None) -> "Model":
    from placer.jobs.inputs import require_model

    model: Model = _changed(require_model(given["model"] or default, traces), given, ("weight_bytes",))
    return model


def refuse_others(given: dict[str, Any], replicas: bool, reason: str) -> None:
    """Refuse the options that `--help` lists under the other kind of placement, which would have no effect."""
    other = "Shards" if replicas else "Replicas"
    for each in click.get_current_context().command.params:
        if isinstance(each, click.Option) and section_of(each.help) == other and given.get(each.name or "") is not None:
            raise placer.InputError(f"{each.opts[0]} is for {other.lower()}, but {reason}")


def replica_model_from(
    given: dict[str, Any], traces: "list[Trace | Loads]", default: "Model | None" = None
) -> "Model | None":
    """Balancing needs no model, unless its sizes are to be changed."""
    from placer.jobs.inputs import find_model

    if given["weight_bytes"] is None:
        return find_model(given["model"] or default, traces)
    return model_from(given, traces, default)


def cluster_from(given: dict[str, Any], default: "Cluster | None" = None) -> "Cluster | None":
    base = placer.read_cluster(given["hardware"]) if given["hardware"] else default
    if base is None:
        if those_set(given, "tflops", "link_bandwidth"):
            raise placer.InputError("--tflops and --link-bandwidth change a cluster. Give --hardware h100-cluster too")
        return None
    cluster: Cluster = _with_speeds(base, given)
    return cluster


def hardware_from(given: dict[str, Any], default: "Hardware | None" = None) -> "Hardware":
    from placer.jobs.inputs import load_hardware

    hardware: Hardware = _with_speeds(load_hardware(given["hardware"] or default), given)
    return hardware


def _with_speeds(base: Any, given: dict[str, Any]) -> Any:
    changed = _changed(base, given, _HARDWARE_FIELDS)
    return changed if changed == base else _changed(changed, {"name": "custom"}, ("name",))


def _changed_options(base: Any, given: dict[str, Any]) -> Any:
    from msgspec.structs import replace

    if given.get("capacity_factor") == math.inf:
        base = replace(base, capacity_factor=None, group_size=None, overflow=None)
        given = given | {"capacity_factor": None}
    elif given.get("capacity_factor") is not None and base.capacity_factor is None:
        base = replace(base, phase="prefill")
    return _changed(base, given, base.__struct_fields__)


def options_from(given: dict[str, Any], default: "Options | None" = None) -> "Options":
    options: Options = _changed_options(default or placer.Options(), given)
    return options


def replica_options_from(given: dict[str, Any], default: "ReplicaOptions | None" = None) -> "ReplicaOptions":
    from msgspec.structs import replace

    base = default or placer.ReplicaOptions()
    if given["runtime"]:
        base = replace(base, dispatch=None)  # Another runtime brings its own rule,
    if given["hardware"]:
        base = replace(base, servers=None)  # and another cluster its own servers.
    options: ReplicaOptions = _changed_options(base, given)
    return options
