"""The cost model's parameters. An accounting is one choice of their values."""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.choices import Accounting, Meeting, Reduction
from ..core.hardware import Hardware
from ..core.model import Model
from ..core.shards import Shards
from ..core.topology import Network


@dataclass(frozen=True)
class Prices:
    """Times are in microseconds."""

    network: Network
    num_experts: int
    width: int
    tile: int
    token_us: float  # One token through one whole expert on one node.
    read_us: float  # One node reading one whole expert's weights.
    dispatch_us: float  # One message over one link of nominal bandwidth.
    combine_us: float
    latency_us: float  # Per hop.
    meeting: Meeting
    reduction: Reduction

    @classmethod
    def of(cls, model: Model, hardware: Hardware, accounting: Accounting = "physical") -> "Prices":
        network, physical = hardware.network, accounting == "physical"
        value_us = model.hidden / (hardware.link_bandwidth * 1e3)
        reduction: Reduction = hardware.reduction or ("unicast" if network.has_switches else "tree")
        return cls(
            network=network,
            num_experts=model.num_experts,
            width=model.width,
            tile=hardware.tile if physical else 1,
            token_us=(6 if physical else 2) * model.hidden * model.width / (hardware.tflops * 1e6),
            read_us=model.expert_bytes / (hardware.memory_bandwidth * 1e3) if physical else 0.0,
            dispatch_us=value_us * (hardware.dispatch_bytes if physical else 1),
            combine_us=value_us * (hardware.combine_bytes if physical else 1),
            latency_us=hardware.hop_latency / 1e3 if physical else 0.0,
            meeting=hardware.meeting if physical else "leader",
            reduction=reduction if physical else "unicast",
        )

    @property
    def num_nodes(self) -> int:
        return self.network.num_nodes

    @property
    def num_tiles(self) -> int:
        """Tiles in one expert, counting a short last one."""
        return -(-self.width // self.tile)

    @property
    def is_tiny(self) -> bool:
        """So few tiles and nodes that single messages matter, and a search can afford to simulate them."""
        return self.num_experts * self.num_tiles <= 24 and self.num_nodes <= 9

    @property
    def round_trip_us(self) -> float:
        """What one message on the busiest link adds to a layer, out and back."""
        return self.dispatch_us + self.combine_us

    def expert_us(self, tokens: Ints) -> Floats:
        """Time for a whole expert on one node, for token counts of any shape."""
        return np.where(tokens > 0, np.maximum(tokens * self.token_us, self.read_us), 0.0)

    def cut(self, tiles: Ints, leaders: Ints) -> Shards:
        """The shards for `tiles` [experts, nodes] and `leaders` [experts]."""
        return Shards.from_tiles(tiles, leaders, self.tile, self.width)
