"""Node memory, as a budget of tiles for each layer."""

import numpy as np

from ..core.arrays import Ints
from ..core.errors import InputError
from ..core.hardware import Hardware
from ..core.model import Model
from ..cost.prices import Prices


def node_limit_bytes(model: Model, hardware: Hardware, memory_cap: float | None, num_layers: int) -> float:
    """What a node may hold of `num_layers` layers, which get their share of its capacity. May be infinite."""
    capacity = (hardware.memory_capacity or np.inf) * 1e9 * num_layers / len(model.moe_layers)
    mean = model.expert_bytes * model.num_experts * num_layers / hardware.num_nodes
    # The margin keeps a limit that is met exactly from failing on the last bit.
    return float(min(capacity, (memory_cap or np.inf) * mean)) * (1 + 1e-12)


def layer_budgets(model: Model, hardware: Hardware, memory_cap: float | None, num_layers: int, prices: Prices) -> Ints:
    """Tiles that each layer may put on each node, [layers, nodes], so that layers can be solved apart."""
    tile_bytes = model.expert_bytes * min(prices.tile / model.width, 1)
    needed = model.num_experts * prices.num_tiles * num_layers
    per_node = int(min(node_limit_bytes(model, hardware, memory_cap, num_layers) / tile_bytes, needed))
    fewest = -(-needed // hardware.num_nodes)
    if per_node < fewest:
        if node_limit_bytes(model, hardware, None, num_layers) < fewest * tile_bytes:
            least_gb = fewest * tile_bytes * len(model.moe_layers) / num_layers / 1e9
            raise InputError(
                f"the experts of {model.name} do not fit: each of {hardware.num_nodes} nodes needs {least_gb:.4g} GB "
                f"and {hardware.name} has {hardware.memory_capacity:g} GB. Use more nodes, more memory_capacity "
                "or a smaller --weight-bytes"
            )
        least_cap = fewest * tile_bytes / node_limit_bytes(model, Hardware(topology=hardware.topology), 1, num_layers)
        raise InputError(
            f"--memory-cap {memory_cap:g} cannot be met in whole tiles of {prices.tile} columns. "
            f"Use at least {np.ceil(least_cap * 1000) / 1000:g}"
        )
    # Deal the nodes' tiles to the layers in turn, so that none is lost to rounding.
    dealt = (np.arange(hardware.num_nodes + 1) * per_node + np.arange(num_layers)[:, None]) // num_layers
    return np.diff(dealt, axis=1)


def relieve(tiles: Ints, budget: Ints) -> None:
    """Move `tiles` [experts, places] out of places over `budget` [places], to fellow holders first."""
    room = budget - tiles.sum(axis=0)
    for source in np.flatnonzero(room < 0):
        while room[source] < 0:
            held = np.flatnonzero(tiles[:, source])
            shared = (tiles[held] > 0) & (room > 0)
            row, target = np.unravel_index(np.argmax(shared * room.max() + room), shared.shape)
            count = min(-room[source], room[target], tiles[held[row], source])
            tiles[held[row], [source, target]] += (-count, count)
            room[[source, target]] += (count, -count)
