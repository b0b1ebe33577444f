"""What gating does to a real model's predictions, beside the time that it saves in the same run."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec import Struct

from ..checkpoints.record import require_torch
from ..checkpoints.sequences import check_lengths, read_documents, token_sequences
from ..core.arrays import Floats
from ..core.errors import InputError
from ..core.hardware import Hardware
from ..core.model import Model
from ..core.options import Options
from ..core.parallel import Progress, Workers
from ..core.plan import Plan
from ..core.policies import Gating
from ..cost.prices import Prices
from ..formats.models import model_from_config
from ..online.gating import gating_of, require_gateable
from ..online.gating_fidelity import Fidelity
from .inputs import HardwareLike, chosen_layers, load_hardware
from .tune import load_shards_plan

_SIZES = ("hidden", "width", "num_experts", "top_k", "moe_layers", "num_groups")


class Effect(Struct, frozen=True):
    """One setting against no gating. Times are modelled, for an MoE layer, on the routing that really ran.

    `perplexity_ratio_error` is two standard errors over tokens. `kl` is the mean KL(original || gated) of the
    next-token distributions in nats, and `agreement` the share of positions with the same most likely token.
    """

    gating: Gating
    total_us: float
    speedup: float
    fidelity: Fidelity
    perplexity_ratio: float
    perplexity_ratio_error: float
    kl: float
    agreement: float


class Effects(Struct, frozen=True):
    """`perplexity` and `ungated_us` are without gating. `num_tokens` counts those that were predicted."""

    model: Model
    hardware: Hardware
    options: Options
    num_tokens: int
    perplexity: float
    ungated_us: float
    effects: list[Effect]


def fidelity(
    plan: Plan | str | Path,
    checkpoint: str | Path,
    text_path: str | Path,
    settings: Sequence[Gating] = (),
    hardware: HardwareLike | None = None,
    options: Options | None = None,
    *,
    max_tokens: int | None = None,
    sequence_length: int = 256,
    float32: bool = False,
    cpu: bool = False,
    on_progress: Progress | None = None,
) -> Effects:
    """Run a Hugging Face model over a text without gating, and then under each of `settings`.

    The settings, hardware and options default to the plan's. The other arguments are `record`'s.
    """
    check_lengths(sequence_length, max_tokens)
    documents, name, workers = read_documents(Path(text_path)), str(checkpoint), Workers(1, on_progress)
    require_torch("measuring a model")
    from ..checkpoints.gated_network import GatedNetwork, Pass
    from ..checkpoints.pretrained import load_config, load_network, load_tokenizer, on_best_device, quiet_transformers
    from ..checkpoints.routers import score_function

    with quiet_transformers():
        # The weights come last, so that a mistake shows before a long download.
        config = load_config(name)
        sizes = model_from_config(config.to_dict(), Path(name).resolve().name)
        plan = load_shards_plan(plan, sizes)
        model, hardware = _matching(plan, sizes), load_hardware(hardware or plan.hardware)
        options, settings = options or plan.options, settings or [gating_of(plan.policies)]
        plan = replace(plan, model=model, hardware=hardware)
        layers = chosen_layers(options, list(plan.layers), "the plan")
        for gating in settings:
            require_gateable(model, options, gating)
        to_scores = score_function(config.model_type, "Gating needs them")
        pieces = token_sequences(documents, load_tokenizer(name), sequence_length, max_tokens)
        sequences = [piece for piece in pieces if len(piece) > 1]
        if (total := sum(map(len, sequences))) < options.batch:
            raise InputError(
                f"{text_path}: {total:,} tokens are fewer than one batch of {options.batch:,}. "
                "Give more text, a larger --max-tokens or a smaller --batch"
            )
        prices, network = Prices.of(model, hardware, options.accounting), load_network(name, float32=float32)
        gated = GatedNetwork(network, plan, layers, model, prices, to_scores)
        passes = list(Pass.all_of(sequences, options, prices.num_nodes, model.top_k))
        outputs, times_us, fidelities = [], [], []
        with on_best_device(network, name, cpu=cpu):
            for index, tokens in enumerate(passes):
                runs = []
                for done, setting in enumerate((None, *settings), index * (1 + len(settings))):
                    workers.report("Running", done, len(passes) * (1 + len(settings)))
                    runs.append(gated.run(tokens, setting))
                outputs.append(gated.compare(runs[0], runs[1:]))
                times_us.append([np.mean(run.times_us) for run in runs])
                fidelities.append([Fidelity.mean(run.fidelities) for run in runs[1:]])

    weights = [len(tokens.real) for tokens in passes]
    ungated_us, *gated_us = np.average(times_us, axis=0, weights=weights).tolist()
    original, *changed = np.concatenate(outputs, axis=2)
    effects = [
        Effect(gating, total_us, ungated_us / total_us, Fidelity.mean(by_pass, weights), *_change(original, output))
        for gating, total_us, by_pass, output in zip(
            settings, gated_us, zip(*fidelities, strict=True), changed, strict=True
        )
    ]
    return Effects(model, hardware, options, original.shape[1], float(np.exp(original[0].mean())), ungated_us, effects)


def _matching(plan: Plan, sizes: Model) -> Model:
    model = plan.model or sizes
    for name in _SIZES:
        if getattr(model, name) != getattr(sizes, name):
            raise InputError(
                f"the plan is for {model.name}, whose {name} is {getattr(model, name)}, but that of {sizes.name} "
                f"is {getattr(sizes, name)}. Give the checkpoint that the plan was made for"
            )
    return model


def _change(original: Floats, gated: Floats) -> tuple[float, float, float, float]:
    """The perplexity ratio and its error, the KL divergence and the agreement, from `GatedNetwork.compare`'s rows."""
    worse = gated[0] - original[0]
    ratio = float(np.exp(worse.mean()))
    return ratio, float(2 * ratio * worse.std() / np.sqrt(len(worse))), float(gated[1].mean()), float(gated[2].mean())
