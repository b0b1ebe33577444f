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
from ...core.compiled import int64, kernel, uint64
from ...core.model import Model
from .dispatch import EVEN, IN_TURN, Fleet, Replicas, pick

_UNKNOWN = -2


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
        _send(fleet, replicas, _Router.of(fleet, replicas), np.ascontiguousarray(choices, np.int16), bounds, flows)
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


class _Router(NamedTuple):
    server_of: Ints  # [slots], the first rank of each replica's server
    picks: Ints  # [ranks, experts], filled in as needed; a single row if all ranks pick alike
    turns: Ints  # [experts], the replica that is next in turn
    reached: Ints  # [2, ranks], the last token sent to each rank, and to the server that starts with it

    @classmethod
    def of(cls, fleet: Fleet, replicas: Replicas) -> "_Router":
        num_experts, ranks = len(replicas.leaving), replicas.ranks
        picks = np.full((1 if fleet.rule == EVEN else fleet.num_ranks, num_experts), _UNKNOWN, np.int16)
        reached = np.full((2, fleet.num_ranks), -1, np.int64)
        return cls(ranks - ranks % fleet.ranks_per_server, picks, np.zeros(num_experts, np.int64), reached)


@kernel
def _send(fleet: Fleet, replicas: Replicas, router: _Router, choices: Ints, bounds: Ints, flows: Flows) -> None:
    """Most of the time that scoring takes is spent here, hence the unsigned indices and the lack of branches."""
    starts, turns, reached = replicas.starts, router.turns, router.reached
    for index in range(len(bounds) - 1):
        first, size = bounds[index], bounds[index + 1] - bounds[index]
        tokens, links, network = flows.tokens[index], flows.links[index], flows.network[index]
        for source in range(fleet.num_ranks):
            # A step smaller than the cluster starts on another rank each time.
            home = uint64((source + index) % fleet.num_ranks)
            lane, picks = int64(home) % fleet.ranks_per_server, router.picks[min(int64(home), len(router.picks) - 1)]
            begin, end = -(-source * size // fleet.num_ranks), -(-(source + 1) * size // fleet.num_ranks)
            crossings = sent = 0
            for token in range(first + begin, first + end):
                for choice in range(choices.shape[1]):
                    if choices[uint64(token), choice] < 0:  # Dropped by a capacity limit.
                        continue
                    expert = uint64(choices[uint64(token), choice])
                    start, turn = starts[expert], turns[expert]
                    count = starts[expert + uint64(1)] - start
                    if picks[expert] == _UNKNOWN:
                        picks[expert] = pick(fleet, replicas.slots[start : start + count], count, int64(home))
                    turns[expert] = (turn + 1) * (turn + 1 < count)
                    replica = uint64(start + picks[expert] + (turn - IN_TURN) * (picks[expert] == IN_TURN))
                    tokens[uint64(replicas.slots[replica])] += 1
                    rank, server = uint64(replicas.ranks[replica]), uint64(router.server_of[replica])
                    entry, is_new = server + uint64(lane), reached[0, rank] != token
                    crosses, forwards = (reached[1, server] != token) & (entry != home), is_new & (entry != rank)
                    reached[0, rank] = reached[1, server] = token
                    crossings += crosses
                    sent += is_new & (rank != home)
                    network[1, entry] += crosses
                    links[0, entry] += forwards
                    links[1, rank] += forwards
            network[0, home] += crossings
            flows.sent[index] += sent
