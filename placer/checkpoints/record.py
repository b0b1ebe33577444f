"""Capture a trace from a Hugging Face model."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from ..core.errors import InputError
from ..core.parallel import Progress, Workers
from ..core.trace import Trace
from ..formats.models import model_from_config
from .sequences import check_lengths, read_documents, token_sequences


def require_torch(job: str) -> None:
    if not (find_spec("torch") and find_spec("transformers")):
        raise InputError(f'{job} needs PyTorch and Transformers. In a checkout of placer, run: pip install ".[torch]"')


def record(
    model: str | Path,
    text_path: str | Path,
    *,
    scores: bool = False,
    max_tokens: int | None = None,
    sequence_length: int = 2048,
    name: str | None = None,
    float32: bool = False,
    cpu: bool = False,
    on_progress: Progress | None = None,
) -> Trace:
    """The experts that a model's routers choose for each token of a text file.

    Parameters
    ----------
    model
        A checkpoint's folder, or its name on huggingface.co.
    text_path
        UTF-8 documents with blank lines between them. Each is one sequence, or several if it has more
        than `sequence_length` tokens.
    scores
        Also keep every expert's score, and each router's choice for the previous MoE layer's router input.
        The first MoE layer has no such prediction, and gets -1.
    max_tokens
        Stop after this many tokens.
    name
        The model's name in the trace; by default the last part of `model`.
    float32
        Compute in float32 instead of the checkpoint's precision.
    cpu
        Leave the GPU unused.
    on_progress
        Called with the stage's name, the tokens done and their total, once the model is loaded and after each sequence.
    """
    check_lengths(sequence_length, max_tokens)
    documents = read_documents(Path(text_path))
    require_torch("recording")
    from .pretrained import load_config, load_decoder, load_tokenizer, on_best_device, quiet_transformers
    from .routers import RouterLog, score_function

    checkpoint, report = str(model), Workers(1, on_progress).report
    with quiet_transformers():
        # The weights come last, so that a mistake shows before a long download.
        config = load_config(checkpoint)
        sizes = model_from_config(config.to_dict(), name or Path(checkpoint).resolve().name)
        to_scores = score_function(config.model_type) if scores else None
        sequences = list(token_sequences(documents, load_tokenizer(checkpoint), sequence_length, max_tokens))
        lengths = [len(sequence) for sequence in sequences]
        total = sum(lengths)
        decoder = load_decoder(checkpoint, float32=float32)
        log = RouterLog(decoder, sizes, total, to_scores)
        with on_best_device(decoder, checkpoint, cpu=cpu):
            report("Recording", 0, total)
            for sequence in sequences:
                log.run(sequence)
                report("Recording", log.num_recorded, total)
    return Trace(
        topk_ids=log.topk_ids,
        layer_ids=sizes.moe_layers,
        sequence_ids=np.repeat(np.arange(len(lengths), dtype=np.int32), lengths),
        scores=log.scores,
        predicted_ids=log.predicted_ids,
        model=sizes,
        name=Path(text_path).stem,
    )
