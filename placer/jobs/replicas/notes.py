"""What a reader should know about the inputs before trusting the figures."""

from collections.abc import Sequence

import numpy as np

from ...core.arrays import Bools
from ...core.loads import Loads
from ...cost.replicas.demand import Demand, StepDemand, TotalDemand
from .results import Evidence
from .workloads import Parts

_DRIFT_LAYERS = 8
_SPIKE_SHARE = 0.9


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
        if len(spikes := steps[_spikes(demand.loads, demand.top_k)[steps]]):
            where = "its totals" if demand.unit == "totals" else f"{len(spikes):,} of its steps"
            advice = f" The last is step {spikes[-1]}: see --skip-steps." if demand.unit == "steps" else ""
            notes.append(
                f"{each.name}: in {where}, {demand.top_k} experts take nearly every token, as they do for padding "
                f"or warm-up.{advice}"
            )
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


def _spikes(loads: Loads, top_k: int) -> Bools:
    """Whether each step sends almost all of many tokens to the same experts, in every layer sampled, [steps]."""
    counts = loads.counts[:, :: -(-len(loads.layers) // _DRIFT_LAYERS)]
    hottest, sizes = np.partition(counts, -top_k, axis=2)[..., -top_k:].sum(axis=2), counts.sum(axis=2)
    many = (sizes.max(axis=1) >= 16 * top_k) & (loads.num_experts >= 4 * top_k)
    return np.asarray(many & (hottest >= _SPIKE_SHARE * sizes).all(axis=1))
