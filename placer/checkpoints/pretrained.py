"""Load a Hugging Face checkpoint's parts, without running any code that came with it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from huggingface_hub.errors import HFValidationError
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedTokenizerBase,
)
from transformers.utils import logging

from ..core.errors import InputError


def load_config(checkpoint: str) -> PreTrainedConfig:
    fix = (
        "Give a folder with a config.json, or a name on huggingface.co such as allenai/OLMoE-1B-7B-0924, "
        "of an architecture that is built into Transformers"
    )
    config: PreTrainedConfig = _load(AutoConfig, checkpoint, "configuration", fix)
    return config


def load_tokenizer(checkpoint: str) -> PreTrainedTokenizerBase:
    fix = "Put the model's tokenizer.json beside its config.json"
    tokenizer: PreTrainedTokenizerBase = _load(AutoTokenizer, checkpoint, "tokenizer", fix)
    # Without its files, Transformers builds a tokenizer that knows only the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{checkpoint}: its tokenizer has no vocabulary. {fix}")
    return tokenizer


def load_decoder(checkpoint: str, *, float32: bool) -> torch.nn.Module:
    """The network without its output head."""
    decoder: torch.nn.Module = load_network(checkpoint, float32=float32, unused={"lm_head.weight"}).base_model
    return decoder


def load_network(checkpoint: str, *, float32: bool, unused: Collection[str] = ()) -> Any:
    """On the CPU, in the checkpoint's precision unless `float32`. Only the `unused` weights may be missing."""
    fix = "It needs complete .safetensors files that match its config.json"
    network, report = _load(
        AutoModelForCausalLM,
        checkpoint,
        "weights",
        fix,
        dtype=torch.float32 if float32 else "auto",
        use_safetensors=True,
        output_loading_info=True,
    )
    # Transformers fills in missing weights at random, which would give a plausible but meaningless trace.
    if missing := set(report["missing_keys"]) - set(unused):
        raise InputError(f"{checkpoint}: it lacks weights such as {min(missing)}. {fix}")
    return network


@contextmanager
def on_best_device(network: torch.nn.Module, checkpoint: str, *, cpu: bool) -> Iterator[None]:
    """Move the network to a GPU if there is one, unless `cpu`."""
    try:
        network.to("cuda" if not cpu and torch.cuda.is_available() else "cpu")
        yield
    except torch.OutOfMemoryError as error:
        raise InputError(f"{checkpoint}: the GPU ran out of memory. Lower --sequence-length, or pass --cpu") from error


def _load(loader: Any, checkpoint: str, part: str, fix: str, **options: object) -> Any:
    try:
        return loader.from_pretrained(checkpoint, trust_remote_code=False, **options)
    except MemoryError:
        raise
    except Exception as error:  # A damaged file can raise nearly anything, and the tokenizers raise plain Exception.
        cause = str(error).strip().partition("\n")[0].rstrip(". ")
        if isinstance(error.__cause__ or error.__context__, HFValidationError):
            cause = "there is no such folder"  # Transformers took the mistyped path for a malformed name.
        raise InputError(f"{checkpoint}: cannot load its {part} ({cause:.300}). {fix}") from error


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hold back Transformers' progress bars and warnings, then restore the caller's settings."""
    log: Any = logging  # Its functions have no annotations.
    verbosity, had_bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield
    finally:
        log.set_verbosity(verbosity)
        if had_bars:
            log.enable_progress_bar()
