"""`placer solve`: find a placement."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import placer
from placer.core.choices import Effort, Strategy

from . import options

if TYPE_CHECKING:
    from rich.console import Console

    from placer.jobs.solve import Solution


@click.command("solve")
@options.inputs
@click.option("-o", "--output", required=True, type=click.Path(path_type=Path), help="The plan to write (JSON).")
@options.setting
@click.option("--strategy", type=options.choice(Strategy), help="Write a baseline instead of searching.")
@click.option("--effort", type=options.choice(Effort), help="How long to search.  [default: normal]")
@click.option("--time-limit", type=float, help="Seconds to search at most. Results then vary from run to run.")
@click.option("--drift", type=float, help="How much to hedge against traffic changing; 0 for none.  [default: 1]")
def command(inputs: tuple[Path, ...], output: Path, jobs: int | None, as_json: bool, **given: Any) -> None:
    """Find a placement and compare it with the baselines.

    Each INPUT is the routing trace of one workload. `sample` is a bundled one.

    \b
    Examples:
      placer solve sample --hardware paper-10-25 -o plan.json
      placer solve chat.npz code.npz --model mixtral-8x7b --topology mesh:8x8 -o plan.json
    """
    from placer.formats.files import require_distinct, require_writable
    from placer.jobs.inputs import load_traces

    from .output import console, print_json, progress_bar

    require_distinct(output, [*inputs, given["model"], given["hardware"]])
    require_writable(output)
    hardware, settings, traces = (
        options.hardware_from(given),
        options.options_from(given),
        load_traces(inputs),
    )
    with progress_bar() as show:
        solution = placer.solve(
            traces, options.model_from(given, traces), hardware, settings, jobs=jobs, on_progress=show
        )
    placer.write_plan(solution.plan, output)
    if as_json:
        from msgspec.structs import asdict

        print_json(
            {"output": str(output), "chosen": solution.chosen, "layout": solution.layout} | asdict(solution.evaluation)
        )
    else:
        _print_solution(console(), solution, output)


def _print_solution(out: "Console", solution: "Solution", output: Path) -> None:
    from .output import counted
    from .shard_table import microseconds, print_evaluation

    evaluation, layout = solution.evaluation, solution.layout
    print_evaluation(out, evaluation)
    out.print()
    if layout:
        notes = ("", f"  ({layout.cuts[0]}x{layout.cuts[1]} regions, {layout.embedding})", "")
        for stage, note in zip(evaluation.stages, notes, strict=True):
            out.print(f"After {stage.label + ':':<14}{microseconds(stage.total_us, evaluation.plan):>8} us{note}")
        labels = {row.name: row.label for row in evaluation.baselines}
        for kind, count in Counter(solution.chosen.values()).most_common():
            if kind in labels:
                layers = "every layer" if count == len(solution.chosen) else counted(count, "layer")
                out.print(f'The plan is "{labels[kind]}" in {layers}, where that won on validation tokens.')
    out.print(f"Wrote {output}", soft_wrap=True)
