"""`placer report`: one page of pictures."""

from pathlib import Path
from typing import Any, get_args

import click

from placer.core.choices import ReplicaStrategy, Strategy

from . import options

_FOR_SHARDS, _FOR_REPLICAS = (
    [name for name in get_args(kind) if name not in ("placer", "paper")] for kind in (Strategy, ReplicaStrategy)
)


@click.command("report")
@click.argument("source", metavar="PLAN", type=options.PATH)
@click.argument("inputs", metavar="[INPUT...]", nargs=-1, type=options.PATH)
@click.option("-o", "--output", required=True, metavar="FILE", type=options.file_to_write, help="The page to write.")
@click.option(
    "--before",
    type=click.Choice(_FOR_SHARDS + _FOR_REPLICAS, case_sensitive=False),
    metavar="BASELINE",
    help=f"Whose loads to draw beside the plan's: {', '.join(_FOR_SHARDS)}; "
    f"for replicas {', '.join(_FOR_REPLICAS)}.  [default: the best]",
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
    from placer.jobs.report import batch_folder, require_page, write_report

    from .output import console, print_json, progress_bar

    require_page(output, source, inputs, [jobs, *given.values()])
    if batch_folder(source):
        figures = write_report(source, output=output)
    else:
        from . import scored_plan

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
