"""A three-tier fat-tree with up-down routes."""

from dataclasses import dataclass

import numpy as np

from ..choices import Routing
from ..network import Network

SIZES = {1: "PODS (of 8 nodes)", 3: "PODSxLEAVESxNODES"}


@dataclass(frozen=True)
class FatTree:
    """Pods of leaf switches, each leaf with its own nodes. The defaults are the HDA-MoE paper's pod.

    A pod has one aggregation switch per node of a leaf, and there is one core switch per leaf of a
    pod. Neighbouring tiers are fully connected, which gives full bisection bandwidth.
    """

    pods: int
    leaves: int = 4
    nodes_per_leaf: int = 2

    @property
    def num_nodes(self) -> int:
        return self.pods * self.leaves * self.nodes_per_leaf

    def network(self, routing: Routing, oversubscription: float) -> Network:
        per_leaf, per_pod = self.nodes_per_leaf, self.leaves * self.nodes_per_leaf
        first_leaf = self.num_nodes
        first_aggregator = first_leaf + self.pods * self.leaves
        first_core = first_aggregator + self.pods * per_leaf

        # The destination picks the switches, so that a pod's nodes never share a downward link.
        goal = np.arange(self.num_nodes)[:, None]
        goal_leaf, goal_pod, lane = goal // per_leaf, goal // per_pod, goal % per_leaf
        node, leaf = np.arange(self.num_nodes), np.arange(self.pods * self.leaves)
        aggregator_pod = np.arange(self.pods * per_leaf) // per_leaf
        next_vertex = np.hstack([
            np.where(node == goal, node, first_leaf + node // per_leaf),
            np.where(leaf == goal_leaf, goal, first_aggregator + leaf // self.leaves * per_leaf + lane),
            np.where(aggregator_pod == goal_pod, first_leaf + goal_leaf, first_core + goal_leaf % self.leaves),
            np.repeat(first_aggregator + goal_pod * per_leaf + lane, self.leaves, axis=1),
        ])  # fmt: skip
        return Network.from_routes(
            (self.pods, per_pod),
            next_vertex,
            lambda tail, head: np.where(np.maximum(tail, head) >= first_core, float(oversubscription), 1.0),
        )


build = FatTree
