"""The time of a decode step outside its routed experts, which is the same for every placement."""

from dataclasses import dataclass

from msgspec import Struct

from ..core.cluster import Cluster
from ..core.hardware import Hardware
from ..core.model import Model

KV_BYTES = 2


class Rest(Struct, frozen=True):
    """Modelled microseconds in one step, over all layers. The parts do not overlap."""

    attention_us: float  # The projections.
    kv_us: float  # Reading the cache, and attending to it.
    shared_experts_us: float  # With the routers.
    dense_layers_us: float
    output_us: float

    @property
    def total_us(self) -> float:
        return self.attention_us + self.kv_us + self.shared_experts_us + self.dense_layers_us + self.output_us


@dataclass(frozen=True)
class Machine:
    """How one node or GPU takes part in a step."""

    flops_per_us: float
    bytes_per_us: float
    work_share: float  # Of the step's arithmetic, and of its cache.
    weight_share: float
    exchange_us: float  # Gathering the tokens before a block whose weights are split, and scattering them after.

    @classmethod
    def accelerator(cls, hardware: Hardware, hidden: int, batch: int) -> "Machine":
        """Nodes have no room for a copy each, so weights are split over all, with a ring along each axis."""
        share = 1 / hardware.num_nodes
        sent_bytes = (1 - share) * batch * hidden * (hardware.dispatch_bytes + hardware.combine_bytes)
        hops = 2 * (sum(hardware.network.shape) - 2)
        exchange_us = sent_bytes / (hardware.link_bandwidth * 1e3) + hops * hardware.hop_latency / 1e3
        return cls(hardware.tflops * 1e6, hardware.memory_bandwidth * 1e3, share, share, exchange_us)

    @classmethod
    def gpus(cls, cluster: Cluster, num_ranks: int, batch: int) -> "Machine":
        """Attention is data-parallel: each GPU has all the weights, and whole sequences."""
        return cls(cluster.tflops * 1e6, cluster.memory_bandwidth * 1e3, -(-batch // num_ranks) / batch, 1.0, 0.0)

    def time_us(self, flops: float, own_bytes: float) -> float:
        return max(flops * self.work_share / self.flops_per_us, own_bytes / self.bytes_per_us)


def kv_bytes(model: Model, batch: int, context: int) -> int:
    """The cache of `batch` sequences of `context` tokens."""
    kinds = model.require_body().attention
    return batch * KV_BYTES * sum(kind.num_layers * kind.positions(context) * kind.cached_values for kind in kinds)


def rest_of_step(model: Model, machine: Machine, batch: int, context: int) -> Rest:
    body, weights, num_moe = model.require_body(), model.weights(), len(model.moe_layers)

    def blocks_us(num_weights: int, num_exchanges: int) -> float:
        own_bytes = num_weights * body.weight_bytes * machine.weight_share
        return machine.time_us(2 * batch * num_weights, own_bytes) + num_exchanges * machine.exchange_us

    kv_us = 0.0
    for kind in body.attention:
        positions = kind.num_layers * batch * kind.positions(context)
        own_bytes = positions * kind.cached_values * KV_BYTES * machine.work_share
        kv_us += machine.time_us(positions * kind.decode_flops, own_bytes)
    return Rest(
        attention_us=blocks_us(weights.attention, model.num_layers),
        kv_us=kv_us,
        shared_experts_us=blocks_us(weights.shared_experts + weights.routers, num_moe if body.shared_width else 0),
        dense_layers_us=blocks_us(weights.dense_layers, model.num_layers - num_moe),
        output_us=blocks_us(weights.output, 1),
    )
