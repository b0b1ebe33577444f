"""Topologies, written as `mesh:4x8` or `fat-tree:4`. Each module here is one kind, and fits `TopologyKind`."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Protocol

from ..choices import Routing
from ..errors import InputError, require_range
from ..limits import MAX_NODES
from ..members import import_members
from ..network import Network

__all__ = ["Network", "Topology", "build_network", "parse_topology"]


class Topology(Protocol):
    @property
    def num_nodes(self) -> int: ...

    def network(self, routing: Routing, oversubscription: float) -> Network: ...


class TopologyKind(Protocol):
    SIZES: Mapping[int, str]  # What may follow the colon, by the number of sizes in it.

    def build(self, *sizes: int) -> Topology: ...


_KINDS: Mapping[str, TopologyKind] = import_members(__name__)


def parse_topology(text: str) -> Topology:
    name, _, rest = text.lower().replace(" ", "").partition(":")
    kind, sizes = _KINDS.get(name), rest.split("x")
    if kind is None or len(sizes) not in kind.SIZES or not all(re.fullmatch("[0-9]{1,9}", size) for size in sizes):
        *forms, last = (f"{name}:{form}" for name, kind in _KINDS.items() for form in kind.SIZES.values())
        raise InputError(f"unknown topology {text!r}. Write {', '.join(forms)} or {last}")
    topology = kind.build(*map(int, sizes))
    require_range(f"the number of nodes in {text}", topology.num_nodes, 1, MAX_NODES)
    return topology


@lru_cache(maxsize=8)
def build_network(text: str, routing: Routing = "row-first", oversubscription: float = 1.0) -> Network:
    return parse_topology(text).network(routing, oversubscription)
