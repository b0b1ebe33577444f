"""An accelerator: equal nodes on a network."""

from typing import get_args

from msgspec import Struct

from .arguments import conform_fields
from .choices import Meeting, Reduction, Routing
from .errors import require_choice, require_range
from .topology import Network, build_network, parse_topology


class Hardware(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The defaults are the HDA-MoE paper's middle setting. Prefixes are decimal.

    `tflops`, `memory_bandwidth` (GB/s) and `memory_capacity` (GB for routed experts) are per node.
    `link_bandwidth` (GB/s) is per directed link and `hop_latency` is in ns. `tile` is the number of
    columns in which experts can be cut. `dispatch_bytes` and `combine_bytes` are per value sent.
    Without a `reduction`, grids reduce in the network and fat-trees do not. `routing` applies to
    grids, and `oversubscription` divides the bandwidth of a fat-tree's core links.
    """

    name: str = "custom"
    topology: str = "mesh:4x8"
    tflops: float = 5.0
    link_bandwidth: float = 50.0
    memory_bandwidth: float = 625.0
    memory_capacity: float | None = None
    hop_latency: float = 100.0
    tile: int = 64
    dispatch_bytes: float = 2.0
    combine_bytes: float = 2.0
    meeting: Meeting = "home"
    reduction: Reduction | None = None
    routing: Routing = "row-first"
    oversubscription: float = 1.0

    def __post_init__(self) -> None:
        conform_fields(self)
        parse_topology(self.topology)
        require_range("tflops", self.tflops, 1e-6, 1e6)
        require_range("link_bandwidth (GB/s)", self.link_bandwidth, 1e-6, 1e6)
        require_range("memory_bandwidth (GB/s)", self.memory_bandwidth, 1e-6, 1e7)
        if self.memory_capacity is not None:
            require_range("memory_capacity (GB)", self.memory_capacity, 1e-9, 1e6)
        require_range("hop_latency (ns)", self.hop_latency, 0, 1e7)
        require_range("tile", self.tile, 1, 1 << 20)
        require_range("dispatch_bytes", self.dispatch_bytes, 0.1, 8)
        require_range("combine_bytes", self.combine_bytes, 0.1, 8)
        require_range("oversubscription", self.oversubscription, 1, 1024)
        require_choice("meeting", self.meeting, get_args(Meeting))
        require_choice("reduction", self.reduction or "tree", get_args(Reduction))
        require_choice("routing", self.routing, get_args(Routing))

    @property
    def num_nodes(self) -> int:
        return parse_topology(self.topology).num_nodes

    @property
    def network(self) -> Network:
        return build_network(self.topology, self.routing, self.oversubscription)
