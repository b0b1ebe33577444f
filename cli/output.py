"""Printing: text that stays text, tables, JSON and progress."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper

import click
import msgspec
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from placer.core import parallel


class _Output(Console):
    def on_broken_pipe(self) -> None:
        """Left to itself, rich exits with status 1, which from `check` means a regression."""
        raise BrokenPipeError


def console() -> Console:
    """Standard output. Names from users' files are never read as markup, and never fail to encode."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    return _Output(markup=False, highlight=False, emoji=False)


def print_json(document: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(document)))


def new_table(first: str, *others: str) -> Table:
    """A table of one column of names and some of numbers."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(first, overflow="fold")
    for header in others:
        table.add_column(header, justify="right", overflow="fold")
    return table


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def progress_bar() -> Iterator[parallel.Progress]:
    """A bar on standard error, if that is a terminal, which vanishes at the end."""
    errors = Console(stderr=True)
    columns = (TextColumn("{task.description:<14}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task("Preparing", total=None)
        yield lambda stage, done, total: bar.update(task, description=stage, completed=done, total=total)
