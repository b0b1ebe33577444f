"""Expert parallelism (EP): whole experts on nodes, or with more nodes than experts, nodes of one expert."""

from functools import partial

import numpy as np

from ...core.arrays import Ints
from ...cost.prices import Prices
from ..assignment import Assignment
from ..packing import deal_out, pack
from ..problem import Layer
from ..regions import Regions, snake
from .variant import Variant


def contiguous_variants(prices: Prices) -> list[Variant]:
    return [Variant("EP, contiguous", _contiguous)]


def balanced_variants(prices: Prices) -> list[Variant]:
    paths = [snake(prices.network.shape, by_columns) for by_columns in (False, True)]
    return [Variant("EP, load-balanced", partial(_balanced, path)) for path in paths]


def _contiguous(layer: Layer) -> Assignment:
    num_experts, num_nodes, num_tiles = (
        layer.prices.num_experts,
        layer.prices.num_nodes,
        layer.prices.num_tiles,
    )
    experts, nodes = np.arange(num_experts), np.arange(num_nodes)
    if num_experts < num_nodes:
        tiles = deal_out(np.bincount(nodes * num_experts // num_nodes), num_tiles)
    else:
        tiles = (experts[:, None] * num_nodes // num_experts == nodes) * num_tiles
    return Assignment.led_in_turn(Regions.single_nodes(num_nodes), tiles)


def _balanced(path: Ints, layer: Layer) -> Assignment:
    """Balanced on mean loads, with the nodes of one expert next to each other along `path`."""
    tiles = pack(layer.mean_us, np.ones_like(path), layer.budget[path], layer.prices.num_tiles)
    return Assignment.led_in_turn(Regions.single_nodes(len(path)), tiles[:, np.argsort(path)])
