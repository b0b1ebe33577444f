"""A placement while it is being searched: whole tiles in regions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ..core.arrays import Floats, Ints
from .regions import Regions


@dataclass(frozen=True)
class Assignment:
    regions: Regions
    tiles: Ints  # [experts, regions]
    leaders: Ints  # [experts], each a node of a region that holds the expert

    @classmethod
    def led_near(cls, regions: Regions, tiles: Ints, wishes: Ints) -> "Assignment":
        """With leaders at the nodes in `wishes` [experts], or else at the holders numbered closest."""
        distance = np.abs(np.arange(len(regions.of_node)) - wishes[:, None])
        return cls(
            regions,
            tiles,
            np.where(tiles[:, regions.of_node] > 0, distance, len(regions.of_node)).argmin(axis=1),
        )

    @classmethod
    def led_in_turn(cls, regions: Regions, tiles: Ints) -> "Assignment":
        """With leaders scattered over each expert's holders."""
        golden = np.arange(len(tiles)) * 0.618034 % 1
        holders_so_far = np.cumsum(tiles[:, regions.of_node] > 0, axis=1)
        return cls(regions, tiles, (holders_so_far > (golden * holders_so_far[:, -1])[:, None]).argmax(axis=1))

    def spread(self, budget: Ints, mean_us: Floats) -> "Assignment":
        """The same on single nodes.

        Tiles that do not divide evenly go to the least busy nodes, by the experts' `mean_us` [experts],
        among those that are within `budget` [nodes].
        """
        regions = self.regions
        tiles = (self.tiles // regions.sizes)[:, regions.of_node].astype(np.int64)
        spare = self.tiles % regions.sizes
        room, busy_us = budget - tiles.sum(axis=0), mean_us @ tiles
        grouped = np.sort(regions.of_node)
        place_in_region = np.arange(len(budget)) - regions.starts[grouped]
        for expert in np.argsort(-mean_us, kind="stable"):
            if spare[expert].any():
                order = np.lexsort((busy_us, room <= 0, regions.of_node))
                chosen = order[place_in_region < spare[expert, grouped]]
                tiles[expert, chosen] += 1
                room[chosen] -= 1
                busy_us[chosen] += mean_us[expert]
        return Assignment.led_near(Regions.single_nodes(len(budget)), tiles, self.leaders)

    def rearranged(self, places: Sequence[int] | Ints) -> "Assignment":
        """With what each node holds moved to the node in `places` [nodes]. The regions must be single nodes."""
        return Assignment(self.regions, self.tiles[:, np.argsort(places)], np.asarray(places)[self.leaders])

    def neighbours(self) -> Iterator["Assignment"]:
        """Every way to swap two nodes or to move one tile. The regions must be single nodes."""
        nodes = np.arange(len(self.regions))
        for first, second in combinations(nodes, 2):
            yield self.rearranged(np.where(nodes == first, second, np.where(nodes == second, first, nodes)))
        for expert, source in np.argwhere(self.tiles):
            for target in nodes[nodes != source]:
                tiles = self.tiles.copy()
                tiles[expert, [source, target]] += (-1, 1)
                yield Assignment.led_near(self.regions, tiles, self.leaders)

    def merged(self) -> "Assignment":
        """The same with regions that hold the same experts joined, which evens out their shares."""
        number: dict[bytes, int] = {}
        joined = np.array([number.setdefault(held.tobytes(), len(number)) for held in self.tiles.T > 0])
        return Assignment(Regions(joined[self.regions.of_node]), Regions(joined).total(self.tiles), self.leaders)


def whole_tiles(shares: Floats, num_tiles: int) -> Ints:
    """Round each row of `shares` [experts, places] to `num_tiles` in all, by largest remainder."""
    exact = shares / shares.sum(axis=1, keepdims=True) * num_tiles
    tiles = exact.astype(np.int64)
    rank = np.argsort(np.argsort(tiles - exact, axis=1, kind="stable"), axis=1)
    return np.asarray(tiles + (rank < num_tiles - tiles.sum(axis=1, keepdims=True)))
