"""The HDA-MoE paper's compute-balanced hybrid: EP between equal rectangles, and TP inside each."""

from functools import partial
from itertools import product

from ...cost.prices import Prices
from ..assignment import Assignment
from ..packing import pack
from ..problem import Layer
from ..regions import Regions
from .variant import Variant


def variants(prices: Prices) -> list[Variant]:
    """Every count of rectangles that is neither TP nor EP, in its two squarest shapes."""
    rows, columns = shape = prices.network.shape
    by_count: dict[int, list[tuple[int, int]]] = {}
    for cuts in product(_cuts(rows), _cuts(columns)):
        if 2 <= cuts[0] * cuts[1] <= min(prices.num_experts, prices.num_nodes) // 2:
            by_count.setdefault(cuts[0] * cuts[1], []).append(cuts)
    chosen = [
        cuts
        for shapes in by_count.values()
        for cuts in sorted(shapes, key=lambda cuts: rows / cuts[0] + columns / cuts[1])[:2]
    ]
    return [
        Variant(f"Hybrid, {cuts[0]}x{cuts[1]} regions", partial(_balanced, Regions.grid(shape, cuts)))
        for cuts in chosen or [(1, 1)]
    ]


def _cuts(length: int) -> list[int]:
    """Divisors, and halves of an odd length, which has none to offer."""
    return [parts for parts in range(1, length + 1) if length % parts == 0 or parts == 2]


def _balanced(regions: Regions, layer: Layer) -> Assignment:
    tiles = pack(layer.mean_us, regions.sizes, regions.total(layer.budget), layer.prices.num_tiles)
    return Assignment.led_in_turn(regions, tiles)
