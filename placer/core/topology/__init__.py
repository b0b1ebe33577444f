"""Topologies, written as `mesh:4x8`, `torus:4x8`, `fat-tree:4` or `fat-tree:4x4x2`."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Protocol

from ..choices import Routing
from ..errors import InputError, require_range
from ..limits import MAX_NODES
from .fat_tree import FatTree
from .grid import Mesh, Torus
from .network import Network

__all__ = ["Network", "Topology", "build_network", "parse_topology"]


class Topology(Protocol):
    @property
    def num_nodes(self) -> int: ...

    def network(self, routing: Routing, oversubscription: float) -> Network: ...


# By name and number of sizes.
_KINDS: dict[tuple[str, int], Callable[..., Topology]] = {
    ("mesh", 2): Mesh,
    ("torus", 2): Torus,
    ("fat-tree", 1): FatTree,
    ("fat-tree", 3): FatTree,
}


def parse_topology(text: str) -> Topology:
    name, _, rest = text.lower().replace(" ", "").partition(":")
    sizes = rest.split("x")
    kind = _KINDS.get((name, len(sizes)))
    if kind is None or not all(re.fullmatch("[0-9]{1,9}", size) for size in sizes):
        raise InputError(
            f"unknown topology {text!r}. Write mesh:ROWSxCOLUMNS, torus:ROWSxCOLUMNS, "
            "fat-tree:PODS (of 8 nodes) or fat-tree:PODSxLEAVESxNODES"
        )
    topology = kind(*map(int, sizes))
    require_range(f"the number of nodes in {text}", topology.num_nodes, 1, MAX_NODES)
    return topology


@lru_cache(maxsize=8)
def build_network(text: str, routing: Routing = "row-first", oversubscription: float = 1.0) -> Network:
    return parse_topology(text).network(routing, oversubscription)
