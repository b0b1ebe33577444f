"""The table that `solve` and `evaluate` end with, for replicas."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from rich.console import Console

from placer.core.wording import counted, gain_text

from .capacity_table import print_capacity
from .output import baselines_chosen, new_table

if TYPE_CHECKING:
    from placer.jobs.replicas.results import Change, Evidence, Gain, ReplicaEvaluation, ReplicaRow
    from placer.jobs.replicas.solve import ReplicaSolution

_UNEVEN = 1.1  # Times the best baseline's balance.

Column = tuple[str, Callable[["ReplicaRow"], str]]


def print_solution(out: Console, solution: ReplicaSolution) -> None:
    evaluation = solution.evaluation
    print_evaluation(out, evaluation)
    out.print()
    if solution.change:
        _print_change(out, solution.change, evaluation)
    elif evaluation.options.strategy == "placer":
        labels = {row.name: row.label for row in evaluation.baselines}
        busy = [name for layer, name in solution.chosen.items() if layer not in evaluation.idle_layers]
        for label, layers in baselines_chosen(busy, labels):
            out.print(f'"{label}" did better than the search, and is the plan, in {layers}.')


def print_evaluation(out: Console, evaluation: ReplicaEvaluation) -> None:
    plan, columns = evaluation.plan, _columns(evaluation)
    out.print(_heading(evaluation))
    table = new_table("", *(header for header, _ in columns))
    for row in (plan, *evaluation.baselines):
        table.add_row(row.label, *(cell(row) for _, cell in columns), style="bold" if row is plan else None)
    out.print(table)
    out.print()
    for line in _legend(evaluation):
        out.print(line)
    out.print("Scored on:")
    for each in evaluation.workloads:
        out.print(f"  {each.name}: {_describe(each)}", soft_wrap=True)
        if each.drift is not None:
            out.print(
                f"    Drift between its halves: {each.drift:.1%} of the load (noise alone: {each.drift_noise:.1%})"
            )
    if idle := evaluation.idle_layers:
        out.print(f"Layers without tokens, which are not scored: {', '.join(map(str, idle))}.")
    for note in evaluation.notes:
        out.print(note)
    default = next(row for row in evaluation.baselines if row.name == "default")
    if default.gain and default.gain.verdict != "better":
        out.print(f"Against the default layout: {default.gain.verdict}.")
    if evaluation.capacity:
        print_capacity(out, evaluation.capacity, {row.name: row.label for row in (plan, *evaluation.baselines)})


def _heading(evaluation: ReplicaEvaluation) -> str:
    options, model, cluster = evaluation.options, evaluation.model, evaluation.hardware
    layers = counted(len(evaluation.plan.objective_by_layer), "layer")
    servers = f", {options.servers} servers" if options.servers != 1 else ""
    rule = f"Dispatch: {options.dispatch}" + (f", for {options.runtime}" if options.runtime else "")
    if options.dispatch == "nearest" and not servers:
        servers = ", all in one server"
    batch = f" Batch: {counted(evaluation.batch, f'{options.phase} token')}." if evaluation.batch else ""
    return (
        f"{f'{model.name}: ' if model else ''}{layers} of {evaluation.num_experts} experts\n"
        f"{evaluation.num_slots} slots on {counted(evaluation.num_ranks, 'rank')}{servers}"
        f"{f' of {cluster.name}' if cluster else ''}\n{rule}.{batch}\n"
    )


def _columns(evaluation: ReplicaEvaluation) -> list[Column]:
    plan, rows = evaluation.plan, (evaluation.plan, *evaluation.baselines)
    digits = 4 if plan.balance_error is None else 3
    columns: list[Column] = [("Balance", lambda row: f"{row.balance:.{digits}f}")]
    if plan.batch_balance is not None:
        columns.append(("Batch\nestimate", lambda row: f"{row.batch_balance:.3f}"))
    if plan.crossings is not None:
        columns.append(("Cross-\nserver", lambda row: f"{row.crossings:.2f}"))
    elif plan.leaving is not None:
        columns.append(("Cross-\nserver", lambda row: f"{row.leaving:.1%}"))
    if plan.total_us is not None:
        columns.append(("Modelled\nus/layer", lambda row: f"{row.total_us:,.1f}"))
    if any(row.duplicates for row in rows):
        columns.append(("Dupli-\ncates", lambda row: f"{row.duplicates:,}"))
    return [*columns, ("Plan's gain", lambda row: _gain(row.gain) if row.gain else "")]


def _legend(evaluation: ReplicaEvaluation) -> list[str]:
    plan = evaluation.plan
    lines = ["Balance: the busiest rank's tokens over the mean rank's; 1 is perfect."]
    if plan.batch_balance is not None:
        lines.append("Batch estimate: the same for batches sampled from the totals. Expect this.")
    if plan.crossings is not None:
        lines.append("Cross-server: messages between servers for each token.")
    elif plan.leaving is not None:
        lines.append("Cross-server: choices of an expert that another server serves.")
    if plan.leaving is not None and plan.total_us is None:
        lines[-1] += " Fewer need not be faster."
    if plan.total_us is not None and plan.balance > _UNEVEN * min(row.balance for row in evaluation.baselines):
        lines.append("A baseline is far better balanced, so it may be the faster at a larger --batch.")
    aim = "modelled time" if plan.total_us else "balance" if plan.batch_balance is None else "the batch estimate"
    return [*lines, f"Gain: in {aim}, on the same steps; +- is two standard errors."]


def _gain(gain: Gain) -> str:
    return gain_text(gain.value, gain.error)


def _describe(evidence: Evidence) -> str:
    size = f"{evidence.total:,} {evidence.unit}"
    if evidence.unit == "totals":
        return "its totals, IN-SAMPLE" if evidence.basis == "in-sample" else "its totals; not an input of the plan"
    if evidence.basis == "held-out":
        return f"{evidence.scored:,} held-out of {size}"
    return f"all {size}" + ("; not an input of the plan" if evidence.basis == "unseen" else ", IN-SAMPLE")


def _print_change(out: Console, change: Change, evaluation: ReplicaEvaluation) -> None:
    slots = evaluation.num_slots * (len(evaluation.plan.objective_by_layer) + len(evaluation.idle_layers))
    size = "give --model for their size" if change.bytes_moved is None else f"{change.bytes_moved / 1e9:,.2f} GB"
    moved = f"Moves {counted(change.experts_moved, 'expert')} of {slots:,} ({size})"
    if not change.keep:
        doubt = " There is not enough evidence that it will last: record more steps."
        out.print(f"{moved}, to gain {_gain(change.gain)}.{doubt * (change.gain.verdict == 'not enough evidence')}")
        return
    found = f"{counted(change.proposed_moves, 'move')} would gain {_gain(change.gain)}"
    out.print(f"Verdict: keep the current placement; {found if change.proposed_moves else 'no move gains enough'}.")
    out.print(f"{moved}, only to remove its duplicates." if change.experts_moved else "The plan is the current one.")
