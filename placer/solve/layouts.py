"""The few numbers that say how Node Balance's regions lie on the network."""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Ints
from .assignment import Assignment
from .node_balance import NodeBalance
from .problem import Layer
from .regions import Embedding, Regions, snake


@dataclass(frozen=True)
class Layout:
    cuts: tuple[int, int]  # Regions along the rows and the columns.
    embedding: Embedding
    traffic_price: float  # Node Balance's, which sets how widely experts are split.

    def regions(self, shape: tuple[int, int]) -> Regions:
        """Numbered along a path, so that the program's neighbours are the network's."""
        place_on_path = np.argsort(snake(self.cuts, by_columns=self.cuts[0] <= self.cuts[1]))
        return Regions(place_on_path[Regions.grid(shape, self.cuts, self.embedding).of_node])


class Starts:
    """One layer's assignments for any layout. Layouts with the same region sizes share one solved program."""

    def __init__(self, layer: Layer) -> None:
        self.layer, self._program = layer, NodeBalance(layer)
        self._solved: dict[tuple[bytes, bytes, float], Ints] = {}

    def laid_out(self, layout: Layout) -> Assignment:
        regions = layout.regions(self.layer.prices.network.shape)
        budget = regions.total(self.layer.budget)
        key = (regions.sizes.tobytes(), budget.tobytes(), layout.traffic_price)
        if key not in self._solved:
            self._solved[key] = self._program.solve(regions.sizes, budget, layout.traffic_price)
        return Assignment.led_in_turn(regions, self._solved[key])

    def in_node_order(self, layout: Layout) -> Assignment:
        """The same shares with no thought for the network: each region is the next nodes by number."""
        placed = self.laid_out(layout)
        return Assignment.led_in_turn(Regions(np.sort(placed.regions.of_node)), placed.tiles)
