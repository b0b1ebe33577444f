"""Tensor parallelism (TP): every expert is split over as many nodes as it has tiles for."""

import numpy as np

from ...cost.prices import Prices
from ..assignment import Assignment
from ..problem import Layer
from ..regions import Regions
from .variant import Variant


def variants(prices: Prices) -> list[Variant]:
    label = f"TP, degree {min(prices.num_nodes, prices.num_tiles)}"
    if prices.num_tiles % prices.num_nodes == 0:
        return [Variant(label, _rotated)]
    return [Variant(label, _rotated), Variant(label, _levelled)]


def _rotated(layer: Layer) -> Assignment:
    """Each expert's tiles go round the nodes from where the previous expert's ended."""
    num_experts, num_nodes, num_tiles = (
        layer.prices.num_experts,
        layer.prices.num_nodes,
        layer.prices.num_tiles,
    )
    place = (np.arange(num_nodes) - np.arange(num_experts)[:, None] * num_tiles) % num_nodes
    tiles = num_tiles // num_nodes + (place < num_tiles % num_nodes)
    return Assignment.led_in_turn(Regions.single_nodes(num_nodes), tiles)


def _levelled(layer: Layer) -> Assignment:
    """One region, so that tiles which do not divide evenly go to the least busy nodes."""
    tiles = np.full((layer.prices.num_experts, 1), layer.prices.num_tiles)
    return Assignment.led_in_turn(Regions(np.zeros(layer.prices.num_nodes, np.int64)), tiles)
