"""`placer inspect`: what is in a trace or in loads."""

from pathlib import Path
from typing import Any

import click

import placer
from placer.core.choices import Overflow

from . import options


def _parse_share(text: str) -> float:
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise ValueError(f"{text!r} is not a share such as 0.01 or 1%") from None


@click.command("inspect")
@options.inputs
@options.model
@options.placement
@click.option(
    "--capacity-factor",
    "capacity_factors",
    type=options.parse_numbers,
    metavar="F,F...",
    help="The factors to show drop rates for.  [default: 1,1.25,1.5,2,3,4]",
)
@click.option(
    "--drop-rate",
    type=_parse_share,
    metavar="SHARE",
    help="Find the smallest capacity factor that drops at most this share of choices.  [default: 1%]",
)
@click.option("--group-size", type=int, help="The run of tokens that a capacity applies to.  [default: 1024]")
@click.option(
    "--overflow", type=options.choice(Overflow), help="What happens to a choice of a full expert.  [default: drop]"
)
@options.json
def command(inputs: tuple[Path, ...], model: str | None, placement: Path | None, as_json: bool, **given: Any) -> None:
    """Show an input's skew, co-activation, drift and drop rates.

    \b
    Examples:
      placer inspect sample sample-scores
      placer inspect expert_statistic/ --model deepseek-v3
      placer inspect sample --group-size 512 --drop-rate 0.1%
    """
    from .inspect_table import print_inspection
    from .output import console, print_json

    drops = options.those_set(given, *given)
    inspection = placer.inspect(inputs, model, placement, placer.DropOptions(**drops) if drops else None)
    if as_json:
        print_json(inspection)
    else:
        print_inspection(console(), inspection)
