"""Predicting a layer's experts while the layer before it runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.errors import InputError
from ..core.trace import Trace
from ..cost.batches import Draw
from ..cost.sequences import equal_runs, number_sequences

MAX_FITTED_EXPERTS = 2048

_FOLDS = 4
_FIT_TOKENS, _JUDGED_TOKENS = 1 << 14, 1 << 12
_RIDGE = 10.0  # In tokens: an expert that was seen less often than this says little.


@dataclass(frozen=True)
class Forecast:
    """One layer's prediction for the batches of a draw.

    `accuracy` is the share of tokens' experts that were predicted. `blind_accuracy` is what always
    naming the workload's most popular experts would score.
    """

    counts: Floats  # [batches, experts], predicted tokens
    accuracy: Floats  # [batches]
    blind_accuracy: Floats  # [batches]


class Predictor:
    """A trace's own `predicted_ids`, or else a ridge regression on the previous layer's choices.

    The traces are cut into folds, and a token is predicted by a regression on the other folds.
    """

    def __init__(self, traces: Sequence[Trace], num_experts: int) -> None:
        """`traces` are those of the draws to come, with the layers before the predicted ones too."""
        self._traces, self._num_experts = traces, num_experts
        self._folds = {index: _folds(trace) for index, trace in enumerate(traces) if trace.predicted_ids is None}
        for trace in traces:
            if trace.predicted_ids is None and num_experts > MAX_FITTED_EXPERTS:
                raise InputError(
                    f"{trace.name}: a predictor can be fitted to at most {MAX_FITTED_EXPERTS} experts. "
                    "Record predictions with: placer record MODEL TEXT --scores -o trace.npz"
                )
            if trace.predicted_ids is not None and (highest := trace.predicted_ids.max()) >= num_experts:
                raise InputError(f"{trace.name}: predicted_ids names expert {highest}, of {num_experts} experts")

    def forecast(self, draw: Draw, previous: int, layer: int) -> Forecast:
        """Predict decoder layer `layer` from the MoE layer before it."""
        num_batches, num_experts = len(draw.tokens), self._num_experts
        counts, accuracies = np.empty((num_batches, num_experts)), np.empty((2, num_batches))
        votes = self._fit(previous, layer)
        judged = -(-_JUDGED_TOKENS // num_batches)
        for index, trace in enumerate(self._traces):
            mine = draw.workload == index
            tokens, row = draw.tokens[mine], trace.layers.index(layer)
            if trace.predicted_ids is None:
                before = trace.topk_ids[tokens, trace.layers.index(previous)]
                voters = before + self._folds[index][tokens][..., None] * num_experts
                counts[mine] = (_tally(voters, len(votes)) @ votes).clip(0)
                guesses = _best(votes[voters[:, :judged]].sum(axis=2), trace.top_k)
            else:
                predicted = trace.predicted_ids[tokens, row].astype(np.int64)
                counts[mine] = _tally(predicted + 1, num_experts + 1)[:, 1:]
                guesses = predicted[:, :judged]
            popular = _best(np.bincount(_sample(trace.topk_ids[:, row]).ravel(), minlength=num_experts), trace.top_k)
            actual = trace.topk_ids[tokens[:, :judged], row, :, None]
            for accuracy, named in zip(accuracies, (guesses[:, :, None], popular), strict=True):
                accuracy[mine] = (actual == named).any(axis=3).mean(axis=(1, 2))
        return Forecast(counts, accuracies[0], accuracies[1])

    def _fit(self, previous: int, layer: int) -> Floats:
        """What a chosen expert adds to the chance of each next one, [folds * previous experts, experts]."""
        size = self._num_experts
        if not self._folds:
            return np.empty((0, size))
        pairs = np.zeros((2, _FOLDS, size, size))  # Of a previous expert with a previous one, and with a next one.
        for index, folds in self._folds.items():
            trace = self._traces[index]
            before, after = (_sample(trace.topk_ids[:, trace.layers.index(each)]) for each in (previous, layer))
            rows = (before + _sample(folds)[:, None] * size) * size
            for tally, columns in zip(pairs, (before, after), strict=True):
                cells = rows[..., None] + columns[:, None]
                tally += np.bincount(cells.ravel(), minlength=tally.size).reshape(tally.shape)
        gram, cross = pairs.sum(axis=1, keepdims=True) - pairs
        # Without evidence, each of a token's experts votes for the next ones by their popularity.
        prior = cross.sum(axis=1, keepdims=True) / np.maximum(cross.sum(axis=(1, 2), keepdims=True), 1)
        votes = np.linalg.solve(gram + _RIDGE * np.eye(size), cross + _RIDGE * prior)
        return np.asarray(votes.reshape(-1, size), np.float32)


def _folds(trace: Trace) -> Ints:
    """Each token's fold, [tokens]: whole sequences where there are enough, and else stretches of the trace."""
    sequence = number_sequences(trace.sequence_ids, np.arange(trace.num_tokens))
    return equal_runs(trace.num_tokens, _FOLDS) if sequence is None else sequence % _FOLDS


def _sample(by_token: Ints) -> Ints:
    return by_token[:: -(-len(by_token) // _FIT_TOKENS)]


def _tally(ids: Ints, size: int) -> Ints:
    """How often each id below `size` occurs in each batch of `ids` [batches, batch, top_k], [batches, size]."""
    offsets = np.arange(len(ids))[:, None, None] * size
    return np.bincount((ids + offsets).ravel(), minlength=len(ids) * size).reshape(-1, size)


def _best(values: Floats | Ints, count: int) -> Ints:
    return np.argpartition(-values, count - 1, axis=-1)[..., :count]
