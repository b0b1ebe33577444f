"""`placer report`: one page of pictures."""

from pathlib import Path
from typing import Any

import click

import placer

from . import options

_BASELINES = ("tp", "ep", "balanced-ep", "hybrid", "default", "eplb", "eplb-hierarchical")


@click.command("report")
@click.argument("source", metavar="PLAN", type=click.Path(exists=True, path_type=Path))
@click.argument("inputs", metavar="[INPUT]...", nargs=-1, type=click.Path(path_type=Path))
@click.option(
    "-o", "--output", required=True, metavar="FILE", type=click.Path(path_type=Path), help="The page to write."
)
@click.option(
    "--before",
    type=click.Choice(_BASELINES, case_sensitive=False),
    metavar="BASELINE",
    help="Whose loads to draw beside the plan's: tp, ep, balanced-ep or hybrid; for replicas default, eplb or "
    "eplb-hierarchical.  [default: the best]",
)
@options.setting
def command(
    source: Path, inputs: tuple[Path, ...], output: Path, jobs: int | None, as_json: bool, **given: Any
) -> None:
    """Draw a plan or a sweep on one web page.

    PLAN is scored on INPUT as by `placer evaluate`. Or it is the output folder of `placer batch`, which needs no INPUT.
    The page works offline, and saves each figure as PNG or SVG.

    \b
    Examples:
      placer report plan.json sample -o report.html
      placer report sweep/ -o sweep.html
    """
    from placer.jobs.report import is_batch, require_page, write_report

    from . import scored_plan
    from .output import console, print_json, progress_bar

    if is_batch(source) or not inputs:
        if is_batch(source) and (jobs is not None or any(value is not None for value in given.values())):
            raise placer.InputError(f"{source}: a batch's summary is drawn as it is. Give no options but -o and --json")
        figures = write_report(source, inputs, output=output)
    else:
        require_page(output, [source, *inputs, given["model"], given["hardware"], given["placement"]])
        plan, traces, setting = scored_plan.load(source, inputs, given)
        with progress_bar() as show:
            figures = write_report(
                plan, traces, *setting, output=output, before=given["before"],
                ranks=given["ranks"], jobs=jobs, on_progress=show,
            )  # fmt: skip
    if as_json:
        print_json(figures)
    else:
        console().print(f"Wrote {output}", soft_wrap=True)
