"""What `solve`, `evaluate` and `inspect` print about a capacity limit."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from rich.console import Console
from rich.filesize import decimal

from placer.core.wording import counted

from .output import new_table

if TYPE_CHECKING:
    from placer.cost.capacity_report import CapacityReport
    from placer.jobs.drop_rates import DropRates, Point


def print_capacity(out: Console, report: "CapacityReport", labels: Mapping[str, str]) -> None:
    """`labels` has the placements' labels by name."""
    losses, by_layer = report.losses, report.dropped_by_layer
    worst = max(by_layer, key=by_layer.__getitem__)
    out.print(
        f"\nCapacity factor {report.factor:g}: an expert takes {counted(report.places, 'token')} from a group of "
        f"{report.group_size:,}.\nA batch has {counted(report.num_groups, 'group')}. "
        "The figures above count only the choices served.\n"
    )
    lines = [("Choices dropped", losses.dropped, "")]
    if len(by_layer) > 1 and losses.dropped:
        lines.append(("  at worst", by_layer[worst], f"in layer {worst}"))
    if len(losses.dropped_by_choice) > 1 and losses.dropped:
        lines.append(("  of first choices", losses.dropped_by_choice[0], ""))
    if report.overflow == "next-best":
        lines.append(("Choices rerouted", losses.rerouted, "to the next-best expert with room"))
    lines.append(("Tokens dropped", losses.dropped_tokens, "reach no expert, only the residual path"))
    lines.append(("Padding", losses.padding, "of the experts' places stay empty"))
    for name, share, meaning in lines:
        out.print(f"{name:<19}{_percent(share):>8}  {meaning}".rstrip())
    out.print()
    if report.all_to_all_bytes is None or report.padded_bytes is None:
        out.print("All-to-all bytes need the size of a token: give --model.")
    else:
        table = new_table("All-to-all, out and back", "Per layer and step")
        for name, sent in report.all_to_all_bytes.items():
            table.add_row(labels[name], decimal(round(sent), precision=2), style="bold" if name == "plan" else None)
        table.add_row("Plan, if padding is sent too", decimal(round(report.padded_bytes), precision=2))
        out.print(table)
    for index, note in enumerate(report.notes):
        out.print("\n" * (index == 0) + note)


def print_drop_rates(out: Console, rates: "DropRates") -> None:
    reroutes = rates.overflow == "next-best"
    out.print(
        f"Under a capacity limit, in {counted(rates.num_groups, 'group')} of {counted(rates.group_size, 'token')}:\n"
    )
    headings = ["Factor", "Places", "Choices\ndropped", "In worst\nlayer", *["Choices\nrerouted"] * reroutes]
    table = new_table(*headings, "Tokens\ndropped", "Padding")
    for point in rates.curve:
        losses = point.losses
        shares = [losses.dropped, point.worst_dropped, *[losses.rerouted] * reroutes, losses.dropped_tokens]
        table.add_row(f"{point.factor:g}", f"{point.places:,}", *map(_percent, [*shares, losses.padding]))
    out.print(table)
    out.print(f"\nSmallest factor that drops at most {100 * rates.drop_rate:g}% of choices: {_point(rates.smallest)}")
    if rates.smallest_for_every_layer.factor != rates.smallest.factor:
        out.print(f"  and that does so in every layer: {_point(rates.smallest_for_every_layer)}")
    out.print()


def _point(point: "Point") -> str:
    return f"{point.factor:g} ({counted(point.places, 'place')})"


def _percent(share: float) -> str:
    return "<0.01%" if 0 < share < 5e-5 else f"{share:.2%}"
