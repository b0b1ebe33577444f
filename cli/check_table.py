"""What `check` prints."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from placer.jobs.check import wording
from placer.jobs.check.results import Check

from .output import new_table

_STYLES = {"passed": "bold green", "failed": "bold red", "undecided": "bold yellow"}


def print_check(out: Console, check: Check) -> None:
    out.print(_table(wording.figure_columns(check), wording.figure_rows(check)), "")
    if rows := wording.layer_rows(check):
        layers = _table(wording.LAYER_COLUMNS, rows)
        layers.columns[-1].justify = "left"
        out.print(layers, "")
    for line in wording.layer_lines(check):
        out.print(line)
    out.print("Scored on:")
    for each in check.inputs:
        out.print(f"  {each.name}: {wording.describe(each)}", soft_wrap=True)
    for line in wording.closing_lines(check):
        out.print(line)
    out.print(Text.assemble("\n", (check.verdict.upper(), _STYLES[check.verdict]), f": {check.summary}"))


def _table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    table = new_table(*columns)
    for row in rows:
        table.add_row(*row)
    return table
