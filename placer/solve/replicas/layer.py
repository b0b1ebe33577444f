"""The forms in which one layer is searched. Each makes up for something that the search's cost does not see.

free     Any expert on any rank.
grouped  Whole routing groups in each server. The cost prices traffic from pairs of experts, which undervalues them.
copied   A few ranks' placement, repeated. The cost takes ranks to vary independently, but copies rise and fall
         together, so that the busiest is the worst of fewer draws. It needs several slots for each expert.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import gcd
from typing import Literal

import numpy as np

from ...core.arrays import Floats, Ints
from ...cost.replicas.dispatch import Fleet
from ...cost.replicas.moments import Moments
from ..effort import Deadline
from .baselines import by_server, eplb
from .outlook import Outlook
from .problem import ReplicaProblem
from .search import Search

Form = Literal["free", "grouped", "copied"]

_SLOTS_PER_EXPERT = 1.5  # In each copy, at least. With fewer, it cannot be balanced.
_COPIES_WORTH = 0.002  # Totals do not show what copies gain, so they may be less balanced by this much.


@dataclass(frozen=True)
class LayerSearch:
    problem: ReplicaProblem
    search: Search
    moments: Sequence[Moments]  # Of the workloads that have tokens in this layer.
    shares: Floats  # [workloads]

    @classmethod
    def of(cls, problem: ReplicaProblem, layer: int, deadline: Deadline, effort_share: float) -> "LayerSearch | None":
        """None if there is nothing to decide, as the layer is idle or every rank holds every expert."""
        demands, fleet, options = problem.demands, problem.fleet, problem.options
        busy = [index for index, demand in enumerate(demands) if demand.totals(layer).any()]
        if not busy or fleet.num_ranks == 1 or fleet.slots_per_rank == problem.num_experts:
            return None
        moments, shares = [demands[index].moments(layer, options.drift) for index in busy], problem.shares[busy]
        outlook = Outlook.of(moments, shares, fleet, demands[0].top_k, problem.prices)
        rng = np.random.default_rng([options.seed, layer])
        search = Search(outlook, fleet, options.effort, rng, deadline, options.keep_groups, effort_share)
        return cls(problem, search, moments, shares)

    def solve(self, start: Ints) -> dict[Form, Ints]:
        """A placement in each form that may pay, the likeliest first. The free one begins from `start`."""
        search, problem = self.search, self.problem
        if search.confined:
            return {"grouped": search.solve(self._grouped()).ranks}
        if problem.prices and problem.has_whole_groups:
            part = search.part(0.4)
            grouped = replace(part, confined=True).solve(self._grouped()).ranks
            return {"grouped": grouped, "free": min(part.polish(grouped, 0.5), part.solve(start)).ranks}
        if (copies := self._copies) == 1:
            return {"free": search.solve(start).ranks}
        one = self._one_copy()
        found = one.solve(eplb(one.outlook.loads, one.fleet.num_ranks, one.fleet.num_slots))
        copied, free = np.tile(found.ranks, (copies, 1)), search.part(1 / copies).solve(start)
        if not search.outlook.spread.any() and search.price(copied).cost < free.cost + _COPIES_WORTH:
            return {"copied": copied}
        return {"copied": copied, "free": free.ranks}

    def polish(self, form: Form, ranks: Ints) -> Ints:
        if form == "copied":
            one = self._one_copy()
            return np.tile(one.polish(ranks[: one.fleet.num_ranks], 1).ranks, (self._copies, 1))
        confined = self.problem.has_whole_groups and self.problem.keeps_groups(ranks)
        return replace(self.search, confined=confined).part(1 / self._copies).polish(ranks, 1).ranks

    @property
    def _copies(self) -> int:
        """As many as fit. On a cluster there is one, since copies would scatter experts that are chosen together."""
        problem, fleet = self.problem, self.problem.fleet
        if problem.prices or self.search.confined:
            return 1
        most = fleet.num_slots / problem.num_experts / _SLOTS_PER_EXPERT
        return max((count for count in range(1, int(most) + 1) if fleet.num_ranks % count == 0), default=1)

    def _one_copy(self) -> Search:
        fleet = self.problem.fleet
        num_ranks = fleet.num_ranks // self._copies
        fleet = fleet._replace(num_ranks=num_ranks, ranks_per_server=gcd(fleet.ranks_per_server, num_ranks))
        outlook = Outlook.of(self.moments, self.shares, fleet, self.search.outlook.views.top_k)
        return replace(self.search, outlook=outlook, fleet=fleet, time_share=self.search.time_share / 2)

    def _grouped(self) -> Ints:
        """Routing groups are placed on servers by the same search, as if they were experts on ranks."""
        fleet, num_groups = self.problem.fleet, self.problem.num_groups
        groups: Ints = np.arange(num_groups, dtype=np.int32).reshape(fleet.num_servers, -1)
        if groups.shape[1] > 1:
            servers, prices = Fleet.of(len(groups), num_groups, len(groups)), self.problem.prices
            if prices:
                prices = replace(prices, read_us=prices.read_us * fleet.num_slots / num_groups)
            parts = [each.pooled(num_groups) for each in self.moments]
            outlook = Outlook.of(parts, self.shares, servers, self.search.outlook.views.top_k, prices)
            groups = Search(outlook, servers, "quick", self.search.rng, Deadline(None)).solve(groups).ranks
        return by_server(self.search.outlook.loads, fleet, groups)
