"""Printing: text that stays text, tables, JSON and progress."""

import re
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from io import TextIOWrapper
from textwrap import fill
from typing import Any

import click
import msgspec
from rich import box
from rich.console import Console, ConsoleOptions, RenderResult
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from placer.core.wording import counted


class _Output(Console):
    def print(self, *objects: Any, **how: Any) -> None:
        """Left to itself, rich pads lines with spaces, and on a closed pipe exits with 1, as a failed `check` does."""
        with self.capture() as drawn:
            super().print(*objects, **how)
        click.echo(re.sub(r"(?m)(?<! ) +$", "", drawn.get()), nl=False, color=True)


def console() -> Console:
    """Standard output. Names from users' files are never read as markup, and never fail to encode."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    return _Output(markup=False, highlight=False, emoji=False)


def print_json(document: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(document)))


class _Table(Table):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """Where it would not fit, headings break before names and numbers do."""
        if console.measure(self, options=options.update_width(2 * options.max_width)).maximum > options.max_width:
            for column in self.columns:
                width = max((len(line) for cell in column.cells for line in str(cell).splitlines()), default=1)
                lines = (fill(line, width or 1, break_long_words=False) for line in str(column.header).splitlines())
                column.header = "\n".join(lines)
        return super().__rich_console__(console, options)


def new_table(first: str, *others: str) -> Table:
    """A table of one column of names and some of numbers."""
    table = _Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(first, overflow="fold")
    for header in others:
        table.add_column(header, justify="right", overflow="fold")
    return table


def baselines_chosen(chosen: Collection[str], labels: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """The label of each baseline among the layers' `chosen` candidates, and in how many it was."""
    for name, count in Counter(chosen).most_common():
        if name in labels:
            yield labels[name], "every layer" if count == len(chosen) else counted(count, "layer")


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """A bar on standard error, if that is a terminal, which vanishes at the end."""
    errors = Console(stderr=True)
    columns = (TextColumn("{task.description:<14}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task("Preparing", total=None)
        yield lambda stage, done, total: bar.update(task, description=stage, completed=done, total=total)
