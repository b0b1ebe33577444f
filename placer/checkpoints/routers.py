"""Listen to the routers of a Transformers network."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from ..core.arrays import Floats, Ints
from ..core.errors import InputError
from ..core.model import Model

ScoreFunction = Callable[[Tensor], Tensor]

# A router returns its logits but not its scores, and most configurations do not name the function between.
_SOFTMAX_FAMILIES = (
    "deepseek_v2",
    "gpt_oss",
    "granitemoe",
    "mixtral",
    "olmoe",
    "qwen2_moe",
    "qwen3_5_moe",
    "qwen3_5_moe_text",
    "qwen3_moe",
)
_SIGMOID_FAMILIES = ("deepseek_v3", "glm4_moe")

_LAYER_INDEX = re.compile(r"\blayers\.(\d+)\.")


def score_function(model_type: str, fix: str = "Leave out --scores") -> ScoreFunction:
    """How a family turns router logits [tokens, experts] into scores of the same shape."""
    if model_type in _SOFTMAX_FAMILIES:
        return partial(torch.softmax, dim=-1)
    if model_type in _SIGMOID_FAMILIES:
        return torch.sigmoid
    known = ", ".join(sorted(_SOFTMAX_FAMILIES + _SIGMOID_FAMILIES))
    raise InputError(f"router scores are known for {known}, but not for {model_type}. {fix}")


class RouterLog:
    """Runs sequences through a decoder, on which it leaves hooks, and keeps what the routers decide.

    Scores and predictions are kept only if `to_scores` is given.
    """

    def __init__(self, decoder: Module, model: Model, num_tokens: int, to_scores: ScoreFunction | None) -> None:
        shape = (num_tokens, len(model.moe_layers))
        self.topk_ids: Ints = np.zeros((*shape, model.top_k), np.int16)  # [tokens, layers, top_k]
        self.predicted_ids: Ints | None = None  # like topk_ids; -1 in the first layer
        self.scores: Floats | None = None  # [tokens, layers, experts]
        if to_scores:
            self.predicted_ids = np.full_like(self.topk_ids, -1)
            self.scores = np.zeros((*shape, model.num_experts), np.float16)
        self.num_recorded = 0
        self._decoder, self._model, self._to_scores = decoder, model, to_scores
        self._tokens = slice(0)
        self._previous_input: Tensor | None = None
        for row, router in enumerate(find_routers(decoder, model)):
            router.register_forward_hook(partial(self._on_routed, row), with_kwargs=True)

    def run(self, token_ids: list[int]) -> None:
        """Append one sequence. It runs alone, so there is no padding and no other sequence can affect it."""
        self._tokens = slice(self.num_recorded, self.num_recorded + len(token_ids))
        device = next(self._decoder.parameters()).device
        with torch.inference_mode():
            self._decoder(input_ids=torch.tensor([token_ids], device=device), use_cache=False)
        self.num_recorded += len(token_ids)

    def _on_routed(
        self, row: int, router: Module, args: tuple[Tensor, ...], kwargs: dict[str, Any], output: Any
    ) -> None:
        self.topk_ids[self._tokens, row] = choices(output, self._model)
        if self._to_scores is None or self.scores is None or self.predicted_ids is None:
            return
        self.scores[self._tokens, row] = self._to_scores(output[0].float()).cpu().numpy()
        if row > 0:
            # Calling `forward` itself keeps this hook from firing again.
            prediction = router.forward(self._previous_input, *args[1:], **kwargs)
            self.predicted_ids[self._tokens, row] = choices(prediction, self._model)
        self._previous_input = args[0]


def choices(output: Any, model: Model) -> Ints:
    """A router's expert ids [tokens, top_k] by falling weight. DeepSeek's routers leave them unsorted."""
    if not isinstance(output, tuple) or len(output) != 3 or output[2].is_floating_point():
        raise _unsupported(model, "its routers do not return logits, weights and expert ids")
    _, weights, ids = output
    best_first = weights.argsort(dim=-1, descending=True, stable=True)
    return np.asarray(ids.gather(-1, best_first).cpu())


def find_routers(decoder: Module, model: Model) -> list[Module]:
    """One router for each MoE layer, in order. Found by class, as the attribute's name varies by family."""
    routers = {
        int(match[1]): module
        for path, module in decoder.named_modules()
        if type(module).__name__.endswith("Router") and (match := _LAYER_INDEX.search(path))
    }
    if tuple(routers) != model.moe_layers:
        problem = f"{len(routers)} routers were found, which do not match its {len(model.moe_layers)} MoE layers"
        raise _unsupported(model, problem)
    return list(routers.values())


def _unsupported(model: Model, problem: str) -> InputError:
    return InputError(
        f"cannot record {model.name}: {problem}. Upgrade Transformers, or use one of the families in docs/record.md"
    )
