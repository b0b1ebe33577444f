"""Which experts are chosen together."""

from collections.abc import Sequence

import numpy as np

from ...core.arrays import Floats
from ...core.trace import Trace
from ...cost.replicas.counting import co_activation
from ...report.matrices import CO_ACTIVATION, co_activation_figure, seating_order
from ...report.page import Chart
from ...report.style import Spec
from ..inspect import by_chance

MAX_PAIRED_EXPERTS = 1024
_PAIR_TOKENS = 50_000
_FEWEST_PAIRS = 3


class Pairs:
    """Co-activation in those workloads that know it, each a trace and its weight."""

    def __init__(self, traces: Sequence[tuple[Trace, float]], num_experts: int) -> None:
        self._traces, self._num_experts = traces, num_experts
        self.notes = []
        if not traces:
            self.notes = ["Loads do not say which experts were chosen together, so co-activation is not shown."]
        elif traces[0][0].top_k == 1:
            self.notes = ["Each token chooses one expert, so there is no co-activation."]
        elif num_experts > MAX_PAIRED_EXPERTS:
            self.notes = [f"Co-activation is shown for up to {MAX_PAIRED_EXPERTS:,} experts."]
        self.charts: list[Chart] = [] if self.notes else [CO_ACTIVATION]

    def figures(self, layer: int, holdings: Floats) -> dict[str, Spec]:
        """`holdings` [experts, nodes] decides the experts' order."""
        if not self.charts:
            return {}
        lift, tokens = self.lift(layer)
        basis = f"Layer {layer}. Counted on {tokens:,} tokens from the whole input"
        return {CO_ACTIVATION.name: co_activation_figure(lift, seating_order(holdings), basis)}

    def lift(self, layer: int) -> tuple[Floats, int]:
        """A pair's tokens over those by chance, [experts, experts], and the number of tokens counted."""
        count, tokens = self._num_experts, 0
        together, top_k = np.zeros((count, count)), self._traces[0][0].top_k
        for trace, weight in self._traces:
            stride = -(-trace.num_tokens * len(self._traces) // _PAIR_TOKENS)
            choices = trace.topk_ids[::stride, trace.layers.index(layer)]
            together += weight * np.asarray(co_activation(choices, count))
            tokens += len(choices)
        together /= sum(weight for _, weight in self._traces)
        share = together.sum(axis=1) / (top_k - 1)
        chance = by_chance(np.outer(share, share), top_k, count)
        known = (np.maximum(chance, together) * tokens >= _FEWEST_PAIRS) & ~np.eye(count, dtype=bool)
        return np.divide(together, chance, out=np.full_like(chance, np.nan), where=known), tokens
