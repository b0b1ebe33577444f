"""Tensor parallelism (TP): every expert is split over as many nodes as it has tiles for."""

import numpy as np

from ...core.arrays import Ints
from ...cost.prices import Prices
from ..assignment import Assignment
from ..problem import Layer
from ..regions import Regions
from .variant import Variant


def label(prices: Prices) -> str:
    return f"TP, degree {min(prices.num_nodes, prices.num_tiles)}"


def variants(prices: Prices) -> list[Variant]:
    forms = [_rotated] if prices.num_tiles % prices.num_nodes == 0 else [_rotated, _levelled]
    return [Variant(label(prices), form) for form in forms]


def rotated_tiles(prices: Prices) -> Ints:
    """Each expert's tiles go round the nodes from where the previous expert's ended, [experts, nodes].

    Plans store their gain over this placement, so changing it raises `cost/version.py`.
    """
    num_nodes, num_tiles = prices.num_nodes, prices.num_tiles
    place = (np.arange(num_nodes) - np.arange(prices.num_experts)[:, None] * num_tiles) % num_nodes
    return np.asarray(num_tiles // num_nodes + (place < num_tiles % num_nodes))


def _rotated(layer: Layer) -> Assignment:
    return Assignment.led_in_turn(Regions.single_nodes(layer.prices.num_nodes), rotated_tiles(layer.prices))


def _levelled(layer: Layer) -> Assignment:
    """One region, so that tiles which do not divide evenly go to the least busy nodes."""
    tiles = np.full((layer.prices.num_experts, 1), layer.prices.num_tiles)
    return Assignment.led_in_turn(Regions(np.zeros(layer.prices.num_nodes, np.int64)), tiles)
