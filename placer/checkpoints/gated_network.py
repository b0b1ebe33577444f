"""Running a Transformers network with hardware-aware gating in its routers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from ..core.arrays import Floats, Ints
from ..core.model import Model
from ..core.options import Options
from ..core.plan import Plan
from ..core.policies import Gating
from ..cost.batches import Batches, draw_homes
from ..cost.prices import Prices
from ..cost.timing import Timer
from ..online.gating import Scores, gate
from ..online.gating_fidelity import Fidelity
from .routers import ScoreFunction, choices, find_routers

_PASS_TOKENS = 2048
_HEAD_TOKENS = 256  # Logits are as wide as the vocabulary, so few exist at a time.


@dataclass(frozen=True)
class Pass:
    """Sequences that run side by side, padded at their ends, and the batches in which their tokens are gated.

    A token's index is `sequence * length + position`.
    """

    token_ids: Ints  # [sequences, length]
    real: Ints  # [tokens], the indices that are not padding, in the order of the batches
    predicting: Ints  # the indices that have a next token
    batches: Ints  # [batches, batch], `real`, repeated from its start to fill the last batch
    homes: Ints  # [batches, batch]
    picks: Ints  # [batches, batch], as in a `Draw`

    @classmethod
    def all_of(cls, sequences: Sequence[list[int]], options: Options, num_nodes: int, top_k: int) -> Iterator["Pass"]:
        """Sequences of like length share a pass, which leaves little padding."""
        rng, batch = np.random.default_rng([options.seed, 6]), options.batch
        by_length, start = sorted(sequences, key=len, reverse=True), 0
        while start < len(by_length):
            length = len(by_length[start])
            together = by_length[start : start + max(max(_PASS_TOKENS, 2 * batch) // length, 1)]
            start += len(together)
            left = np.array([len(each) for each in together])[:, None] - np.arange(length)
            real = np.flatnonzero(left > 0)
            real = rng.permutation(real) if options.phase == "decode" else real
            batches = np.resize(real, (-(-len(real) // batch), batch))
            homes = draw_homes(len(batches), batch, num_nodes, rng)
            token_ids = np.array([each + [0] * (length - len(each)) for each in together])
            picks = rng.integers(top_k, size=batches.shape)
            yield cls(token_ids, real, np.flatnonzero(left > 1), batches, homes, picks)


@dataclass
class Run:
    """One pass under one setting. The lists have an entry for each layer that the plan places."""

    tokens: Pass
    gating: Gating | None
    times_us: list[float] = field(default_factory=list)
    fidelities: list[Fidelity] = field(default_factory=list)
    hidden: Tensor = field(init=False)  # [predicting tokens, hidden], the output head's input


class GatedNetwork:
    """Leaves hooks on the routers of `layers`. Each layer is gated on the scores that earlier gated layers lead to."""

    def __init__(
        self, network: Any, plan: Plan, layers: Sequence[int], model: Model, prices: Prices, to_scores: ScoreFunction
    ) -> None:
        self._network, self._plan, self._model, self._prices, self._to_scores = network, plan, model, prices, to_scores
        for layer, router in zip(model.moe_layers, find_routers(network.base_model, model), strict=True):
            if layer in layers:
                router.register_forward_hook(partial(self._on_routed, layer))

    @torch.inference_mode()
    def run(self, tokens: Pass, gating: Gating | None) -> Run:
        self._run = run = Run(tokens, gating)
        # Attention is causal, so padding at the end needs no mask.
        token_ids = torch.as_tensor(tokens.token_ids, device=self._network.device)
        hidden = self._network.base_model(input_ids=token_ids, use_cache=False).last_hidden_state
        run.hidden = hidden.flatten(0, 1)[tokens.predicting]
        return run

    @torch.inference_mode()
    def compare(self, original: Run, others: Sequence[Run]) -> Floats:
        """The next token's negative log-likelihood, the KL divergence from `original`, and 1 if both predict alike.

        The result is [runs, 3, predicting tokens], and starts with `original` itself.
        """
        tokens, parts = original.tokens, []
        following = torch.as_tensor(tokens.token_ids.ravel()[tokens.predicting + 1, None], device=self._network.device)
        for start in range(0, len(following), _HEAD_TOKENS):
            part = slice(start, start + _HEAD_TOKENS)
            before = self._log_probabilities(original.hidden[part])
            for run in (original, *others):
                after = before if run is original else self._log_probabilities(run.hidden[part])
                divergence = (before.exp() * (before - after)).sum(dim=-1)
                alike = (before.argmax(dim=-1) == after.argmax(dim=-1)).float()
                parts.append(torch.stack([-after.gather(-1, following[part])[:, 0], divergence, alike]).cpu().numpy())
        num_runs = 1 + len(others)
        return np.stack([np.concatenate(parts[run::num_runs], axis=1, dtype=np.float64) for run in range(num_runs)])

    def _log_probabilities(self, hidden: Tensor) -> Tensor:
        logits = self._network.get_output_embeddings()(hidden).float()
        return torch.log_softmax(logits / getattr(self._network.config, "logits_scaling", 1), dim=-1)

    def _on_routed(self, layer: int, router: Module, _: Any, output: Any) -> Any:
        run, tokens, shards = self._run, self._run.tokens, self._plan.layers[layer]
        original = choices(output, self._model)
        experts = original[tokens.batches].astype(np.int16)
        picked = np.take_along_axis(experts, tokens.picks[..., None], axis=2)[..., 0]
        batches = Batches(experts, tokens.homes, picked, np.full(len(experts), 1 / len(experts)))
        if run.gating:
            scores = self._to_scores(output[0].float())
            known = Scores(scores.cpu().numpy()[tokens.batches], tokens.batches % tokens.token_ids.shape[1])
            gated = gate(batches, known, shards, self._prices, self._model, run.gating)
            run.fidelities.append(gated.fidelity)
            batches = gated.batches
            ids = batches.experts.reshape(-1, self._model.top_k)[: len(tokens.real)]
            changed = (ids != original[tokens.real]).any(axis=1)
            output = self._reroute(router, output, scores, tokens.real[changed], ids[changed])
        run.times_us.append(float(Timer(batches, self._prices).simulate(shards).total_us.mean()))
        return output

    def _reroute(self, router: Module, output: Any, scores: Tensor, rows: Ints, experts: Ints) -> Any:
        """The router's output with `experts` [rows, top_k], weighted as the router would have weighted them."""
        logits, weights, ids = output
        new_ids = torch.as_tensor(experts, dtype=ids.dtype, device=ids.device)
        new_scores = scores[rows].gather(-1, new_ids)
        # A router scales the chosen scores by a constant, and most first make them sum to 1.
        normalises = getattr(router, "norm_topk_prob", self._network.config.model_type != "deepseek_v2")
        total = (new_scores if normalises else scores[rows].gather(-1, ids[rows])).sum(dim=-1, keepdim=True)
        weights[rows] = (new_scores * weights[rows].float().sum(dim=-1, keepdim=True) / total).to(weights.dtype)
        ids[rows] = new_ids
        return logits, weights, ids
