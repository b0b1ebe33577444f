"""One layer's hybrid TP-EP placement."""

from dataclasses import dataclass

import numpy as np

from .arrays import Bools, Ints
from .errors import InputError


@dataclass(frozen=True, eq=False)
class Shards:
    """Ranges of experts' intermediate columns, each on a node. All arrays are [shards].

    Shards are grouped by expert, in expert order. An expert's first shard is on its leader.
    """

    expert: Ints
    node: Ints
    start: Ints
    stop: Ints

    def __post_init__(self) -> None:
        if not len(self.expert) or self.expert[0] != 0 or not np.isin(np.diff(self.expert), (0, 1)).all():
            raise InputError("every expert needs at least one shard")
        order = np.lexsort((self.start, self.expert))
        start, stop, first = self.start[order], self.stop[order], self._first
        wrong = (start != np.where(first, 0, np.roll(stop, 1))) | (stop <= start)
        wrong |= np.roll(first, -1) & (stop != self.width)
        if wrong.any():
            raise InputError(
                f"the shards of expert {self.expert[wrong.argmax()]} must cover columns 0 to {self.width} "
                "without gaps or overlaps"
            )
        if self.node.min() < 0:
            raise InputError(f"expert {self.expert[self.node.argmin()]} has a shard on a negative node")

    @classmethod
    def from_tiles(cls, tiles: Ints, leaders: Ints, tile: int, width: int) -> "Shards":
        """Cut experts into `tiles` [experts, nodes] of `tile` columns. `leaders` [experts] are holders."""
        expert, node = np.nonzero(tiles)
        order = np.lexsort((node != leaders[expert], expert))
        expert, node = expert[order], node[order]
        count = tiles[expert, node].astype(np.int64)
        stop = np.cumsum(count) - expert * -(-width // tile)
        columns = (expert, node, (stop - count) * tile, np.minimum(stop * tile, width))
        return cls(*(column.astype(np.int32) for column in columns))

    @property
    def _first(self) -> Bools:
        return np.asarray(np.diff(self.expert, prepend=-1) != 0)

    @property
    def num_experts(self) -> int:
        return int(self.expert[-1]) + 1

    @property
    def width(self) -> int:
        return int(self.stop.max())

    @property
    def leaders(self) -> Ints:
        """Each expert's leader node, [experts]."""
        return self.node[self._first]

    def columns(self, num_nodes: int) -> Ints:
        """How many of each expert's columns each node holds, [experts, nodes]."""
        columns = np.zeros((self.num_experts, num_nodes), np.int32)
        np.add.at(columns, (self.expert, self.node), self.stop - self.start)
        return columns
