"""`placer solve`: find a placement."""

from pathlib import Path
from typing import Any

import click

import placer
from placer.core.choices import Effort, Strategy

from . import options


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
    from placer.jobs.inputs import load_workloads

    from .output import console, print_json, progress_bar
    from .shard_table import print_solution

    require_distinct(output, [*inputs, given["model"], given["hardware"]])
    require_writable(output)
    hardware, settings, traces = (
        options.hardware_from(given),
        options.options_from(given),
        load_workloads(inputs, given["model"]),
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
        out = console()
        print_solution(out, solution)
        out.print(f"Wrote {output}", soft_wrap=True)
