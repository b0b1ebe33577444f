"""`placer tune`: choose the settings of the run-time policies."""

from pathlib import Path
from typing import Any

import click

import placer
from placer.core.choices import GatingRule

from . import options
from .evaluate import parse_prebroadcast


@click.command("tune")
@click.argument("plan_path", metavar="PLAN", type=options.PATH)
@options.inputs
@click.option(
    "-o", "--output", type=options.file_to_write, metavar="FILE", help="Write the plan with the chosen settings here."
)
@click.option("--min-mass", type=float, help="The share of the router's mass to keep.  [default: 0.98]")
@click.option("--protect", type=int, help="Each token keeps this many of its best experts.  [default: 1]")
@click.option("--skip-first", type=int, help="Leave this many tokens of each sequence alone.  [default: 4]")
@click.option("--rule", type=options.choice(GatingRule), help="Ours, or the HDA-MoE paper's.  [default: placer]")
@click.option("--prebroadcast", type=parse_prebroadcast, metavar="auto|N", help="Also store this setting.")
@click.option("--migrate/--no-migrate", default=None, help="Also store this setting.")
def command(plan_path: Path, inputs: tuple[Path, ...], output: Path | None, as_json: bool, **given: Any) -> None:
    """Choose gating's settings, and show what speed costs in fidelity.

    Gating steers tokens to experts that are cheaper to reach, which changes the model's output. PLAN places shards,
    and is the default for every option. Each INPUT is a trace from `placer record --scores`.

    \b
    Example:
      placer tune plan.json sample-scores --min-mass 0.99 -o tuned.json
    """
    from dataclasses import replace

    from msgspec.structs import asdict

    from placer.formats.outputs import require_output
    from placer.jobs.inputs import find_model, load_workloads
    from placer.jobs.tune import load_shards_plan

    from .output import console, print_json, progress_bar
    from .tune_table import print_tradeoff

    stored = options.those_set(given, "prebroadcast", "migrate")
    search = options.those_set(given, "min_mass", "protect", "skip_first", "rule")
    if output:
        require_output(output, [plan_path, *inputs, given["model"], given["hardware"]], "plan")
    elif stored:
        raise placer.InputError(f"--{next(iter(stored))} is only stored in the plan. Give -o too")
    traces = load_workloads(inputs, given["model"])
    plan = load_shards_plan(plan_path, find_model(given["model"], traces))
    plan = replace(plan, policies=placer.Policies(**asdict(plan.policies or placer.Policies()) | stored))
    with progress_bar() as show:
        tuning = placer.tune(
            plan, traces, given["model"], options.hardware_from(given, plan.hardware),
            options.options_from(given, plan.options), **search, jobs=given["jobs"], on_progress=show,
        )  # fmt: skip
    if output:
        placer.write_plan(tuning.plan, output)
    if as_json:
        print_json({"output": output and str(output), "policies": tuning.plan.policies} | asdict(tuning.tradeoff))
        return
    out = console()
    print_tradeoff(out, tuning.tradeoff)
    out.print(f"Wrote {output}" if output else "Nothing was written. Add -o to save the plan.", soft_wrap=True)


command.params += options.shards_setting("model", "weights", "jobs")
