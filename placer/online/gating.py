"""Hardware-aware gating: letting tokens trade an expert for a nearly as good one that is cheaper to reach."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.arrays import Floats
from ..core.errors import InputError
from ..core.model import Model
from ..core.policies import Gating, Policies
from ..core.shards import Shards
from ..core.trace import Trace
from ..cost.batches import Batches, Draw
from ..cost.prices import Prices
from .gating_fidelity import Fidelity
from .gating_rules import choose_by_paper

UNTUNED = Gating(rule="paper", compute=0.02, traffic=0.0)


@dataclass(frozen=True)
class Gated:
    batches: Batches
    fidelity: Fidelity


def gating_of(policies: Policies | None) -> Gating:
    """A plan's tuned settings, or else mild ones."""
    return policies.gating if policies and policies.gating else UNTUNED


def require_scores(traces: Sequence[Trace]) -> None:
    for trace in traces:
        if trace.scores is None:
            raise InputError(
                f"{trace.name}: gating needs every expert's router score, and this input has none. "
                "Record a trace with: placer record MODEL TEXT --scores -o trace.npz"
            )


def scores_of(draw: Draw, layer: int) -> Floats:
    """The router's scores for the tokens of `draw.layer(layer)`, [batches, batch, experts]."""
    require_scores(draw.traces)
    columns = [trace.scores[:, trace.layers.index(layer)] for trace in draw.traces if trace.scores is not None]
    scores = np.empty((*draw.tokens.shape, columns[0].shape[1]), np.float32)
    for index, column in enumerate(columns):
        mine = draw.workload == index
        scores[mine] = column[draw.tokens[mine]]
    return scores


def gate(batches: Batches, scores: Floats, shards: Shards, prices: Prices, model: Model, gating: Gating) -> Gated:
    """One layer's batches as gating routes them. `scores` is [batches, batch, experts]."""
    original = batches.experts
    experts = choose_by_paper(original, scores, shards, prices, gating)
    slot = (original == batches.picked[..., None]).argmax(axis=2)[..., None]
    picked = np.take_along_axis(experts, slot, axis=2)[..., 0]
    fidelity = Fidelity.of(experts == original, np.take_along_axis(scores, original, axis=2), batches.weights)
    return Gated(replace(batches, experts=experts, picked=picked), fidelity)
