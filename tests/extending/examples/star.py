"""An example for core/topology/: nodes around one switch, written as `star:8`."""

from dataclasses import dataclass

import numpy as np

from ..choices import Routing
from ..network import Network

SIZES = {1: "NODES"}


@dataclass(frozen=True)
class Star:
    num_nodes: int

    def network(self, routing: Routing, oversubscription: float) -> Network:
        switch, goal = self.num_nodes, np.arange(self.num_nodes)
        next_vertex = np.full((self.num_nodes, self.num_nodes + 1), switch)
        next_vertex[goal, goal] = next_vertex[goal, switch] = goal
        return Network.from_routes((1, self.num_nodes), next_vertex)


build = Star
