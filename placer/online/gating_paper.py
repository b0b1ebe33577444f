"""The HDA-MoE paper's gating rule: the top k of score, less the rise in the peak load, less the expert's nodes."""

import numpy as np

from ..core.arrays import Bools, Floats, Ints
from ..core.compiled import int64, kernel, step
from ..core.policies import Gating
from ..core.shards import Shards
from ..cost.batches import Batches
from ..cost.prices import Prices
from .gating_load import Holders, among, peak


def choose(batches: Batches, scores: Floats, free: Bools, shards: Shards, prices: Prices, gating: Gating) -> Ints:
    """As `gating_search.choose`. Loads are in tokens, which makes `compute` the largest penalty there can be."""
    shares, experts = shards.columns(prices.num_nodes) / prices.width, batches.experts.copy()
    # The paper leaves open whether the load includes the tokens that are still to be gated.
    whole_batch = gating.rule == "paper"
    loads = batches.counts(prices.num_experts) @ shares if whole_batch else np.zeros((len(experts), prices.num_nodes))
    _gate(
        scores, free, Holders.of(shards, prices), whole_batch, float(gating.compute), float(gating.traffic),
        gating.protect, loads, np.zeros(prices.num_experts), experts,
    )  # fmt: skip
    return experts


@step
def _add(experts: Ints, sign: float, holders: Holders, loads: Floats) -> None:
    for slot in range(len(experts)):
        for index in range(holders.first[experts[slot]], holders.first[experts[slot] + 1]):
            loads[holders.node[index]] += sign * holders.share[index]


@step
def _take_best(values: Floats, protect: int, experts: Ints) -> None:
    """Swap the worst unprotected expert for the best other one, while that gains more than a rounding error."""
    while protect < len(experts):
        worst, best = protect, -1
        for slot in range(protect, len(experts)):
            if values[experts[slot]] <= values[experts[worst]]:
                worst = slot
        to_beat = values[experts[worst]] + 1e-9
        for expert in range(len(values)):
            if values[expert] > to_beat and not among(experts, int64(expert)):
                best, to_beat = expert, values[expert] + 1e-9
        if best < 0:
            return
        experts[worst] = best


@kernel
def _gate(
    scores: Floats, free: Bools, holders: Holders, whole_batch: bool,
    compute: float, traffic: float, protect: int, all_loads: Floats, values: Floats, experts: Ints,
) -> None:  # fmt: skip
    for batch in range(len(experts)):
        loads = all_loads[batch]
        for turn in range(experts.shape[1]):
            mine, own = experts[batch, turn], scores[batch, turn]
            _add(mine, -1.0 if whole_batch else 0.0, holders, loads)
            if free[batch, turn]:
                busiest, cap = peak(loads), np.inf
                # A router with a selection bias passes over higher scores, which must not count as gains.
                for slot in range(len(mine)):
                    cap = min(cap, own[mine[slot]])
                for expert in range(len(values)):
                    rise, chosen = 0.0, among(mine, int64(expert))
                    for index in range(holders.first[expert], holders.first[expert + 1]):
                        rise = max(rise, loads[holders.node[index]] + holders.share[index] - busiest)
                    score = own[expert] if chosen else min(own[expert], cap) if own[expert] > 0 else -np.inf
                    num_holders = holders.first[expert + 1] - holders.first[expert]
                    values[expert] = score - compute * rise - traffic * num_holders
                _take_best(values, protect, mine)
            _add(mine, 1.0, holders, loads)
