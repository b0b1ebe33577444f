"""`placer evaluate`: score a placement."""

from pathlib import Path
from typing import Any

import click

import placer

from . import options


@click.command("evaluate")
@click.argument("plan_path", metavar="PLAN", type=click.Path(path_type=Path))
@options.inputs
@options.setting
def command(plan_path: Path, inputs: tuple[Path, ...], jobs: int | None, as_json: bool, **given: Any) -> None:
    """Score a placement with the simulator, beside the baselines.

    PLAN is a placement file, or a folder of the HD-MoE authors' .npz files. What it was made for is the
    default for every option.

    \b
    Example:
      placer evaluate plan.json new-traffic.npz --batch 64
    """
    from placer.jobs.inputs import find_model, load_workloads

    from .output import console, print_json, progress_bar
    from .shard_table import print_evaluation

    traces = load_workloads(inputs, given["model"])
    plan = placer.read_plan(plan_path, find_model(given["model"], traces))
    with progress_bar() as show:
        evaluation = placer.evaluate(
            plan,
            traces,
            options.model_from(given, traces, plan.model),
            options.hardware_from(given, plan.hardware),
            options.options_from(given, plan.options),
            jobs=jobs,
            on_progress=show,
        )
    if as_json:
        print_json(evaluation)
        return
    out = console()
    print_evaluation(out, evaluation)
    if any(tokens.basis == "unseen" for tokens in evaluation.workloads):
        out.print("The baselines were fitted to the tokens that score them, which favours them.")
