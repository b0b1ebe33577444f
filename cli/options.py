"""Options that several commands share. Heavy imports wait until a command runs."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

import placer
from placer.core.choices import Accounting, Phase
from placer.core.limits import MAX_LAYERS

if TYPE_CHECKING:
    from placer import Hardware, Model, Options, Trace
    from placer.core.loads import Loads

Command = Callable[..., None]
Decorator = Callable[[Command], Command]

_HARDWARE_FIELDS = ("topology", "tflops", "link_bandwidth")


def choice(literal: Any) -> "click.Choice[str]":
    return click.Choice(get_args(literal), case_sensitive=False)


def _parse_weights(text: str) -> tuple[float, ...]:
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
json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document instead of tables.")

setting = _together(
    model,
    click.option("--weight-bytes", type=float, help="Bytes per expert weight, instead of the model's."),
    click.option("--hardware", metavar="HARDWARE", help="A preset or a TOML file.  [default: paper-5-50]"),
    click.option("--topology", metavar="KIND:SIZE", help="Such as mesh:4x8, torus:8x8 or fat-tree:4."),
    click.option("--tflops", type=float, help="Compute per node."),
    click.option("--link-bandwidth", type=float, help="GB/s per directed link."),
    click.option("--memory-cap", type=float, help="The most that a node may hold, over the mean, such as 1.25."),
    click.option("--accounting", type=choice(Accounting), help="The cost model's values.  [default: physical]"),
    click.option("--batch", type=int, help="Tokens per step over all nodes.  [default: 128]"),
    click.option("--phase", type=choice(Phase), help="Random tokens, or runs of them.  [default: decode]"),
    click.option("--weights", type=_parse_weights, metavar="W,W...", help="How much each INPUT counts."),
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


def hardware_from(given: dict[str, Any], default: "Hardware | None" = None) -> "Hardware":
    from placer.jobs.inputs import load_hardware

    base = load_hardware(given["hardware"] or default)
    hardware: Hardware = _changed(base, given, _HARDWARE_FIELDS)
    return hardware if hardware == base else _changed(hardware, {"name": "custom"}, ("name",))


def options_from(given: dict[str, Any], default: "Options | None" = None) -> "Options":
    options: Options = _changed(default or placer.Options(), given, placer.Options.__struct_fields__)
    return options
