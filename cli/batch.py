"""`placer batch`: solve a folder of traces."""

from copy import copy
from itertools import product
from pathlib import Path
from typing import Any

import click

import placer

from . import options, solve

_SWEPT = ("topology", "tflops", "link_bandwidth", "batch", "slots")
# A job has one input, so it has no use for weights.
_NOT_FROM_SOLVE = ("inputs", "output", "weights", "jobs")


def _options_of_solve() -> list[click.Parameter]:
    shared = [copy(each) for each in solve.command.params if each.name not in _NOT_FROM_SOLVE]
    for each in shared:
        if not isinstance(each, click.Option) or each.is_flag:
            continue
        each.multiple = True
        if each.name in _SWEPT:
            each.help = f"{each.help}  [repeat to sweep]"
        else:
            each.callback = _given_once
    return shared


def _given_once(context: click.Context, option: click.Parameter, values: tuple[object, ...]) -> object:
    """A repeat looks like a sweep, but click would keep only the last value."""
    if len(values) > 1:
        swept = ", ".join(f"--{name.replace('_', '-')}" for name in _SWEPT)
        raise click.UsageError(f"{option.opts[0]} is repeated, but only {swept} can be swept. Run a batch for each")
    return values[0] if values else None


@click.command("batch")
@click.argument("folder", metavar="DIR", type=options.PATH)
@click.option("-o", "--output", metavar="OUT", required=True, type=options.PATH, help="The folder to write to.")
@click.option("--dry-run", is_flag=True, help="List what would run, and write nothing.")
@click.option("--exclude", metavar="PATTERN", multiple=True, help="Pass over such names or paths, as in 'old/*'.")
@click.option("--jobs", type=int, help="Cores to use. Results do not depend on it.  [default: all]")
@click.option("--scheduler", metavar="ADDRESS", help="Run the jobs on this Dask cluster instead.")
def command(
    folder: Path, output: Path, dry_run: bool, exclude: tuple[str, ...], jobs: int | None, scheduler: str | None,
    as_json: bool, **given: Any,
) -> None:  # fmt: skip
    """Solve every trace in a folder, under one setting or many.

    Each trace or dump in and below DIR is a job, with the options of `placer solve`. A config.json names the model
    for its folder and those below, in place of --model. OUT gets a plan for each job, summary.csv and summary.json.
    Run it again to do only what is unfinished or changed. The exit status is 1 if a job failed.

    \b
    Examples:
      placer batch traces -o out --topology mesh:4x8 --topology torus:4x8
      placer batch dumps -o out --ranks 32 --slots 288 --slots 320 --dry-run
    """
    from msgspec.structs import asdict

    from . import batch_table
    from .output import console, print_json

    points = product(*(given[name] or [None] for name in _SWEPT))
    recipes = [solve.recipe_from(given | dict(zip(_SWEPT, point, strict=True))) for point in points]
    with batch_table.progress([name for name in _SWEPT if len(set(given[name])) > 1]) as (on_progress, on_job):
        done = placer.batch(
            folder, output, recipes, exclude=exclude, dry_run=dry_run, jobs=jobs, scheduler=scheduler,
            on_progress=on_progress, on_job=on_job,
        )  # fmt: skip
    if as_json:
        print_json({"output": str(output), "reused": done.reused, "skipped": done.skipped} | asdict(done.summary))
    elif dry_run:
        batch_table.print_dry_run(console(), done, folder)
    else:
        batch_table.print_batch(console(), done, output, given["model"])
    if done.failed and not dry_run:
        click.get_current_context().exit(1)


command.params += _options_of_solve()
