"""Options that several commands share. Heavy imports wait until a command runs."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

import placer
from placer.core.choices import Accounting, Dispatch, Overflow, Phase, Runtime
from placer.core.limits import MAX_LAYERS

if TYPE_CHECKING:
    from placer import Cluster, Hardware, Model, Options, ReplicaOptions, Trace
    from placer.core.loads import Loads

Command = Callable[..., None]
Decorator = Callable[[Command], Command]

_HARDWARE_FIELDS = ("topology", "tflops", "link_bandwidth")
_FOR_SHARDS = ("topology", "memory_cap", "accounting", "prebroadcast", "migrate", "gating")
_FOR_REPLICAS = ("ranks", "servers", "runtime", "dispatch", "skip_steps", "keep_groups", "max_moves")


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


def _together(*decorators: Decorator) -> Decorator:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


inputs = click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=click.Path(path_type=Path))
model = click.option(
    "--model",
    metavar="MODEL",
    help="A preset, a config.json or its folder. Not needed if the input names it.",
)
placement = click.option(
    "--placement",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="The load balancer's YAML, if TensorRT-LLM ran one while it recorded INPUT.",
)
json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document instead of tables.")
overflow = click.option(
    "--overflow", type=choice(Overflow), help="What happens to a choice of a full expert.  [default: drop]"
)

setting = _together(
    model,
    click.option("--weight-bytes", type=float, help="Bytes per expert weight, instead of the model's."),
    click.option(
        "--hardware",
        metavar="HARDWARE",
        help="A preset or a TOML file.  [default: paper-5-50; for replicas none, or try h100-cluster]",
    ),
    click.option("--topology", metavar="KIND:SIZE", help="Shards: such as mesh:4x8, torus:8x8 or fat-tree:4."),
    click.option("--tflops", type=float, help="Compute per node."),
    click.option("--link-bandwidth", type=float, help="GB/s per directed link."),
    click.option(
        "--memory-cap", type=float, help="Shards: the most that a node may hold, over the mean, such as 1.25."
    ),
    click.option("--accounting", type=choice(Accounting), help="Shards: the cost model's values.  [default: physical]"),
    click.option("--ranks", type=int, help="Replicas: the expert-parallel GPUs."),
    click.option("--servers", type=int, help="Replicas: the servers that the ranks are in.  [default: 1]"),
    click.option(
        "--for", "runtime", type=choice(Runtime), help="Replicas: the runtime.  [default: the one that wrote INPUT]"
    ),
    click.option(
        "--dispatch", type=choice(Dispatch), help="Replicas: how they share tokens.  [default: the runtime's, or even]"
    ),
    click.option("--skip-steps", type=int, help="Replicas: leave out this many leading steps, such as warm-up."),
    placement,
    click.option("--batch", type=int, help="Tokens per step over all nodes.  [default: 128; for replicas 2048]"),
    click.option("--phase", type=choice(Phase), help="Random tokens, or runs of them.  [default: decode]"),
    click.option(
        "--capacity-factor",
        type=float,
        help="Training: an expert takes at most this times an even share of each group of tokens; inf for no limit. "
        "It makes --phase prefill the default, and for replicas a --batch of 1024 a rank.",
    ),
    click.option("--group-size", type=int, help="Training: tokens in a group.  [default: one device's]"),
    overflow,
    click.option("--weights", type=parse_numbers, metavar="W,W...", help="How much each INPUT counts."),
    click.option("--layers", type=_parse_layers, metavar="LIST", help="Only these decoder layers, such as 0-3,8."),
    click.option("--seed", type=int, help="For batches and the search.  [default: 0]"),
    click.option("--jobs", type=int, help="Threads. Results do not depend on it.  [default: all cores]"),
    json,
)


def _changed(base: Any, given: dict[str, Any], fields: tuple[str, ...]) -> Any:
    """`base` with those of its `fields` that the command line sets."""
    from msgspec.structs import asdict

    return type(base)(**asdict(base) | {name: given[name] for name in fields if given.get(name) is not None})


def model_from(given: dict[str, Any], traces: "list[Trace | Loads]", default: "Model | None" = None) -> "Model":
    from placer.jobs.inputs import require_model

    model: Model = _changed(require_model(given["model"] or default, traces), given, ("weight_bytes",))
    return model


def refuse_others(given: dict[str, Any], replicas: bool, reason: str) -> None:
    """Refuse the options of the other kind of placement, which would have no effect."""
    for name in _FOR_SHARDS if replicas else _FOR_REPLICAS:
        if given.get(name) is not None:
            flag = "--for" if name == "runtime" else "--" + name.replace("_", "-")
            raise placer.InputError(f"{flag} is for {'shards' if replicas else 'replicas'}, but {reason}")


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
        if given["tflops"] is not None or given["link_bandwidth"] is not None:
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
