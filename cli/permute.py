"""`placer permute`: renumber a checkpoint's experts."""

from pathlib import Path

import click

import placer
from placer.core.wording import counted

from . import options


@click.command("permute")
@click.argument("checkpoint", type=options.PATH)
@click.argument("plan", type=options.PATH)
@click.option("-o", "--output", required=True, metavar="DIR", type=options.PATH, help="The new folder to write.")
@options.json
def command(checkpoint: Path, plan: Path, output: Path, as_json: bool) -> None:
    """Renumber a checkpoint's experts to follow a plan.

    For runtimes without a placement file, which give each rank a contiguous block of expert ids. The copy
    computes the same as CHECKPOINT, a folder of config.json and safetensors files, which is never changed.
    PLAN needs as many slots as the model has experts.

    \b
    Example, for a model with 128 experts:
      placer solve chat.npz --model Qwen3-30B-A3B --ranks 8 --slots 128 -o p.json
      placer permute Qwen3-30B-A3B p.json -o Qwen3-30B-A3B-ep8
    """
    from placer.checkpoints.history import HISTORY

    from .output import console, print_json, progress_bar

    with progress_bar() as show:
        done = placer.permute(checkpoint, plan, output, on_progress=show)
    if as_json:
        print_json(done)
        return
    out = console()
    size = f"{done.weight_bytes / 1e9:,.2f} GB" if done.weight_bytes >= 1e8 else f"{done.weight_bytes / 1e6:.2f} MB"
    out.print(f"Wrote {output}: {size} of weights and {counted(len(done.copied), 'other file')}.", soft_wrap=True)
    out.print(
        f"In {counted(len(done.layers), 'layer')}, {done.num_moved:,} of {done.num_experts:,} experts changed rank."
    )
    if done.unplanned_layers:
        out.print(f"Not in the plan, so left as they were: {counted(len(done.unplanned_layers), 'MoE layer')}.")
    if done.left_out:
        out.print(f"Left out, as they may hold weights under the old ids: {', '.join(done.left_out)}")
    if done.was_permuted:
        out.print("The source was itself permuted. The plan must come from traces of that copy.")
    out.print(f"Run it with an expert-parallel size of {done.num_ranks}, and no placement file.")
    out.print(f"Earlier traces and plans use the old ids, listed in {HISTORY}.")
