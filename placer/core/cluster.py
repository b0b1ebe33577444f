"""A GPU cluster: servers of equal GPUs, with fast links within a server and a slower network between."""

from msgspec import Struct

from .arguments import conform_fields
from .errors import require_range
from .limits import MAX_NODES


class Cluster(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """All figures are per GPU, and prefixes are decimal.

    Bandwidths are GB/s in each direction: `link_bandwidth` to the GPUs of the same server, and
    `network_bandwidth` to other servers. `dispatch_bytes` and `combine_bytes` are per value sent.
    Only training meshes use `gpu_memory` (GB) and the latencies (microseconds for one hop of a collective).
    """

    name: str = "custom"
    gpus_per_server: int
    tflops: float
    memory_bandwidth: float
    link_bandwidth: float
    network_bandwidth: float
    dispatch_bytes: float = 2.0
    combine_bytes: float = 2.0
    gpu_memory: float | None = None
    link_latency: float = 1.9
    network_latency: float = 4.0

    def __post_init__(self) -> None:
        conform_fields(self)
        require_range("gpus_per_server", self.gpus_per_server, 1, MAX_NODES)
        require_range("tflops", self.tflops, 1e-6, 1e6)
        require_range("memory_bandwidth (GB/s)", self.memory_bandwidth, 1e-6, 1e7)
        require_range("link_bandwidth (GB/s)", self.link_bandwidth, 1e-6, 1e6)
        require_range("network_bandwidth (GB/s)", self.network_bandwidth, 1e-6, 1e6)
        require_range("dispatch_bytes", self.dispatch_bytes, 0.1, 8)
        require_range("combine_bytes", self.combine_bytes, 0.1, 8)
        if self.gpu_memory is not None:
            require_range("gpu_memory (GB)", self.gpu_memory, 1e-6, 1e5)
        require_range("link_latency (microseconds)", self.link_latency, 0, 1e6)
        require_range("network_latency (microseconds)", self.network_latency, 0, 1e6)
