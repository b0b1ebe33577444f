"""`placer solve`: find a placement."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

import placer
from placer.core.choices import Effort, ReplicaStrategy, Strategy

from . import options

if TYPE_CHECKING:
    from placer.jobs.recipe import Recipe

_FOR_SHARDS, _FOR_REPLICAS = get_args(Strategy), get_args(ReplicaStrategy)


@click.command("solve")
@options.inputs
@click.option("-o", "--output", required=True, type=options.file_to_write, metavar="FILE", help="The plan to write.")
@click.option("--effort", type=options.choice(Effort), help="How long to search.  [default: normal]")
@click.option("--time-limit", type=float, help="Seconds to search at most. Results then vary from run to run.")
@click.option("--drift", type=float, help="How much to hedge against traffic changing; 0 for none.  [default: 1]")
@click.option(
    "--strategy",
    type=click.Choice(list(dict.fromkeys(_FOR_SHARDS + _FOR_REPLICAS)), case_sensitive=False),
    metavar="NAME",
    help=f"Write a baseline instead of searching: {', '.join(_FOR_SHARDS[1:])}; "
    f"for replicas {', '.join(_FOR_REPLICAS[1:])}.",
)
@options.new_setting
@click.option("--slots", type=int, help="Replicas: the expert slots of all --ranks together, in one layer.")
@click.option("--keep-groups", is_flag=True, default=None, help="Replicas: keep each routing group in one server.")
@click.option(
    "--from",
    "current",
    metavar="CURRENT",
    type=options.PATH,
    help="Replicas: change this plan, or runtime's file, with few moves.",
)
@click.option("--max-moves", type=int, help="Replicas: with --from, the most experts to move over all layers.")
def command(inputs: tuple[Path, ...], output: Path, jobs: int | None, as_json: bool, **given: Any) -> None:
    """Find a placement and compare it with the baselines.

    Each INPUT is one workload: a routing trace, or a server's dump. `sample` is a bundled one. --ranks and --slots
    ask for replicas, the whole experts that GPU servers load. Otherwise experts are split into shards.

    \b
    Examples:
      placer solve sample --hardware paper-10-25 -o plan.json
      placer solve chat.npz code.npz --topology mesh:8x8 -o plan.json
      placer solve dump.pt --model deepseek-v3 --ranks 72 --slots 288 -o plan.json
      placer solve dump.pt --from plan.json --max-moves 500 -o next.json
    """
    from msgspec.structs import asdict

    from placer.formats.outputs import require_output

    from . import replica_table, shard_table
    from .output import console, print_json, progress_bar

    recipe = recipe_from(given)
    sources = options.those_set(given, "model", "hardware", "current", "placement").values()
    require_output(output, [*inputs, *sources], "plan")
    with progress_bar() as show:
        solution: Any = recipe.solve(inputs, jobs=jobs, on_progress=show)
    placer.write_plan(solution.plan, output)
    if as_json:
        detail = {"change": solution.change} if recipe.replicas else {"layout": solution.layout}
        print_json({"output": str(output), "chosen": solution.chosen} | detail | asdict(solution.evaluation))
    else:
        out = console()
        (replica_table if recipe.replicas else shard_table).print_solution(out, solution)
        out.print(f"Wrote {output}", soft_wrap=True)


def recipe_from(given: dict[str, Any]) -> "Recipe":
    """What this command's options ask for. `placer batch` takes the same."""
    from placer.jobs.inputs import find_model
    from placer.jobs.recipe import Recipe

    replicas = any(given[name] is not None for name in ("ranks", "slots", "current"))
    reason = "--ranks, --slots and --from ask for replicas" if replicas else "those need --ranks and --slots"
    options.refuse_others(given, replicas, reason)
    model = find_model(given["model"], [])
    passed_on = {name: given[name] for name in ("ranks", "slots", "current", "placement", "weight_bytes")}
    if not replicas:
        return Recipe(model, options.hardware_from(given), options.options_from(given), **passed_on)
    cluster = None
    if given["current"] and options.those_set(given, "tflops", "link_bandwidth"):
        from placer.jobs.replicas.setting import load_replica_plan

        cluster = load_replica_plan(given["current"], model, given["ranks"]).cluster
    return Recipe(model, options.cluster_from(given, cluster), options.replica_options_from(given), **passed_on)
