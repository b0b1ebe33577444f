"""What it costs to send experts' weights over the network: the alpha-beta model."""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.choices import Accounting
from ..core.compiled import kernel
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
        network, times_us = self.network, np.empty(len(sources))
        _time_moves(
            np.ascontiguousarray(sources), np.ascontiguousarray(targets), shares * self.expert_us, network.next_link,
            network.head, network.slowdown, self.latency_us, np.zeros(network.num_links), times_us,
        )  # fmt: skip
        return times_us


@kernel
def _time_moves(
    sources: Ints, targets: Ints, nominal_us: Floats, next_link: Ints, head: Ints, slowdown: Floats, latency_us: float,
    link_us: Floats, times_us: Floats,
) -> None:  # fmt: skip
    busiest_us, most_hops = 0.0, 0
    for move in range(len(sources)):
        here, hops = sources[move], 0
        while here != targets[move]:
            link = next_link[targets[move], here]
            link_us[link] += nominal_us[move] * slowdown[link]
            here, hops, busiest_us = head[link], hops + 1, max(busiest_us, link_us[link])
        most_hops = max(most_hops, hops)
        times_us[move] = busiest_us + most_hops * latency_us


def _diameter(network: Network) -> int:
    """In every topology, node 0 is as far from the others as any node is."""
    here, hops = np.arange(network.num_nodes), 0
    while len(here := here[here != 0]):
        here, hops = network.head[network.next_link[0, here]], hops + 1
    return hops
