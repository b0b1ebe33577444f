"""What is to be placed, on what, and the baselines for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.choices import ReplicaStrategy
from ...core.replicas import ReplicaOptions, default_layout
from ...cost.replicas.demand import Demand
from ...cost.replicas.dispatch import Fleet
from ...cost.replicas.timing import ClusterPrices
from .baselines import eplb, eplb_hierarchical, separated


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

    @cached_property
    def _default(self) -> Ints:
        return default_layout(self.num_experts, self.fleet.num_ranks, self.fleet.num_slots, self.options.runtime)

    @cached_property
    def _baselines_by_layer(self) -> dict[int, dict[ReplicaStrategy, Ints]]:
        return {}

    def baselines(self, layer: int) -> Mapping[ReplicaStrategy, Ints]:
        """As their authors make them, with any duplicates."""
        if layer not in self._baselines_by_layer:
            fleet, loads = self.fleet, self.loads(layer)
            found: dict[ReplicaStrategy, Ints] = {"default": self._default}
            found["eplb"] = eplb(loads, fleet.num_ranks, fleet.num_slots) if loads.any() else self._default
            if fleet.num_servers > 1 and self.num_groups % fleet.num_servers == 0:
                loads = loads if loads.any() else loads + 1
                found["eplb-hierarchical"] = eplb_hierarchical(loads, fleet, self.num_groups)
            self._baselines_by_layer[layer] = found
        return self._baselines_by_layer[layer]

    def usable_baselines(self, layer: int) -> dict[ReplicaStrategy, Ints]:
        """Those that a solve may return, once their duplicates are mended."""
        loads, found = self.loads(layer), {}
        for name, ranks in self.baselines(layer).items():
            grouped = self.has_whole_groups and self.keeps_groups(ranks)
            if not self.options.keep_groups or (grouped and name != "eplb"):  # Which keeps them only by chance.
                found[name] = separated(ranks, loads, self.fleet.ranks_per_server if grouped else len(ranks))
        return found

    def keeps_groups(self, ranks: Ints) -> bool:
        groups = ranks.reshape(self.fleet.num_servers, -1) // (self.num_experts // self.num_groups)
        return all(len(np.unique(mine)) == self.num_groups // len(groups) for mine in groups)

    def idle_layout(self, layer: int) -> Ints:
        """For a layer in which there is nothing to decide."""
        return self.usable_baselines(layer)["eplb-hierarchical"] if self.options.keep_groups else self._default
