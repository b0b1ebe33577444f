"""How far gated routing is from the router's own, as far as scores can tell."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from ..core.arrays import Bools, Floats


class Fidelity(Struct, frozen=True):
    """Means over tokens. All are 1 where nothing changed.

    `top1_retention` is the share of tokens that keep their best expert, and `topk_overlap` the share of all
    choices kept. `mass_kept` weighs those by their scores. `unchanged` is the share of tokens that keep every expert.
    """

    top1_retention: float
    topk_overlap: float
    mass_kept: float
    unchanged: float

    @classmethod
    def of(cls, kept: Bools, scores: Floats, weights: Floats) -> "Fidelity":
        """`kept` and `scores` are [batches, batch, top_k], for the original choices. `weights` is [batches]."""
        lost = ~kept
        lost_mass = np.einsum("btk,btk->bt", lost, scores) / np.einsum("btk->bt", scores)
        losses = (lost[..., 0], lost.reshape(len(lost), -1), lost_mass, lost.any(axis=2))
        return cls(*(1 - float(weights @ loss.mean(axis=1)) for loss in losses))

    @classmethod
    def mean(cls, parts: Sequence["Fidelity"], weights: Sequence[float] | None = None) -> "Fidelity":
        return cls(*np.average([astuple(part) for part in parts], axis=0, weights=weights).tolist())
