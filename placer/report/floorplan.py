"""Where nodes, switches and links are drawn. A unit is the distance between two nodes, and y points down."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.topology import Network

_RANKS_IN_A_ROW = 8
_ROWS_IN_ONE_STACK = 16
_BUS = 0.56  # From a rank's centre to the lines below and beside it.


@dataclass(frozen=True)
class Floorplan:
    """A wire is a straight line that stands for the two directions of a link."""

    noun: str  # What a node is called.
    centres: Floats  # [nodes, 2]
    side: float  # Of a node's square.
    wires: Floats  # [wires, 2 ends, 2]
    wire_links: Ints  # [wires, 2], indices into a placement's link loads
    wire_names: list[str]
    switches: Floats = field(default_factory=lambda: np.empty((0, 2)))  # [switches, 2]
    buses: Floats = field(default_factory=lambda: np.empty((0, 2, 2)))  # Like wires, but without a load of their own.
    stretch: float = 1.0  # A node's height over its width.

    @cached_property
    def bounds(self) -> Floats:
        """The lowest and the highest corner, [2, 2]."""
        half = np.array([1, self.stretch]) * self.side / 2
        corners = (self.centres - half, self.centres + half)
        points = np.concatenate(
            [*corners, self.switches - half / 2, self.wires.reshape(-1, 2), self.buses.reshape(-1, 2)]
        )
        return np.array([points.min(axis=0) - 0.15, points.max(axis=0) + 0.15])


def of_network(network: Network) -> Floorplan:
    # Both directions of a link share a wire. Routes may use only one.
    ends = np.sort(np.stack([network.tail, network.head], axis=1), axis=1)
    pairs, first = np.unique(ends, axis=0, return_index=True)
    last = len(ends) - 1 - np.unique(ends[::-1], axis=0, return_index=True)[1]
    return (_fat_tree if network.has_switches else _grid)(network, pairs, np.stack([first, last], axis=1))


def _grid(network: Network, pairs: Ints, links: Ints) -> Floorplan:
    centres, side = _in_rows(network.num_nodes, network.shape[1]), 0.56
    start, stop = centres[pairs[:, 0]], centres[pairs[:, 1]]
    along, wraps = np.sign(stop - start), np.abs(stop - start).sum(axis=1) > 1
    edge, stub = along * side / 2, along * 0.62
    # A torus's link around the back is drawn as a stub at each of its ends.
    wires = np.concatenate([
        np.stack([start + edge, stop - edge], axis=1)[~wraps],
        np.stack([start - edge, start - stub], axis=1)[wraps],
        np.stack([stop + edge, stop + stub], axis=1)[wraps],
    ])  # fmt: skip
    order = np.concatenate([np.flatnonzero(~wraps), *[np.flatnonzero(wraps)] * 2])
    return Floorplan("Node", centres, side, wires, links[order], [f"Nodes {a} and {b}" for a, b in pairs[order]])


def _fat_tree(network: Network, pairs: Ints, links: Ints) -> Floorplan:
    num_nodes, side, stretch = network.num_nodes, 0.84, max(network.num_nodes / 40, 1)
    tier = np.zeros(network.next_link.shape[1], int)
    for lower, upper in pairs:  # Vertices are numbered tier by tier, and the pairs are in order.
        tier[upper] = tier[lower] + 1
    place = np.arange(len(tier)) - np.searchsorted(tier, tier)
    x = (place + 0.5) * num_nodes / np.bincount(tier)[tier] - 0.5
    points = np.stack([x, -tier * max(1.2, num_nodes / 16)], axis=1)
    ports = points - (tier == 0)[:, None] * [0, side * stretch / 2]
    kinds = ("Node", "Leaf switch", "Aggregation switch", "Core switch")
    names = [f"{kinds[tier[a]]} {place[a]} and {kinds[tier[b]].lower()} {place[b]}" for a, b in pairs]
    return Floorplan("Node", points[:num_nodes], side, ports[pairs], links, names, points[num_nodes:], stretch=stretch)


def of_cluster(num_ranks: int, num_servers: int, linked: bool) -> Floorplan:
    """A row for each server, above its switch. GPUs of the same index share a rail of the network, to their right.

    Many servers stand in several stacks, so that the picture stays about square.
    Link loads are [2 kinds, 2 directions, ranks]: within a server and then between servers, sent and then received.
    """
    per_server, side = num_ranks // num_servers, 0.56 if linked else 0.88
    columns = per_server if num_servers > 1 else min(num_ranks, max(_RANKS_IN_A_ROW, int((2 * num_ranks) ** 0.5)))
    centres = _in_rows(num_ranks, columns)
    if num_servers > _ROWS_IN_ONE_STACK:
        num_stacks = round((num_servers / (columns + 1)) ** 0.5) or 1
        stack, centres[:, 1] = np.divmod(centres[:, 1], -(-num_servers // num_stacks))
        centres[:, 0] += stack * (columns + 1)
    kinds = [("its server", (0, 1)), ("the network", (1, 0))][: linked + (linked and num_servers > 1)]
    wires = [centres[:, None] + np.outer([side / 2, _BUS], along) for _, along in kinds]
    links = np.arange(2 * num_ranks * len(kinds)).reshape(-1, 2, num_ranks).transpose(0, 2, 1).reshape(-1, 2)
    buses = _buses(centres, columns, railed=num_servers > 1) if linked else []
    names = [f"Rank {rank} and {name}" for name, _ in kinds for rank in range(num_ranks)]
    return Floorplan(
        "Rank", centres, side, np.reshape(wires, (-1, 2, 2)), links, names, buses=np.reshape(buses, (-1, 2, 2))
    )


def _buses(centres: Floats, columns: int, railed: bool) -> list[list[tuple[float, float]]]:
    """A line below each row, and a rail beside each column. Without rails, the rows are one server's and are joined."""
    firsts, reach = centres[::columns].tolist(), 0 if railed else 0.5
    rows = [[(x - reach, y + _BUS), (x + columns - 1, y + _BUS)] for x, y in firsts]
    bottoms = dict(centres.tolist())  # By x, since a column's last rank is its lowest.
    if railed:
        return rows + [[(x + _BUS, 0), (x + _BUS, bottom)] for x, bottom in bottoms.items()]
    return [*rows, [(-reach, _BUS), (-reach, bottoms[0] + _BUS)]]


def _in_rows(count: int, columns: int) -> Floats:
    return np.stack(np.divmod(np.arange(count), columns)[::-1], axis=1).astype(float)
