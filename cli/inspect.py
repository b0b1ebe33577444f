"""`placer inspect`: what is in a trace."""

from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

import click

import placer

from . import options

if TYPE_CHECKING:
    from rich.console import Console

    from placer.jobs.inspect import TraceSummary

_KEY = """\
Skew: the hottest expert's load over the mean.
Pair: the experts chosen together most beyond chance, by how many tokens,
  and how many times more than chance would give.
Drift: the share of the load that moves to other experts between the halves
  of the trace. Noise: what sampling alone would move."""


@click.command("inspect")
@options.inputs
@options.model
@options.json
def command(inputs: tuple[Path, ...], model: str | None, as_json: bool) -> None:
    """Show a trace's skew, co-activation and drift.

    \b
    Example:
      placer inspect sample sample-scores
    """
    from .output import console, print_json

    inspection = placer.inspect(inputs, model)
    if as_json:
        print_json(inspection)
        return
    out = console()
    for summary in inspection.traces:
        _print_trace(out, summary)
    for difference in inspection.differences:
        out.print(f"Drift from {difference.first} to {difference.second}: {difference.drift:.1%}", soft_wrap=True)
    out.print(("\n" if inspection.differences else "") + _KEY)


def _print_trace(out: "Console", summary: "TraceSummary") -> None:
    from .output import counted, new_table

    sequences = f" in {counted(summary.sequences, 'sequence')}" if summary.sequences else ""
    out.print(f"{summary.name}: {counted(summary.tokens, 'token')}{sequences}", soft_wrap=True)
    out.print(
        f"{summary.model or 'Unnamed model'}: {counted(len(summary.layers), 'MoE layer')}, "
        f"{counted(summary.num_experts, 'expert')}, top-{summary.top_k}{', with scores' * summary.has_scores}\n"
    )
    table = new_table("Layer", "Skew", "Hottest", "Unused", "Pair", "Tokens", "Over chance", "Drift", "Noise")
    for layer in summary.layers:
        pair = (
            (f"{layer.pair[0]}+{layer.pair[1]}", f"{layer.pair_share:.1%}", f"{layer.pair_lift:.1f}x")
            if layer.pair
            else ("",) * 3
        )
        table.add_row(
            str(layer.layer), f"{layer.skew:.2f}x", str(layer.hottest_expert), str(layer.unused_experts), *pair,
            f"{layer.drift:.1%}", f"{layer.drift_noise:.1%}",
        )  # fmt: skip
    if len(summary.layers) > 1:
        skew, drift, noise = (
            fmean(getattr(each, name) for each in summary.layers) for name in ("skew", "drift", "drift_noise")
        )
        table.add_row("Mean", f"{skew:.2f}x", *[""] * 5, f"{drift:.1%}", f"{noise:.1%}", style="bold")
    out.print(table)
    out.print()
