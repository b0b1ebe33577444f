"""The command group, and what happens when a command fails."""

import atexit
import gc
import os
from typing import Any

import click

from placer import __version__

from . import batch, check, evaluate, export, fidelity, inspect, mesh, permute, record, report, solve, tune
from .failures import abandoning_workers, plain_failures, unwinding_on_sigterm
from .help import SectionedContext, explaining_numbers

_COMMANDS = (solve, evaluate, export, check, batch, report, inspect, record, permute, tune, fidelity, mesh)


class _Placer(click.Group):
    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        cmd.context_class = SectionedContext
        super().add_command(cmd, name)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with plain_failures():  # --help and --version print here.
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with plain_failures(), unwinding_on_sigterm(), explaining_numbers():
            return super().invoke(ctx)


@click.group(
    "placer",
    cls=_Placer,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="placer %(version)s")
def main() -> None:
    """Decide where a mixture-of-experts model's weights live, from its routing traces.

    \b
    Try it on the bundled trace:
      placer solve sample --hardware paper-10-25 -o plan.json
      placer report plan.json sample -o report.html

    `placer COMMAND --help` has that command's options and examples.
    """


for each in _COMMANDS:
    main.add_command(each.command)


def run() -> None:
    """The installed `placer` program."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Jobs use one each, and the others would only spin.
    with abandoning_workers():
        atexit.register(gc.freeze)  # Spares the last collections, over all of numba's objects.
        main()
