"""Groups of nodes that hold the same mix of experts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from ..core.arrays import Bools, Ints

# How regions lie along an axis: side by side (0 0 1 1), or mirrored about its middle (0 1 1 0).
Embedding = Literal["blocks", "mirrored"]


@dataclass(frozen=True, eq=False)
class Regions:
    """A division of the nodes. Every node of a region runs an equal part of the region's work."""

    of_node: Ints  # [nodes], numbered from 0

    @classmethod
    def grid(cls, shape: tuple[int, int], cuts: tuple[int, int], embedding: Embedding = "blocks") -> "Regions":
        """Divide the rows and the columns of `shape` into `cuts` nearly equal parts each."""
        rows, columns = (_divide(length, parts, embedding) for length, parts in zip(shape, cuts, strict=True))
        return cls((rows[:, None] * (columns.max() + 1) + columns).ravel())

    @classmethod
    def single_nodes(cls, num_nodes: int) -> "Regions":
        return cls(np.arange(num_nodes))

    @cached_property
    def sizes(self) -> Ints:
        """Nodes per region, [regions]."""
        return np.bincount(self.of_node)

    @cached_property
    def nodes(self) -> Ints:
        """Each region's nodes, [regions, largest size], with the last repeated to fill a row."""
        places = self.starts[:, None] + np.minimum(np.arange(self.sizes.max()), self.sizes[:, None] - 1)
        return np.argsort(self.of_node, kind="stable")[places]

    @cached_property
    def starts(self) -> Ints:
        """Where each region starts among the nodes sorted by region, [regions]."""
        return np.cumsum(self.sizes) - self.sizes

    @property
    def key(self) -> bytes:
        return self.of_node.tobytes()

    def __len__(self) -> int:
        return len(self.sizes)

    def total(self, per_node: Ints | Bools) -> Ints:
        """Sum [..., nodes] to [..., regions]."""
        by_region = per_node.take(np.argsort(self.of_node, kind="stable"), axis=-1)
        return np.add.reduceat(by_region, self.starts, axis=-1, dtype=np.int32)


def _divide(length: int, parts: int, embedding: Embedding) -> Ints:
    position = np.arange(length)
    if embedding == "mirrored" and 2 * parts <= length:
        return np.asarray(np.minimum(position, length - 1 - position) * parts // ((length + 1) // 2))
    return position * parts // length


def grid_cuts(length: int) -> list[int]:
    """The numbers of parts worth trying along an axis: small ones, divisors and powers of two."""
    return [parts for parts in range(1, length + 1) if parts <= 4 or length % parts == 0 or parts.bit_count() == 1]


def snake(shape: tuple[int, int], by_columns: bool = False) -> Ints:
    """The cells of a grid in an order in which each is next to the one before, [cells]."""
    cells = np.arange(shape[0] * shape[1]).reshape(shape)
    lines = cells.T.copy() if by_columns else cells
    lines[1::2] = lines[1::2, ::-1]
    return lines.ravel()
