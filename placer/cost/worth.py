"""How much evidence some tokens hold. Those of one sequence choose alike, so it is less than their number says."""

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.compiled import kernel
from ..core.trace import Trace
from .sequences import FEWEST_GROUPS, group_tokens

_PASSAGE_TOKENS = 512
_LAYERS = 4


def batches_worth(trace: Trace, tokens: Ints, batch: int, in_runs: bool) -> float:
    """The variance of one batch's expert shares over that of the shares in all `tokens`.

    However many batches are drawn from the tokens, their mean is no surer than that of this many fresh ones.
    """
    num_passages = min(max(len(tokens) // _PASSAGE_TOKENS, FEWEST_GROUPS), len(tokens))
    group = group_tokens(trace.sequence_ids, tokens, num_passages)
    size = len(tokens) / (group.max() + 1)
    effect = _design_effect(trace, tokens, group)
    # A run of tokens varies with its sequence too, in proportion to its length.
    run_effect = 1 + (effect - 1) * (min(batch, size) - 1) / max(size - 1, 1) if in_runs else 1
    return float(len(tokens) * run_effect / (batch * effect))


def _design_effect(trace: Trace, tokens: Ints, group: Ints) -> float:
    """The variance of experts' shares when whole groups are sampled, over that when single tokens are."""
    sizes, between, within = np.bincount(group), 0.0, 0.0
    by_group = tokens[np.argsort(group, kind="stable")]
    for column in np.unique(np.linspace(0, len(trace.layers) - 1, _LAYERS).astype(int)):
        chosen = trace.topk_ids[by_group, column].astype(np.int16).ravel()
        odds = np.bincount(chosen) / len(tokens)
        # The squared deviations of all groups' counts, without visiting the experts that a group never chose.
        between += _excess_squares(chosen, sizes, trace.top_k, odds, np.zeros(len(odds), np.int64))
        between += float(np.square(sizes).sum() * np.square(odds).sum())
        within += float(len(tokens) * odds @ (1 - odds))
    return max(between / within * len(sizes) / max(len(sizes) - 1, 1), 1.0) if within > 0 else 1.0


@kernel
def _excess_squares(chosen: Ints, sizes: Ints, top_k: int, odds: Floats, counts: Ints) -> float:
    """The sum of count * (count - 2 * expected count) over groups and experts. `counts` [experts] starts as zeros."""
    total, stop = 0.0, 0
    for group in range(len(sizes)):
        start, stop = stop, stop + sizes[group] * top_k
        for index in range(start, stop):
            counts[chosen[index]] += 1
        for index in range(start, stop):
            expert = chosen[index]
            total += counts[expert] * (counts[expert] - 2 * sizes[group] * odds[expert])
            counts[expert] = 0
    return total
