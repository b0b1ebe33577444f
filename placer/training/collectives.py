"""The modelled seconds of collectives, for ranks that are numbered server by server."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..core.cluster import Cluster
from .run import Run


@dataclass(frozen=True)
class Group:
    """The worst placed of an axis's groups: it spans `servers`, and has only `per_server` ranks in one of them."""

    size: int
    per_server: int
    servers: int
    cluster: Cluster

    @classmethod
    def of(cls, size: int, stride: int, run: Run) -> "Group":
        """The groups of `size` ranks that lie `stride` apart."""
        return cls(size, *_placing(size, stride, run.num_ranks, run.ranks_per_server), run.cluster)

    def ring(self, size_bytes: float, count: float) -> float:
        """`count` all-gathers that give `size_bytes` together, or reduce-scatters that take as much.

        An all-reduce is one of each. The ring leaves a server through the network cards of all its ranks there.
        """
        cluster, bandwidth = self.cluster, self.cluster.link_bandwidth
        crossings = self.servers - 1
        if crossings:
            network = cluster.network_bandwidth * self.per_server
            bandwidth = network if self.servers == self.size else min(network, bandwidth)
        latency_us = crossings * cluster.network_latency + (self.size - self.servers) * cluster.link_latency
        return size_bytes * (1 - 1 / self.size) / (bandwidth * 1e9) + count * latency_us / 1e6

    def all_to_all(self, size_bytes: float, count: float) -> float:
        """`count` exchanges in which a rank deals out `size_bytes` in all, evenly and straight to each rank."""
        if self.size == 1:
            return 0.0
        cluster, each = self.cluster, size_bytes / self.size / 1e9
        near = each * (self.per_server - 1) / cluster.link_bandwidth
        far = each * (self.size - self.per_server) / cluster.network_bandwidth
        return max(near, far) + count * (cluster.network_latency if self.servers > 1 else cluster.link_latency) / 1e6


@lru_cache(maxsize=1 << 14)
def _placing(size: int, stride: int, num_ranks: int, ranks_per_server: int) -> tuple[int, int]:
    if stride >= ranks_per_server:
        return 1, size
    # Blocks of `size * stride` ranks fall on the servers in a pattern that soon repeats.
    ranks = np.arange(min(num_ranks, int(np.lcm(size * stride, ranks_per_server))))
    servers = (ranks // ranks_per_server).reshape(-1, size, stride).transpose(0, 2, 1).reshape(-1, size)
    first_there = np.diff(servers, prepend=-1) > 0
    members = np.diff(np.flatnonzero(first_there), append=servers.size)
    return int(members.min()), int(first_there.sum(axis=1).max())
