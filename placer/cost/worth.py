"""How much evidence some tokens hold. Those of one sequence choose alike, so it is less than their number says."""

import numpy as np

from ..core.arrays import Ints
from ..core.trace import Trace
from .sequences import FEWEST_GROUPS, equal_runs, number_sequences

_PASSAGE_TOKENS = 512
_LAYERS = 4
_MOST_GROUPS = 2048  # Of more, an even sample is enough.


def batches_worth(trace: Trace, tokens: Ints, batch: int, in_runs: bool) -> float:
    """The variance of one batch's expert shares over that of the shares in all `tokens`.

    However many batches are drawn from the tokens, their mean is no surer than that of this many fresh ones.
    """
    judged, group = _grouped(trace, tokens)
    size = len(judged) / (group.max() + 1)
    likeness = (_design_effect(trace, judged, group) - 1) / max(size - 1, 1)

    def effect(length: int) -> float:
        """A run of tokens varies with its sequence too, in proportion to its length."""
        return float(1 + likeness * (min(length, size) - 1))

    return len(tokens) * effect(batch if in_runs else 1) / (batch * effect(len(tokens)))


def _grouped(trace: Trace, tokens: Ints) -> tuple[Ints, Ints]:
    """The tokens that show how alike a sequence's are, and each one's sequence or else its passage.

    Passages of a few sequences hide how much sequences differ, so the whole trace comes before them.
    """
    for judged in (tokens, np.arange(trace.num_tokens)):
        if (sequence := number_sequences(trace.sequence_ids, judged)) is not None:
            return judged, sequence
    return tokens, equal_runs(len(tokens), min(max(len(tokens) // _PASSAGE_TOKENS, FEWEST_GROUPS), len(tokens)))


def _design_effect(trace: Trace, tokens: Ints, group: Ints) -> float:
    """The variance of experts' shares when whole groups are sampled, over that when single tokens are."""
    if (stride := int(group.max()) // _MOST_GROUPS + 1) > 1:
        kept = group % stride == 0
        tokens, group = tokens[kept], group[kept] // stride
    sizes, between, within = np.bincount(group), 0.0, 0.0
    for column in np.unique(np.linspace(0, len(trace.layers) - 1, _LAYERS).astype(int)):
        chosen = trace.topk_ids[tokens, column]
        num_experts = int(chosen.max()) + 1
        cells = (group[:, None] * num_experts + chosen).ravel()
        counts = np.bincount(cells, minlength=len(sizes) * num_experts).reshape(len(sizes), num_experts)
        odds = counts.sum(axis=0) / len(tokens)
        between += float(np.square(counts - np.outer(sizes, odds)).sum())
        within += float(len(tokens) * odds @ (1 - odds))
    return max(between / within * len(sizes) / max(len(sizes) - 1, 1), 1.0) if within > 0 else 1.0
