"""What it costs to send experts' weights over the network: the alpha-beta model."""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.choices import Accounting
from ..core.hardware import Hardware
from ..core.model import Model
from ..core.topology import Network


@dataclass(frozen=True)
class Transfers:
    """Times are in microseconds."""

    network: Network
    expert_us: float  # One whole expert over one link of nominal bandwidth.
    latency_us: float  # Per hop.
    diameter: int  # The longest route, in hops.

    @classmethod
    def of(cls, model: Model, hardware: Hardware, accounting: Accounting = "physical") -> "Transfers":
        """Under `hd-moe` an expert is two matrices of one byte a weight, as it is for that accounting's work."""
        size = model.expert_bytes if accounting == "physical" else 2 * model.hidden * model.width
        network = hardware.network
        return cls(network, size / (hardware.link_bandwidth * 1e3), hardware.hop_latency / 1e3, _diameter(network))

    def broadcast_us(self, counts: Ints) -> Floats:
        """Sending `counts` whole experts to every node, in a pipeline with the best number of chunks.

        With c chunks an expert, that takes latency * (diameter + c) + count * expert_us * (1 + diameter / c).
        """
        stream_us = counts * self.expert_us * self.network.slowdown.max(initial=0)
        # The best c is the root of stream_us * diameter / latency, or else 1.
        fill_us = stream_us * self.diameter
        chunked_us = np.where(
            fill_us > self.latency_us, 2 * np.sqrt(fill_us * self.latency_us), fill_us + self.latency_us
        )
        return np.where(stream_us > 0, stream_us + self.latency_us * self.diameter + chunked_us, 0.0)

    def moves_us(self, sources: Ints, targets: Ints, shares: Floats) -> Floats:
        """Sending the first one, two... of some `shares` of experts at once. All are [moves].

        That takes as long as the busiest link does, plus the longest route's latency.
        """
        network, here = self.network, sources.copy()
        link_us = np.zeros((len(sources), network.num_links))
        hops = np.zeros(len(sources))
        while len(moving := np.flatnonzero(here != targets)):
            link = network.next_link[targets[moving], here[moving]]
            link_us[moving, link] = shares[moving] * self.expert_us * network.slowdown[link]
            here[moving] = network.head[link]
            hops[moving] += 1
        return np.asarray(link_us.cumsum(axis=0).max(axis=1) + np.maximum.accumulate(hops) * self.latency_us)


def _diameter(network: Network) -> int:
    """In every topology, node 0 is as far from the others as any node is."""
    here, hops = np.arange(network.num_nodes), 0
    while len(here := here[here != 0]):
        here, hops = network.head[network.next_link[0, here]], hops + 1
    return hops
