"""What `inspect` prints."""

from statistics import fmean

from rich.console import Console

from placer.core.wording import counted
from placer.jobs.inspect import Inspection, LayerSummary, WorkloadSummary

from .capacity_table import print_drop_rates
from .output import new_table

_KEY = {
    "Skew": "the hottest expert's load over the mean.",
    "Per step": "the same within each recorded step, averaged.",
    "Pair": "the experts chosen together most beyond chance, by how many tokens,\n"
    "  and how many times more than chance would give.",
    "Drift": "the share of the load that moves to other experts between the halves\n"
    "  of the input. Noise: what sampling alone would move.",
    "Places": "the tokens that an expert takes from a group: the factor times an even\n"
    "  share. A dropped token reaches no expert. Padding: places that stay empty.",
}
# By heading: the field and its format.
_AVERAGED = {
    "Skew": ("skew", "{:.2f}x"),
    "Per step": ("step_skew", "{:.2f}x"),
    "Drift": ("drift", "{:.1%}"),
    "Noise": ("drift_noise", "{:.1%}"),
}
_HEADINGS = ("Layer", "Skew", "Per step", "Hottest", "Unused", "Pair", "Tokens", "Over chance", "Drift", "Noise")


def print_inspection(out: Console, inspection: Inspection) -> None:
    shown = {heading for summary in inspection.workloads for heading in _print_workload(out, summary)}
    for difference in inspection.differences:
        out.print(f"Drift from {difference.first} to {difference.second}: {difference.drift:.1%}", soft_wrap=True)
    key = "\n".join(f"{heading}: {meaning}" for heading, meaning in _KEY.items() if heading in shown)
    out.print(("\n" if inspection.differences else "") + key)


def _print_workload(out: Console, summary: WorkloadSummary) -> list[str]:
    """Returns the headings of the columns that had something to show."""
    source = f", from {summary.runtime}" if summary.runtime else ""
    out.print(f"{summary.name}: {_size(summary)}{source}", soft_wrap=True)
    out.print(
        f"{summary.model or 'Unnamed model'}: {counted(len(summary.layers), 'MoE layer')}, "
        f"{counted(summary.num_experts, 'expert')}{f', top-{summary.top_k}' if summary.top_k else ''}"
        f"{', with scores' * summary.has_scores}\n"
    )
    rows = [_cells(layer) | _averages([layer]) for layer in summary.layers]
    headings = [heading for heading in _HEADINGS if heading == "Layer" or any(heading in row for row in rows)]
    table = new_table(*headings)
    for row in rows:
        table.add_row(*(row.get(heading, "") for heading in headings))
    if len(rows) > 1:
        means = {"Layer": "Mean"} | _averages(summary.layers)
        table.add_row(*(means.get(heading, "") for heading in headings), style="bold")
    out.print(table)
    out.print()
    if notes := _notes(summary):
        out.print("\n".join(notes) + "\n")
    if summary.capacity is None:
        return headings
    print_drop_rates(out, summary.capacity)
    return [*headings, "Places"]


def _size(summary: WorkloadSummary) -> str:
    amount = counted(summary.tokens, "token") if summary.tokens else f"loads of {summary.choices:,} choices a layer"
    parts = {"sequence": summary.sequences, "step": summary.steps}
    return amount + "".join(f" in {counted(count, noun)}" for noun, count in parts.items() if count)


def _cells(layer: LayerSummary) -> dict[str, str]:
    cells = {"Layer": str(layer.layer), "Hottest": str(layer.hottest_expert), "Unused": str(layer.unused_experts)}
    if pair := layer.pair:
        together = "+".join(map(str, pair.experts))
        cells |= {"Pair": together, "Tokens": f"{pair.share:.1%}", "Over chance": f"{pair.lift:.1f}x"}
    return cells


def _averages(layers: list[LayerSummary]) -> dict[str, str]:
    cells = {}
    for heading, (field, style) in _AVERAGED.items():
        if known := [value for layer in layers if (value := getattr(layer, field)) is not None]:
            cells[heading] = style.format(fmean(known))
    return cells


def _notes(summary: WorkloadSummary) -> list[str]:
    notes = []
    if summary.idle_layers:
        kind = "MoE layers" if summary.model else "Layers (dense, or idle)"
        notes.append(f"{kind} without any token: {', '.join(map(str, summary.idle_layers))}.")
    if summary.tokens is None:
        notes.append("Co-activation is unknown: loads do not say which experts were chosen together.")
        if all(layer.drift is None for layer in summary.layers):
            notes.append("Drift is unknown: it needs the counts of four or more steps.")
    return notes + [f"Warning: {warning}" for warning in summary.warnings]
