"""`placer check`: the regression gate."""

from pathlib import Path
from typing import Any

import click

import placer
from placer.core.choices import Effort

from . import options


def _parse_percent(text: str) -> float:
    try:
        return float(text.removesuffix("%"))
    except ValueError:
        raise ValueError(f"{text!r} is not a percentage such as 2 or 0.5%") from None


@click.command("check")
@click.argument("plan_path", metavar="PLAN", type=options.PATH)
@options.inputs
@click.option("--baseline", metavar="OTHER_PLAN", type=options.PATH, help="Compare with this plan, or runtime's file.")
@click.option("--resolve", is_flag=True, help="Compare with a fresh solve on INPUT.")
@click.option("--effort", type=options.choice(Effort), help="With --resolve: how long to search.  [default: PLAN's]")
@click.option("--max-regression", type=_parse_percent, metavar="PERCENT", help="The loss to tolerate.  [default: 2]")
@click.option("--strict", is_flag=True, help="Exit 1 too if the check cannot decide.")
@click.option("--junit", metavar="FILE", type=options.file_to_write, help="Also write JUnit XML.")
@click.option("--markdown", metavar="FILE", type=options.file_to_write, help="Also write Markdown, for a job summary.")
@options.setting
def command(
    plan_path: Path, inputs: tuple[Path, ...], strict: bool, junit: Path | None, markdown: Path | None, as_json: bool,
    **given: Any,
) -> None:  # fmt: skip
    """Exit 1 if a plan is invalid or has regressed.

    By default, PLAN's gain over its reference baseline on INPUT is held against the gain that it stores. Where INPUT
    is too small to decide, the check says so and exits 0. What PLAN was made for is the default for every option.

    \b
    Examples:
      placer check plan.json todays-traffic.npz --junit check.xml
      placer check new.json traffic.npz --baseline old.json --max-regression 1
      placer check plan.json dump.pt --resolve
    """
    from placer.formats.files import write_whole
    from placer.formats.outputs import require_output
    from placer.jobs.check.junit import to_junit
    from placer.jobs.check.markdown import to_markdown

    from . import scored_plan
    from .check_table import print_check
    from .output import console, print_json, progress_bar

    if given["effort"] and not given["resolve"]:
        raise placer.InputError("--effort is for the fresh solve of --resolve. Give that too, or drop it")
    if junit and markdown and junit.resolve() == markdown.resolve():
        raise placer.InputError(f"--junit and --markdown both name {junit}. Give each its own file")
    sources = [plan_path, *inputs, *(given[name] for name in ("baseline", "model", "hardware", "placement"))]
    for output in filter(None, (junit, markdown)):
        require_output(output, sources)
    plan, traces, setting = scored_plan.load(plan_path, inputs, given)
    named = options.those_set(given, "baseline", "resolve", "max_regression", "ranks", "jobs")
    with progress_bar() as show:
        result = placer.check(plan, traces, *setting, **named, on_progress=show)
    if junit:
        write_whole(junit, to_junit(result, str(plan_path), strict).encode())
    if markdown:
        write_whole(markdown, to_markdown(result, str(plan_path)).encode())
    if as_json:
        print_json(result)
    else:
        print_check(console(), result)
    if result.verdict == "failed" or (strict and result.verdict == "undecided"):
        click.get_current_context().exit(1)
