"""From a layer's demand to its baselines and its searched placement."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.choices import ReplicaStrategy
from ...core.replicas import ReplicaOptions, count_duplicates, default_layout
from ...cost.replicas.demand import Demand
from ...cost.replicas.dispatch import Fleet
from ...cost.replicas.moments import Moments
from ...cost.replicas.score import Exam
from ...cost.replicas.timing import ClusterPrices
from ..effort import Deadline
from .baselines import by_server, eplb, eplb_hierarchical, without_duplicates
from .outlook import Outlook
from .search import Found, Search

_TRIAL_SHARE = 0.65  # Of the effort, what is spent before validation.


@dataclass(frozen=True)
class ReplicaProblem:
    """`demands` are the parts of the workloads that may be fitted to, and `shares` [workloads] their importance."""

    demands: Sequence[Demand]
    shares: Floats
    fleet: Fleet
    num_groups: int
    prices: ClusterPrices | None
    options: ReplicaOptions

    @property
    def num_experts(self) -> int:
        return self.demands[0].num_experts

    @property
    def has_whole_groups(self) -> bool:
        """Whether every server can have routing groups of its own."""
        servers = self.fleet.num_servers
        return (
            servers > 1 and self.num_groups % servers == 0 and self.fleet.slots_per_rank <= self.num_experts // servers
        )

    def loads(self, layer: int) -> Floats:
        """The workloads' weighted sum, [experts]; all zero in an idle layer."""
        totals = np.array([demand.totals(layer) for demand in self.demands])
        return np.asarray(self.shares / np.maximum(totals.sum(axis=1), 1e-300) @ totals)

    def baselines(self, layer: int) -> dict[ReplicaStrategy, Ints]:
        fleet, loads = self.fleet, self.loads(layer)
        default = default_layout(self.num_experts, fleet.num_ranks, fleet.num_slots, self.options.runtime)
        found: dict[ReplicaStrategy, Ints] = {"default": default}
        found["eplb"] = eplb(loads, fleet.num_ranks, fleet.num_slots) if loads.any() else default
        if fleet.num_servers > 1 and self.num_groups % fleet.num_servers == 0:
            found["eplb-hierarchical"] = eplb_hierarchical(loads if loads.any() else loads + 1, fleet, self.num_groups)
        return found

    def allows(self, ranks: Ints) -> bool:
        """Whether the search may return this placement."""
        return not count_duplicates(ranks) and (not self.options.keep_groups or self.keeps_groups(ranks))

    def keeps_groups(self, ranks: Ints) -> bool:
        groups = ranks.reshape(self.fleet.num_servers, -1) // (self.num_experts // self.num_groups)
        return all(len(np.unique(mine)) == self.num_groups // len(groups) for mine in groups)

    def idle_layout(self, baselines: Mapping[ReplicaStrategy, Ints]) -> Ints:
        """For a layer without any tokens."""
        if not self.options.keep_groups:
            return baselines["default"]
        return without_duplicates(
            baselines["eplb-hierarchical"], np.ones(self.num_experts), self.fleet.ranks_per_server
        )

    def search(self, layer: int, deadline: Deadline, effort_share: float = 1.0) -> "LayerSearch | None":
        """None if there is nothing to decide, as the layer is idle or every rank holds every expert."""
        busy = [index for index, demand in enumerate(self.demands) if demand.totals(layer).any()]
        if not busy or self.fleet.num_ranks == 1 or self.fleet.slots_per_rank == self.num_experts:
            return None
        moments = [self.demands[index].moments(layer, self.options.drift) for index in busy]
        outlook = Outlook.of(moments, self.shares[busy], self.fleet, self.demands[0].top_k, self.prices)
        rng = np.random.default_rng([self.options.seed, layer])
        search = Search(outlook, self.fleet, self.options.effort, rng, deadline, self.options.keep_groups, effort_share)
        return LayerSearch(self, search, moments, self.shares[busy])


@dataclass(frozen=True)
class LayerSearch:
    problem: ReplicaProblem
    search: Search
    moments: Sequence[Moments]
    shares: Floats

    def solve(self, start: Ints) -> list[Found]:
        """Search from `start`, and from whole routing groups where that is required or may cut traffic.

        The search prices traffic from pairs of experts, which undervalues whole groups. So where they may help,
        a second result keeps them, for an exact count to decide.
        """
        search = self.search
        if search.confined:
            return [search.solve(self._grouped())]
        if not (self.problem.prices and self.problem.has_whole_groups):
            return [search.solve(start)]
        part = replace(search, effort_share=0.4 * search.effort_share)
        grouped = replace(part, confined=True).solve(self._grouped())
        return [min(part.polish(grouped.ranks, 0.5), part.solve(start), key=lambda found: found.cost), grouped]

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
            search = replace(
                self.search, outlook=outlook, fleet=servers, confined=False, effort="quick", effort_share=1
            )
            groups = replace(search, deadline=Deadline(None)).solve(groups).ranks
        return by_server(self.search.outlook.loads, fleet, groups)


def place_layer(
    problem: ReplicaProblem, trial: ReplicaProblem | None, validation: Exam, layer: int,
    baselines: Mapping[ReplicaStrategy, Ints], deadline: Deadline,
) -> tuple[ReplicaStrategy, Ints]:  # fmt: skip
    """Search on the `trial` problem, let `validation` choose a strategy, and finish on all of `problem`.

    Without a trial, nothing is held out for validation, and the search runs on the problem itself.
    """
    if (final := problem.search(layer, deadline)) is None:
        return "placer" if problem.options.keep_groups else "default", problem.idle_layout(baselines)
    first = trial.search(layer, deadline, _TRIAL_SHARE) if trial else None
    rivals = first.problem.baselines(layer) if first else baselines
    scorer, fleet = validation.layer(layer), problem.fleet
    results = (first or final).solve(rivals["eplb"])
    ranks = min(
        (each.ranks for each in results), key=lambda each: scorer.weights @ scorer.figures(each, fleet).objective
    )
    searched = scorer.figures(ranks, fleet).objective
    leads: dict[ReplicaStrategy, float] = {"placer": 0.0}
    for name, rival in rivals.items():
        if problem.allows(baselines[name]):
            # The search is usually the better, so a baseline has to win by more than the noise.
            lead = searched - scorer.figures(rival, fleet).objective
            leads[name] = float(scorer.weights @ lead) - ((validation.error(lead) or 0.0) if first else 0.0)
    if (winner := max(leads, key=leads.__getitem__)) != "placer":
        return winner, baselines[winner]
    if first:
        confined = problem.has_whole_groups and problem.keeps_groups(ranks)
        ranks = replace(final.search, confined=confined).polish(ranks, 1 - _TRIAL_SHARE).ranks
    return winner, ranks
