"""`placer export`: write the file that a runtime loads."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import placer
from placer.formats.targets import TARGETS

from . import options

if TYPE_CHECKING:
    from rich.console import Console

    from placer.jobs.export.outcome import Export

_BASES = {
    "held-out": "Scored on a part of the inputs that the plan was not fitted to.",
    "unseen": "Scored on all of the inputs, which the plan does not list as its own.",
    "in-sample": "IN-SAMPLE: scored on the data that the plan was fitted to.",
}


@click.command("export")
@click.argument("plan", metavar="PLAN", type=options.PATH)
@click.argument("inputs", metavar="[INPUT...]", nargs=-1, type=options.PATH)
@click.option(
    "--to", required=True, type=click.Choice(TARGETS, case_sensitive=False), help="The runtime that will load it."
)
@click.option("-o", "--output", required=True, type=options.PATH, help="The file, or for hd-moe a new folder.")
@click.option("--model", metavar="MODEL", help="A preset, a config.json or its folder, if PLAN names none.")
@click.option("--ranks", type=int, help="If PLAN is a runtime's file that does not say.")
@click.option("--servers", type=int, help="To score on INPUT for another number than the plan's.")
@options.placement
@click.option("--force", is_flag=True, help="Write it even if it is worse than the target's default layout.")
@options.json
def command(plan: Path, inputs: tuple[Path, ...], to: str, output: Path, as_json: bool, **given: Any) -> None:
    """Write the file that a runtime loads, and print its launch flags.

    The plan is scored as the runtime will run it, on its own inputs or on each INPUT, and refused if the
    default layout is better there. PLAN may also be a runtime's file, to convert it. hd-moe takes shards, jax
    one slot for each expert, and the others any replicas.

    \b
    Examples:
      placer export plan.json --to sglang -o expert-map.json
      placer export plan.json new-dump.pt --to tensorrt-llm -o balancer.yaml
      placer export plan.json --to jax -o sharding.json
    """
    from .output import console, print_json, progress_bar

    with progress_bar() as show:
        export = placer.export(plan, to, output, inputs, **given, on_progress=show)
    if as_json:
        print_json(export)
    else:
        _print_export(console(), export)


def _print_export(out: "Console", export: "Export") -> None:
    _print_figures(out, export)
    out.print(f"\nWrote {export.output}", soft_wrap=True)
    if export.flags:
        out.print(f"\nStart {export.target} with:\n  " + " \\\n  ".join(export.flags), soft_wrap=True)
    if export.config:
        out.print("\nwhere config.yaml has:\n  " + export.config.replace("\n", "\n  "), soft_wrap=True)
    if export.code:
        out.print("\nLoad it in Python with:\n\n" + export.code, soft_wrap=True)
    _print_limits(out, export.limits)


def _print_figures(out: "Console", export: "Export") -> None:
    from .output import new_table

    if export.basis is None:
        out.print("Not scored. Add an INPUT to compare the plan with the default layout.")
        return
    out.print(f"In {export.target}, {export.rule}.\n")
    table = new_table("", "Plan", "Default layout", "Gain")
    for figure in export.figures:
        error = "" if figure.error is None else f" +-{figure.error / figure.default:.1%}"
        gain = f"{1 - figure.plan / figure.default:.1%}{error}"
        name = figure.measure[0].upper() + figure.measure[1:]
        table.add_row(name, figure.text(figure.plan), figure.text(figure.default), gain)
    out.print(table)
    out.print("\n" + _BASES[export.basis])
    first = export.figures[0]
    if first.error is not None:
        within = 0 < abs(first.default - first.plan) <= first.error
        out.print("+- is two standard errors." + " The difference is within that noise." * within)


def _print_limits(out: "Console", limits: list[str]) -> None:
    from textwrap import fill

    out.print("\nLimits:")
    for limit in limits:
        text = fill(
            limit, out.width, initial_indent="  - ", subsequent_indent="    ", break_long_words=False,
            break_on_hyphens=False,
        )  # fmt: skip
        out.print(text, soft_wrap=True)
