"""The modelled time of an MoE layer on a GPU cluster.

A token crosses the network once for each other server that it needs, to the GPU with its home's index there,
and goes on over that server's links, once for each GPU. The two stages overlap, so the busier one sets the
time. Combine retraces dispatch.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.cluster import Cluster
from ...core.compiled import kernel
from ...core.model import Model
from .dispatch import Fleet, Replicas, route


@dataclass(frozen=True)
class ClusterPrices:
    """Times are in microseconds, and those of messages are for dispatch and combine together."""

    token_us: float  # One token through one expert.
    read_us: float  # Reading one expert's weights.
    link_us: float  # One message within a server.
    network_us: float  # One message between servers.

    @classmethod
    def of(cls, model: Model, cluster: Cluster) -> "ClusterPrices":
        message_bytes = model.hidden * (cluster.dispatch_bytes + cluster.combine_bytes)
        return cls(
            token_us=6 * model.hidden * model.width / (cluster.tflops * 1e6),
            read_us=model.expert_bytes / (cluster.memory_bandwidth * 1e3),
            link_us=message_bytes / (cluster.link_bandwidth * 1e3),
            network_us=message_bytes / (cluster.network_bandwidth * 1e3),
        )


class Flows(NamedTuple):
    """Where the tokens of some steps go."""

    tokens: Ints  # [steps, slots]
    links: Ints  # [steps, 2, ranks], messages that each GPU sends and receives within its server
    network: Ints  # [steps, 2, ranks], the same between servers
    sent: Ints  # [steps], GPUs other than its home that a token is sent to, summed over tokens

    @classmethod
    def of(cls, fleet: Fleet, replicas: Replicas, choices: Ints, bounds: Ints) -> "Flows":
        """Route `choices` [tokens, top_k], where step i has the tokens from `bounds[i]` to `bounds[i + 1]`."""
        num_steps = len(bounds) - 1
        messages = np.zeros((2, num_steps, 2, fleet.num_ranks), np.int32)
        tokens = np.zeros((num_steps, fleet.num_slots), np.int32)
        flows = cls(tokens, messages[0], messages[1], np.zeros(num_steps, np.int64))
        rank_of = np.arange(fleet.num_slots) // fleet.slots_per_rank
        places = np.stack([rank_of, rank_of - rank_of % fleet.ranks_per_server], axis=1)
        reached, turns = np.full((2, fleet.num_ranks), -1, np.int64), np.zeros(len(replicas.leaving), np.int64)
        choices = np.ascontiguousarray(choices, np.int16)
        _send(fleet, replicas.slots, replicas.starts, places, choices, bounds, reached, turns, flows)
        return flows

    def compute_us(self, prices: ClusterPrices, scale: Floats) -> Floats:
        """The slowest rank's time, [steps]."""
        return np.asarray(self.rank_us(prices, scale).max(axis=1))

    def rank_us(self, prices: ClusterPrices, scale: Floats) -> Floats:
        """Each rank's time, [steps, ranks], where a token stands for `scale` [steps]. An idle replica is not read."""
        tokens_us = self.tokens * (scale[:, None] * prices.token_us)
        slot_us = np.where(self.tokens > 0, np.maximum(tokens_us, prices.read_us), 0.0)
        return np.asarray(slot_us.reshape(len(slot_us), self.links.shape[2], -1).sum(axis=2))

    def traffic_us(self, prices: ClusterPrices, scale: Floats) -> Floats:
        """Dispatch and combine on the busiest link, [steps]."""
        link_us, network_us = self.links.max((1, 2)) * prices.link_us, self.network.max((1, 2)) * prices.network_us
        return np.asarray(np.maximum(link_us, network_us) * scale)


@kernel
def _send(
    fleet: Fleet, slots: Ints, starts: Ints, places: Ints, choices: Ints, bounds: Ints,
    reached: Ints, turns: Ints, flows: Flows,
) -> None:  # fmt: skip
    """`places` [slots, 2] has each slot's rank and its server's first. `reached` has the last token sent to each."""
    for index in range(len(bounds) - 1):
        first, size = bounds[index], bounds[index + 1] - bounds[index]
        for token in range(first, first + size):
            # A step smaller than the cluster starts on another rank each time.
            home = ((token - first) * fleet.num_ranks // size + index) % fleet.num_ranks
            lane = home % fleet.ranks_per_server
            for expert in choices[token]:
                if expert < 0:  # Dropped by a capacity limit.
                    continue
                start, stop = starts[expert], starts[expert + 1]
                slot = route(fleet, slots[start:stop], stop - start, home, turns[expert])
                turns[expert] += 1
                flows.tokens[index, slot] += 1
                rank, server = places[slot, 0], places[slot, 1]
                entry = server + lane
                crosses = (reached[1, server] != token) & (entry != home)
                forwards = (reached[0, rank] != token) & (entry != rank)
                flows.sent[index] += (reached[0, rank] != token) & (rank != home)
                reached[0, rank] = reached[1, server] = token
                flows.network[index, 0, home] += crosses
                flows.network[index, 1, entry] += crosses
                flows.links[index, 0, entry] += forwards
                flows.links[index, 1, rank] += forwards
