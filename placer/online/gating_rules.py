"""The HDA-MoE paper's gating rule."""

import numpy as np

from ..core.arrays import Bools, Floats, Ints
from ..core.compiled import kernel
from ..core.policies import Gating
from ..core.shards import Shards
from ..cost.prices import Prices


def choose_by_paper(original: Ints, scores: Floats, shards: Shards, prices: Prices, gating: Gating) -> Ints:
    shares = shards.columns(prices.num_nodes) / prices.width
    experts = original.copy()
    _choose(
        experts, scores, shares, gating.compute, gating.traffic * (shares > 0).sum(axis=1), gating.protect,
        np.zeros(prices.num_nodes), np.zeros(prices.num_experts), np.zeros(prices.num_experts, bool),
    )  # fmt: skip
    return experts


@kernel
def _choose(
    experts: Ints, scores: Floats, shares: Floats, compute: float, traffic: Floats, protect: int,
    loads: Floats, values: Floats, taken: Bools,
) -> None:  # fmt: skip
    num_batches, size, top_k = experts.shape
    for batch in range(num_batches):
        for node in range(len(loads)):
            loads[node] = 0
        for token in range(size):
            mine = experts[batch, token]
            for expert in range(len(values)):
                peak = 0.0
                for node in range(len(loads)):
                    peak = max(peak, loads[node] + shares[expert, node])
                values[expert] = scores[batch, token, expert] - compute * peak - traffic[expert]
                taken[expert] = False
            for slot in range(top_k):
                taken[mine[slot]] = True
            while protect < top_k:
                worst, best = protect, -1
                for slot in range(protect, top_k):
                    if values[mine[slot]] <= values[mine[worst]]:
                        worst = slot
                for expert in range(len(values)):
                    if not taken[expert] and (best < 0 or values[expert] > values[best]):
                        best = expert
                if best < 0 or values[best] <= values[mine[worst]]:
                    break
                mine[worst], taken[best] = best, True
            for slot in range(top_k):
                for node in range(len(loads)):
                    loads[node] += shares[mine[slot], node]
