"""Choosing among each layer's placements by their results on the validation part.

That part is small. In one layer its noise can make a worse placement win, or hide a lead that is plain over all
layers. So a layer's lead is drawn towards the mean of all, by the share of their differences that is noise.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...core.arrays import Floats
from ...cost.replicas.score import Exam


@dataclass(frozen=True)
class Results:
    """One layer's. The first `num_searched` are the search's, and the others are baselines."""

    objectives: Mapping[str, Floats]  # By name, [steps]
    weights: Floats  # [steps]
    num_searched: int


def choose(layers: Mapping[int, Results], validation: Exam, held_out: bool) -> dict[int, str]:
    """Each layer's winner. On `held_out` steps a baseline must lead by a standard error, as it seldom is better."""
    names = dict.fromkeys(name for each in layers.values() for name in each.objectives)
    leads: dict[int, dict[str, float]] = {layer: {} for layer in layers}
    for name in names:
        mine = {layer: each for layer, each in layers.items() if name in each.objectives}
        pooled, error = _pooled_leads(name, list(mine.values()), validation)
        for (layer, each), lead in zip(mine.items(), pooled.tolist(), strict=True):
            is_baseline = list(each.objectives).index(name) >= each.num_searched
            leads[layer][name] = lead - error * (held_out and is_baseline)
    return {layer: max(each.objectives, key=leads[layer].__getitem__) for layer, each in layers.items()}


def _pooled_leads(name: str, layers: Sequence[Results], validation: Exam) -> tuple[Floats, float]:
    """How far `name` is likely to lead each layer's first placement, [layers], and the standard error of the mean."""
    by_step = np.array([next(iter(each.objectives.values())) - each.objectives[name] for each in layers])
    leads = (by_step * [each.weights for each in layers]).sum(axis=1)
    *errors, error = ((validation.error(each) or 0.0) / 2 for each in (*by_step, by_step.mean(axis=0)))
    noise = np.square(errors).mean()
    trust = max(1 - noise / leads.var(ddof=1), 0) if len(leads) > 1 and leads.var() else 1
    return trust * leads + (1 - trust) * leads.mean(), error
