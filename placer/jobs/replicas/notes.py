"""What a reader should know about the inputs before trusting the figures."""

from collections.abc import Sequence

import numpy as np

from ...cost.replicas.demand import Demand, StepDemand, TotalDemand
from .results import Evidence
from .workloads import Parts

_DRIFT_LAYERS = 8


def evidence(parts: Parts, layers: Sequence[int]) -> Evidence:
    whole, size = parts.whole, len(parts.whole.members)
    drift = noise = None
    if size >= 4:
        some = layers[:: -(-len(layers) // _DRIFT_LAYERS)]
        drift = _distance(whole.part(whole.members[: size // 2]), whole.part(whole.members[size // 2 :]), some)
        half = np.random.default_rng(0).permutation(size) < size // 2
        noise = _distance(whole.part(whole.members[half]), whole.part(whole.members[~half]), some)
    return Evidence(parts.name, whole.unit, size, len(parts.test.members), parts.basis, drift, noise)


def _distance(first: Demand, second: Demand, layers: Sequence[int]) -> float:
    pairs = [(first.totals(layer), second.totals(layer)) for layer in layers]
    distances = [np.abs(one / one.sum() - two / two.sum()).sum() / 2 for one, two in pairs if one.any() and two.any()]
    return float(np.mean(distances)) if distances else 0.0


def input_notes(parts: Sequence[Parts], timed: bool, batch_given: bool) -> list[str]:
    notes = []
    for each in parts:
        demand = each.whole
        if not isinstance(demand, StepDemand | TotalDemand):
            continue
        steps = demand.members
        if warning := demand.loads.warm_up_warning(int(steps[0])):
            notes.append(f"{each.name}: {warning}")
        if demand.unit == "steps" and batch_given:
            notes.append(f"{each.name}: its steps are used as recorded, whatever --batch.")
        if demand.unit == "steps" and timed:
            tokens = demand.loads.counts.sum(axis=2).max(axis=1)[steps].mean() / demand.top_k
            notes.append(
                f"{each.name}: times take its counts at face value, {tokens:,.0f} tokens a step. "
                "They are too high if several ranks counted the same tokens."
            )
    if timed and not all(each.whole.knows_tokens for each in parts):
        notes.append("Co-activation is unknown for loads: traffic assumes independent choices.")
    return notes
