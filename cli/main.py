"""The command group, and what happens when a command fails."""

from typing import Any

import click

from placer import InputError, __version__

from . import batch, check, evaluate, export, fidelity, inspect, mesh, permute, record, report, solve, tune

_COMMANDS = (solve, evaluate, export, check, batch, report, inspect, record, permute, tune, fidelity, mesh)


class _BadInput(click.ClickException):
    exit_code = 2


class _Placer(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise _BadInput(str(error)) from error
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(130)


@click.group(
    "placer",
    cls=_Placer,
    commands=[each.command for each in _COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="placer %(version)s")
def main() -> None:
    """Decide where a mixture-of-experts model's weights live, from its routing traces.

    \b
    Try it on the bundled trace:
      placer solve sample --hardware paper-10-25 -o plan.json
    """
