"""The table that `evaluate` adds for run-time policies."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.console import Console

from placer.core.wording import counted, rounded_up

from .output import new_table
from .shard_table import microseconds
from .tune_table import print_fidelity

if TYPE_CHECKING:
    from placer.jobs.policies.results import Broadcasts, Migrations, PolicyEvaluation
    from placer.jobs.study import Row

_PREDICTORS = {"recorded": "its predicted_ids", "fitted": "a fit to other tokens"}


def print_policies(out: Console, result: PolicyEvaluation, plan: Row, tuned: bool) -> None:
    """`plan` sets the decimals. `tuned` tells whether the gating settings are the plan's."""
    order = "the same batches"
    if replay := result.migrations:
        some = f"{result.num_batches:,} of " if replay.steps > result.num_batches else ""
        order = f"{some}{counted(replay.steps, 'step')} in trace order"
    out.print(f"\nRun-time policies, on {order}:\n")
    table = new_table("Modelled us per layer", "Compute", "Traffic", "Weights", "Total", "Speed-up")
    for row in result.rows:
        times = (row.compute_us, row.traffic_us, row.weights_us, row.total_us)
        speedup = f"{row.speedup:.3f}x +-{rounded_up(row.speedup_error, 3)}"
        static = row.name == "static"
        table.add_row(
            row.label, *(microseconds(each, plan) for each in times), "" if static else speedup,
            style="bold" if static else None,
        )  # fmt: skip
    floor = microseconds(min(row.floor_us for row in result.rows), plan)
    table.add_row("Floor", floor, *[microseconds(0, plan)] * 2, floor, "", style="dim")
    out.print(table)
    out.print()
    if any(row.weights_us for row in result.rows):
        out.print("Weights is the time spent waiting for experts that are sent over the network.")
    if result.broadcasts:
        _print_broadcasts(out, result.broadcasts, plan)
    if result.migrations:
        _print_migrations(out, result.migrations)
    gated = [row.fidelity for row in result.rows if row.fidelity]
    if result.policies.gating:
        print_fidelity(out, result.policies.gating, gated[0], tuned)
        if gated[-1] != gated[0]:
            out.print(
                f"  With migration those are {gated[-1].top1_retention:.2%}, {gated[-1].topk_overlap:.2%} "
                f"and {gated[-1].mass_kept:.2%}."
            )


def _print_broadcasts(out: Console, broadcasts: Broadcasts, plan: Row) -> None:
    out.print(
        f"Pre-broadcast sends {broadcasts.sent:.2f} experts a layer, and node balance uses {broadcasts.used:.2f}.\n"
        f"  One takes {microseconds(broadcasts.one_expert_us, plan)} us to send, "
        f"and the links are idle for {microseconds(broadcasts.window_us, plan)} us."
    )
    if broadcasts.window_us < broadcasts.one_expert_us:
        out.print("  They idle longer with a larger --batch, or with attention's --context.")
    if broadcasts.room is not None:
        out.print(f"  Memory has room for {counted(broadcasts.room, 'expert')} a layer.")
    for each in broadcasts.predictions:
        out.print(f"  {each.workload}:", soft_wrap=True)
        out.print(
            f"    {each.accuracy:.1%} of choices foreseen by {_PREDICTORS[each.predictor]}; "
            f"{each.blind_accuracy:.1%} by popularity."
        )


def _print_migrations(out: Console, migrations: Migrations) -> None:
    if migrations.moves:
        out.print(f"Migration makes {counted(migrations.moves, 'move')}, of {migrations.moved_gb:.3g} GB in all.")
    else:
        out.print("Migration finds no move that would pay for its transfer.")
    if migrations.trace_steps > migrations.steps:
        out.print(f"  The steps are spread over {migrations.trace_steps:,}, so load drifts faster than it did.")
