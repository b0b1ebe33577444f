"""The table that `solve` and `evaluate` end with."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from rich.console import Console

from placer.core.wording import counted, memory_text

from .capacity_table import print_capacity
from .output import baselines_chosen, new_table

if TYPE_CHECKING:
    from placer.jobs.solve import Solution
    from placer.jobs.study import Evaluation, Row, Tokens


def print_solution(out: Console, solution: Solution) -> None:
    evaluation, layout = solution.evaluation, solution.layout
    print_evaluation(out, evaluation)
    out.print()
    if layout:
        notes = ("", f"  ({layout.cuts[0]}x{layout.cuts[1]} regions, {layout.embedding})", "")
        for stage, note in zip(evaluation.stages, notes, strict=True):
            out.print(f"After {stage.label + ':':<14}{microseconds(stage.total_us, evaluation.plan):>8} us{note}")
        labels: dict[str, str] = {row.name: row.label for row in evaluation.baselines}
        for label, layers in baselines_chosen(solution.chosen.values(), labels):
            out.print(f'"{label}" won on validation tokens, and is the plan, in {layers}.')


def print_evaluation(out: Console, evaluation: Evaluation) -> None:
    hardware, options, plan = evaluation.hardware, evaluation.options, evaluation.plan
    num_layers, all_layers = len(plan.total_us_by_layer), len(evaluation.model.moe_layers)
    layers = counted(all_layers, "MoE layer")
    out.print(
        f"{evaluation.model.name} ({layers if num_layers == all_layers else f'{num_layers} of {layers}'}) "
        f"on {hardware.topology}, {hardware.tflops:g} TFLOPS, {hardware.link_bandwidth:g} GB/s\n"
        f"Accounting: {options.accounting} ({evaluation.meeting}, {evaluation.reduction}). "
        f"Batch: {counted(options.batch, f'{options.phase} token')}.\n"
    )
    table = new_table("Modelled us per layer", "Compute", "Traffic", "Total", "Over plan", "Fullest node")
    for row in (plan, *evaluation.baselines, evaluation.floor):
        memory = f"{memory_text(row.fullest_node_gb, plan.fullest_node_gb)} {row.fullest_over_mean:.2f}x"
        table.add_row(
            row.label + ("" if row.fits else " *"),
            microseconds(row.compute_us, plan),
            microseconds(row.traffic_us, plan),
            f"{microseconds(row.total_us, plan)} +-{microseconds(row.total_error_us, plan, math.ceil)}",
            "" if row is plan else f"{row.over_plan:.2f}x",
            "" if row is evaluation.floor else memory,
            style="bold" if row is plan else "dim" if row is evaluation.floor else None,
        )
    out.print(table)
    out.print()
    if not all(row.fits for row in (plan, *evaluation.baselines)):
        out.print("* Does not fit in memory.")
    out.print(f"+- is two standard errors. The {evaluation.num_batches} simulated batches were drawn from:")
    for tokens in evaluation.workloads:
        out.print(f"  {tokens.name}: {_describe(tokens)}", soft_wrap=True)
    if any(tokens.generated for tokens in evaluation.workloads):
        out.print("Co-activation is unknown for loads: traffic assumes independent choices.")
    if evaluation.capacity:
        print_capacity(out, evaluation.capacity, {row.name: row.label for row in (plan, *evaluation.baselines)})


def microseconds(value: float, plan: Row, rounded: Callable[[float], int] = round) -> str:
    """With enough decimals to show the plan's total to three or four digits."""
    decimals = min(max(2 - math.floor(math.log10(plan.total_us)), int(plan.total_us < 1000)), 6)
    return f"{rounded(value * 10**decimals) / 10**decimals:,.{decimals}f}"


def _describe(tokens: Tokens) -> str:
    if tokens.generated:
        steps = {
            "held-out": "its held-out steps",
            "unseen": "it; not an input of the plan",
            "in-sample": "it; IN-SAMPLE",
        }
        return f"{tokens.scored:,} tokens generated from {steps[tokens.basis]}"
    if tokens.basis == "held-out":
        return f"{tokens.scored:,} held-out test tokens of {tokens.total:,}"
    if tokens.basis == "unseen":
        return f"all {tokens.total:,} tokens; not an input of the plan"
    return f"IN-SAMPLE, as {counted(tokens.total, 'token')} cannot be split"
