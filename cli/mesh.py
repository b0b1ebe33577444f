"""`placer mesh`: plan a device mesh for training."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

import placer
from placer.core.choices import Effort
from placer.training.choices import Framework, Precision, Recompute

from . import options


@click.command("mesh")
@click.argument("inputs", metavar="[TRACE...]", nargs=-1, type=options.PATH)
@options.model
@click.option("--ranks", required=True, type=int, help="The GPUs of the whole run.")
@click.option("--servers", type=int, help="The servers that they are in.  [default: as few as possible]")
@click.option(
    "--hardware", metavar="HARDWARE", default="h100-cluster", show_default=True, help="A preset or TOML file."
)
@click.option("--gpu-memory", type=float, help="GB in each GPU, instead of the hardware's.")
@click.option("--for", "framework", type=options.choice(Framework), help="Only this framework.  [default: both]")
@click.option("--mesh", metavar="R,F,T,E", help="Choose this dp_replicate,fsdp,tp,ep.  [default: the fastest]")
@click.option("--sequence-length", type=int, help="Tokens.  [default: 4096]")
@click.option("--global-batch", type=int, help="Sequences per optimiser step.  [default: 8 for each GPU]")
@click.option("--micro-batch", type=int, help="Sequences per pass on a GPU.  [default: the fastest that fits]")
@click.option("--recompute", type=options.choice(Recompute), help="Activation checkpointing.  [default: if faster]")
@click.option("--precision", type=options.choice(Precision), help="mixed keeps float32 state.  [default: mixed]")
@click.option("--efficiency", type=float, help="The share of peak FLOPS that kernels reach.  [default: 0.45]")
@click.option("--effort", type=options.choice(Effort), help="For the expert order.  [default: quick]")
@click.option("--seed", type=int, help="For the expert order.  [default: 0]")
@click.option("--skip-steps", type=int, help="Leave out this many leading steps of a TRACE, such as warm-up.")
@options.jobs
@click.option("--all", "show_all", is_flag=True, help="List every valid mesh, as --json does.")
@click.option("-o", "--output", metavar="DIR", type=options.PATH, help="A new folder for the chosen mesh.")
@options.json
def command(inputs: tuple[Path, ...], output: Path | None, show_all: bool, as_json: bool, **given: Any) -> None:
    """Plan a training mesh that combines HSDP with expert parallelism.

    Lists the valid (dp_replicate, fsdp, tp, ep) meshes by modelled step time, with the memory that each needs.
    -o writes the chosen one's rank groups, gradient divisor, and settings for Transformers and torchtitan.
    With a TRACE, the busiest rank is priced under the best expert order, which is written for `placer permute`.

    \b
    Examples:
      placer mesh --model qwen3-30b-a3b --ranks 64 --servers 8 -o mesh
      placer mesh sample --ranks 16 --mesh 2,8,1,4 -o granite-mesh
    """
    from msgspec.structs import replace

    from placer.formats.folders import new_folder
    from placer.formats.presets import presets
    from placer.jobs.mesh.write import write_files

    from .mesh_table import as_document, print_plan
    from .output import console, print_json, progress_bar

    for each in inputs:
        if str(each).lower() in presets("models") and not each.exists():
            raise placer.InputError(f"{each} is a model's preset, not a trace. Give --model {each}")
    cluster = placer.read_cluster(given["hardware"])
    if given["gpu_memory"] is not None:
        cluster = replace(cluster, gpu_memory=given["gpu_memory"])
    settings = placer.MeshOptions(**options.those_set(given, *placer.MeshOptions.__struct_fields__))
    # The folder comes first, so that a bad name is refused before the search for expert orders.
    with new_folder(output, 0) if output else nullcontext() as write, progress_bar() as show:
        plan = placer.plan_mesh(
            given["model"], given["ranks"], cluster, inputs, settings, mesh=given["mesh"], jobs=given["jobs"],
            on_progress=show,
        )  # fmt: skip
        written = [output / name for name in write_files(plan, write)] if output and write else []
    if as_json:
        print_json(as_document(plan, written))
    else:
        print_plan(console(), plan, written, show_all)
