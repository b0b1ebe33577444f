"""The HDA-MoE paper's own method: balance average loads, then search over node coordinates.

The paper gives its program to a commercial solver, for up to hours a layer, and stops 5 % from the optimum.
Here a packing heuristic minimises the same objective: docs/paper-study.md compares the results.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from ...core.arrays import Floats
from ...core.choices import Effort
from ...cost.batches import one_hot
from ..assignment import Assignment, whole_tiles
from ..gaussian_process import Proposer
from ..packing import pack
from ..problem import Layer
from ..refine import choose_leaders
from ..regions import Regions

LABEL = "Paper's method"

_TOKENS = 8192
_BISECTIONS = 10
_RANDOM_MAPPINGS, _POINTS = 10, 1000
# By effort: limits tried for a node's visitors, and mappings tried. The paper tries 70.
_TRIES: dict[Effort, tuple[int, int]] = {"quick": (4, 12), "normal": (12, 70), "best": (40, 70)}


def assign(layer: Layer, effort: Effort) -> Assignment:
    return choose_leaders(layer, balance_links(layer, balance_nodes(layer, effort), effort))


@dataclass(frozen=True)
class Program:
    """Minimise the highest mean load of a node, plus a price for the most tokens that visit a node."""

    mean_us: Floats  # [experts]
    chose: Floats  # [groups, experts], 1 where the group has the expert
    visit_us: Floats  # [groups], the price of a node's being visited by the group's tokens
    room: Floats  # [nodes], in whole experts

    @classmethod
    def of(cls, layer: Layer) -> "Program":
        tokens = layer.batches.experts.reshape(-1, layer.batches.experts.shape[2])
        groups, counts = np.unique(np.sort(tokens[:: -(-len(tokens) // _TOKENS)], axis=1), axis=0, return_counts=True)
        chose, ep = np.asfortranarray(one_hot(groups, layer.prices.num_experts)), _expert_parallel(layer)
        # The paper's gamma: traffic time per visitor of the busiest node, calibrated on EP.
        gamma = layer.check.estimate(layer.cut(ep)).traffic_us.mean() / (counts @ (chose @ ep.tiles > 0)).max()
        return cls(layer.mean_us, chose, (gamma * counts).astype(np.float32), layer.budget / layer.prices.num_tiles)

    def objective_us(self, shares: Floats) -> float:
        """`shares` is [experts, nodes]."""
        return float((self.mean_us @ shares).max() + (self.visit_us @ (self.chose @ shares > 0)).max())

    @property
    def bound_us(self) -> float:
        """No placement does better: some node holds the most popular expert."""
        return float(self.mean_us.sum() / len(self.room) + (self.visit_us @ self.chose).max())

    def solve(self, start: Floats, num_limits: int) -> Floats:
        """Shares [experts, nodes] no worse than `start`. For each limit on visits, bisection finds the lowest load."""
        even_us, least_us = self.mean_us.sum() / len(self.room), float((self.visit_us @ self.chose).max())
        best = start
        # The last limit is none at all, which gives TP's traffic at worst.
        for visits_us in np.geomspace(least_us, float(self.visit_us.sum()), num_limits) * 1.0001:
            low_us, high_us = even_us, self.objective_us(best) - visits_us
            for turn in range(_BISECTIONS if high_us > low_us else 0):
                load_us = (low_us + high_us) / 2 if turn else high_us
                if (shares := self._fill(load_us, visits_us)) is not None:
                    best, high_us = min(best, shares, key=self.objective_us), load_us
                elif turn:
                    low_us = load_us
                else:
                    break
        return best

    def _fill(self, load_us: float, visits_us: float) -> Floats | None:
        """Fill one node after another within these limits, if that places everything.

        A node starts with the most popular expert left, and adds those that bring most load for their new visitors.
        """
        shares, left = np.zeros((len(self.mean_us), len(self.room))), np.ones(len(self.mean_us))
        popularity_us = self.visit_us @ self.chose
        for node, room in enumerate(self.room):
            absent_us, added_us, spare_us, visited_us = self.visit_us.copy(), popularity_us, load_us, 0.0
            while True:
                taken = np.minimum(left, np.minimum(spare_us / self.mean_us, room))
                taken[(visited_us + added_us > visits_us) | (taken < 1e-9)] = 0
                if not taken.any():
                    break
                appeal = taken * self.mean_us / (added_us + 1e-12) if visited_us else (taken > 0) * (added_us + 1e-12)
                expert = int(appeal.argmax())
                shares[expert, node] = share = taken[expert]
                left[expert] -= share
                room, spare_us = room - share, spare_us - share * self.mean_us[expert]
                visited_us += added_us[expert]
                absent_us *= 1 - self.chose[:, expert]
                added_us = absent_us @ self.chose
        return None if left.max() > 1e-6 else shares


def _expert_parallel(layer: Layer) -> Assignment:
    nodes = Regions.single_nodes(layer.prices.num_nodes)
    return Assignment.led_in_turn(nodes, pack(layer.mean_us, nodes.sizes, layer.budget, layer.prices.num_tiles))


def balance_nodes(layer: Layer, effort: Effort) -> Assignment:
    """The program's answer. It knows nothing of the network."""
    ep, num_tiles = layer.on_nodes(_expert_parallel(layer)), layer.prices.num_tiles
    shares = Program.of(layer).solve(ep.tiles / num_tiles, _TRIES[effort][0])
    return layer.on_nodes(Assignment.led_in_turn(ep.regions, whole_tiles(shares, num_tiles)))


def balance_links(layer: Layer, logical: Assignment, effort: Effort) -> Assignment:
    """Gaussian-process search over two coordinates a node, each point rounded to the nearest mapping."""
    shape = np.array(layer.prices.network.shape)
    places = (np.indices(tuple(shape)).reshape(2, -1).T + 0.5) / shape  # [nodes, 2]
    points = layer.rng.random((_POINTS, *places.shape))
    points[0] = places
    proposer = Proposer(points.reshape(_POINTS, -1) / np.sqrt(places.size))

    def mapped(point: int) -> Assignment:
        distance = (np.abs(points[point, :, None] - places) * shape).sum(axis=2)
        return layer.on_nodes(logical.rearranged(linear_sum_assignment(distance)[1]))

    times_us: dict[int, float] = {}
    for turn in range(_TRIES[effort][1]):
        point = turn if turn < _RANDOM_MAPPINGS else proposer.propose(times_us)
        times_us[point] = layer.time_us(mapped(point))
    return mapped(min(times_us, key=times_us.__getitem__))
