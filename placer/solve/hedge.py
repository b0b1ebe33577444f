"""Allowing for a trace's skew being partly that of its own topic."""

from dataclasses import replace

import numpy as np

from ..core.arrays import Ints
from ..cost.batches import Batches


def fleeting_share(counts: Ints, workload: Ints, batch: int) -> float:
    """How much of the experts' differences in mean load other traffic would not repeat, from 0 to 1.

    `counts` is [batches, experts], and `workload` [batches]. A workload is taken to stray from all traffic as far
    as its batches do from it, beyond what sampling explains.
    """
    each = [counts[workload == index] for index in np.unique(workload)]
    excess = [one.var(axis=0) - one.mean(axis=0) * (1 - one.mean(axis=0) / batch) for one in each]
    fleeting = max(float(np.mean(excess)), 0.0) / len(each)
    return fleeting / (fleeting + float(counts.mean(axis=0).var())) if fleeting else 0.0


def evened(batches: Batches, num_experts: int, share: float, rng: np.random.Generator) -> Batches:
    """The batches with a `share` of their tokens sent to random experts, which draws mean loads together."""
    experts, picked = batches.experts.copy(), batches.picked.copy()
    moved = np.nonzero(rng.random(picked.shape, np.float32) < share)
    turns = rng.integers(num_experts, size=len(moved[0]))
    experts[moved] = np.where(experts[moved] < 0, experts[moved], (experts[moved] + turns[:, None]) % num_experts)
    picked[moved] = (picked[moved] + turns) % num_experts
    return replace(batches, experts=experts, picked=picked)
