"""`placer fidelity`: measure what gating does to a real model."""

from pathlib import Path
from typing import Any

import click

import placer

from . import options, record

_RUNNING = ("max_tokens", "float32", "cpu")


@click.command("fidelity", params=[each for each in record.command.params if each.name in _RUNNING])
@click.argument("plan_path", metavar="PLAN", type=click.Path(dir_okay=False, path_type=Path))
@click.argument("checkpoint", metavar="MODEL")
@click.argument("text", type=options.PATH)
@click.option("--sequence-length", default=256, show_default=True, metavar="N", help="Cut documents after N tokens.")
@click.option("--compute", type=float, help="The compute penalty, instead of the plan's.")
@click.option("--traffic", type=float, help="The traffic penalty, instead of the plan's.")
def command(plan_path: Path, checkpoint: str, text: Path, as_json: bool, **given: Any) -> None:
    """Measure what gating does to a real model's predictions.

    Runs MODEL over TEXT without gating, and with the settings that `placer tune` put in PLAN. MODEL and TEXT are as
    for `placer record`. Use text that the plan has not seen. Needs the torch extra.

    \b
    Example:
      placer fidelity tuned.json ibm-granite/granite-3.1-1b-a400m-instruct \\
        new.txt
    """
    from msgspec.structs import asdict

    from placer.jobs.tune import load_shards_plan
    from placer.online.gating import gating_of

    from .output import console, print_json, progress_bar
    from .tune_table import print_effects

    plan = load_shards_plan(plan_path, None)
    penalties = options.those_set(given, "compute", "traffic")
    with progress_bar() as show:
        effects = placer.fidelity(
            plan, checkpoint, text, [placer.Gating(**asdict(gating_of(plan.policies)) | penalties)],
            options.hardware_from(given, plan.hardware), options.options_from(given, plan.options),
            **{name: given[name] for name in (*_RUNNING, "sequence_length")}, on_progress=show,
        )  # fmt: skip
    if as_json:
        print_json(effects)
    else:
        print_effects(console(), effects, None if penalties else bool(plan.policies and plan.policies.gating))


command.params += options.shards_setting()
