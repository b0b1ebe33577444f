"""Hardware-aware gating: letting tokens trade an expert for a nearly as good one that is cheaper to reach."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.errors import InputError
from ..core.model import Model
from ..core.options import Options
from ..core.policies import MAX_SKIP, Gating, Policies
from ..core.shards import Shards
from ..core.trace import Trace
from ..cost.batches import Batches, Draw
from ..cost.prices import Prices
from ..cost.sequences import positions_in_sequences
from . import gating_paper, gating_search
from .gating_fidelity import Fidelity

UNTUNED = Gating(compute=0.3, traffic=0.3)

_HOW_TO_RECORD = "Record a trace with: placer record MODEL TEXT --scores -o trace.npz"


@dataclass(frozen=True)
class Scores:
    """What gating knows of the tokens of one layer's batches. Indexing picks batches."""

    values: Floats  # [batches, batch, experts], the router's softmax or sigmoid
    positions: Ints  # [batches, batch], the tokens before this one in its sequence

    def __getitem__(self, batches: slice | Ints) -> "Scores":
        return Scores(self.values[batches], self.positions[batches])


@dataclass(frozen=True)
class Gated:
    batches: Batches  # A substitute has the slot of the expert that it replaces.
    fidelity: Fidelity


def gating_of(policies: Policies | None) -> Gating:
    """A plan's tuned settings, or else mild ones."""
    return policies.gating if policies and policies.gating else UNTUNED


def require_scores(traces: Sequence[Trace]) -> None:
    for trace in traces:
        if trace.scores is None:
            raise InputError(
                f"{trace.name}: gating needs every expert's router score, and this input has none. "
                f"{_HOW_TO_RECORD}, or try sample-scores"
            )
        if trace.model and trace.scores.shape[2] != trace.model.num_experts:
            raise InputError(
                f"{trace.name}: it has {trace.scores.shape[2]} scores a token, and gating needs one for each of "
                f"the {trace.model.num_experts} experts. {_HOW_TO_RECORD}"
            )


def require_gateable(model: Model, options: Options, gating: Gating) -> None:
    if options.capacity_factor is not None:
        raise InputError("gating serves every token, so it cannot be combined with --capacity-factor")
    if gating.protect >= model.top_k:
        raise InputError(
            f"gating has nothing to change: {model.name} is top-{model.top_k}, and each token's best {gating.protect} "
            f"would be protected. Run placer tune with a --protect below {model.top_k}"
        )


class DrawnScores:
    """The scores that go with a draw's batches."""

    def __init__(self, draw: Draw) -> None:
        require_scores(draw.traces)
        # Where sequences are unknown, no token counts as an early one.
        self._draw, self._positions = draw, np.full(draw.tokens.shape, MAX_SKIP)
        for index, trace in enumerate(draw.traces):
            if trace.sequence_ids is not None:
                mine = draw.workload == index
                self._positions[mine] = positions_in_sequences(trace.sequence_ids)[draw.tokens[mine]]

    def layer(self, layer: int) -> Scores:
        draw = self._draw
        columns = [trace.scores[:, trace.layers.index(layer)] for trace in draw.traces if trace.scores is not None]
        values = np.empty((*draw.tokens.shape, columns[0].shape[1]), np.float32)
        for index, (trace, column) in enumerate(zip(draw.traces, columns, strict=True)):
            mine = draw.workload == index
            tokens = draw.tokens[mine]
            values[mine] = drawn = column[tokens].astype(np.float32)
            _require_probabilities(drawn, trace, tokens, layer)
        return Scores(values, self._positions)


def _require_probabilities(scores: Floats, trace: Trace, tokens: Ints, layer: int) -> None:
    """`scores` [batches, batch, experts] are those of `tokens` [batches, batch]."""
    best = np.take_along_axis(scores, trace.topk_ids[tokens, trace.layers.index(layer), :1], axis=2)[..., 0]
    if not (scores.min(initial=0) >= 0 and scores.max(initial=0) <= 1 and best.all()):
        valid = ((scores >= 0) & (scores <= 1)).all(axis=2) & (best > 0)
        raise InputError(
            f"{trace.name}: the scores of token {tokens[~valid].min()} in layer {layer} must lie within 0 to 1, "
            "and above 0 for its best expert. Save the router's softmax or sigmoid, not its logits"
        )


def gate(batches: Batches, scores: Scores, shards: Shards, prices: Prices, model: Model, gating: Gating) -> Gated:
    """One layer's batches as gating routes them. `require_gateable` checks the settings."""
    original = batches.experts
    choose = gating_search.choose if gating.rule == "placer" else gating_paper.choose
    allowed = _within_groups(scores.values, original, model.num_groups)
    experts = choose(batches, allowed, scores.positions >= gating.skip_first, shards, prices, gating)
    slot = (original == batches.picked[..., None]).argmax(axis=2)[..., None]
    picked = np.take_along_axis(experts, slot, axis=2)[..., 0]
    fidelity = Fidelity.of(experts == original, np.take_along_axis(scores.values, original, axis=2), batches.weights)
    return Gated(replace(batches, experts=experts, picked=picked), fidelity)


def _within_groups(scores: Floats, original: Ints, num_groups: int) -> Floats:
    """Scores of 0 outside the routing groups that a token already uses, so that a router's group limit still holds."""
    if num_groups == 1:
        return scores
    group_size = scores.shape[2] // num_groups
    used = np.zeros((*scores.shape[:2], num_groups), bool)
    np.put_along_axis(used, original // group_size, True, axis=2)
    return scores * used.repeat(group_size, axis=2)
