"""`placer record`: capture a trace from a Hugging Face model."""

from pathlib import Path
from typing import Any

import click

import placer

from . import options


@click.command("record")
@click.argument("model")
@click.argument("text", type=options.PATH)
@click.option("-o", "--output", required=True, type=options.file_to_write, help="The trace to write (.npz).")
@click.option("--scores", is_flag=True, help="Also keep router scores and next-layer predictions.")
@click.option("--max-tokens", type=int, metavar="N", help="Stop after N tokens.  [default: all]")
@click.option(
    "--sequence-length",
    default=2048,
    show_default=True,
    metavar="N",
    help="Cut longer documents into sequences of N tokens.",
)
@click.option("--name", help="The model's name in the trace.  [default: the last part of MODEL]")
@click.option("--float32", is_flag=True, help="Compute in float32 instead of the checkpoint's precision.")
@click.option("--cpu", is_flag=True, help="Run on the CPU even if there is a GPU.")
def command(model: str, text: Path, output: Path, **given: Any) -> None:
    """Capture a trace from a Hugging Face model.

    MODEL is a checkpoint's folder or its name on huggingface.co. TEXT is a UTF-8 file of documents with
    blank lines between them. Needs the torch extra.

    \b
    Example:
      placer record allenai/OLMoE-1B-7B-0924 chat.txt -o chat.npz
    """
    from placer.formats.outputs import require_output

    from .output import progress_bar

    require_output(output, [text, model], "trace")
    with progress_bar() as show:
        trace = placer.record(model, text, on_progress=show, **given)
    placer.write_trace(trace, output)
    click.echo(
        f"Wrote {output}: {trace.num_tokens:,} tokens, {len(trace.layers)} MoE layers, top-{trace.top_k}"
        f"{', with scores' if trace.scores is not None else ''}."
    )
