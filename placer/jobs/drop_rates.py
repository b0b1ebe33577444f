"""Drop rate against capacity factor, and the smallest factor that meets a rate."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from msgspec import Struct

from ..core.arguments import conform_fields
from ..core.choices import Overflow
from ..core.errors import InputError, require_range
from ..core.options import check_capacity
from ..core.trace import Trace
from ..cost.capacity import DEFAULT_GROUP, DROPPED, Capacity
from ..cost.capacity_report import Losses

_MOST_CHOICES = 1 << 23  # Over all layers. A longer trace is thinned to evenly spaced groups.
_FEWEST_GROUPS = 16
_STEPS = 100  # Factors are searched in hundredths.


class DropOptions(Struct, frozen=True, kw_only=True):
    """Each field is the `placer inspect` option of the same name. `drop_rate` is a share of all choices."""

    capacity_factors: tuple[float, ...] = (1.0, 1.25, 1.5, 2.0, 3.0, 4.0)
    drop_rate: float = 0.01
    group_size: int | None = None
    overflow: Overflow = "drop"

    def __post_init__(self) -> None:
        conform_fields(self)
        require_range("--drop-rate (a share, such as 0.01 or 1%)", self.drop_rate, 0, 0.99)
        for factor in (None, *self.capacity_factors):
            check_capacity(factor, self.group_size, self.overflow)


class Point(Struct, frozen=True):
    """An expert has `places` for each group. `losses` are means over layers, and `worst_dropped` is one layer's."""

    factor: float
    places: int
    losses: Losses
    worst_dropped: float


class DropRates(Struct, frozen=True):
    """From `num_groups` runs of tokens. `smallest` drops at most `drop_rate` of the choices of all layers together."""

    overflow: Overflow
    group_size: int
    num_groups: int
    drop_rate: float
    curve: list[Point]
    smallest: Point
    smallest_for_every_layer: Point


def drop_rates(trace: Trace, layers: Sequence[int], num_experts: int, options: DropOptions) -> DropRates:
    size = options.group_size or min(DEFAULT_GROUP, trace.num_tokens)
    unit = Capacity(1.0, size, num_experts, trace.top_k, options.overflow)
    unit.require_routable(trace)
    if not (available := trace.num_tokens // size):
        raise InputError(f"{trace.name}: its {trace.num_tokens:,} tokens do not fill a group. Lower --group-size")
    count = min(available, max(_MOST_CHOICES // (size * len(layers) * trace.top_k), _FEWEST_GROUPS))
    tokens = ((np.arange(count) * available // count)[:, None] * size + np.arange(size)).reshape(1, -1)
    queues = [unit.queue(trace, layer, tokens) for layer in layers]

    def point(factor: float) -> Point:
        capacity = replace(unit, factor=factor)
        losses = [Losses.of(each.chosen, each.route(capacity), capacity) for each in queues]
        return Point(factor, capacity.places, Losses.mean(losses), max(each.dropped for each in losses))

    @cache
    def dropped(places: int) -> list[int]:
        capacity = replace(unit, factor=places / unit.even_share)
        return [int(np.count_nonzero(each.route(capacity) == DROPPED)) for each in queues]

    def smallest(over_layers: Callable[[list[int]], float]) -> Point:
        def meets(steps: int) -> bool:
            lost = over_layers(dropped(replace(unit, factor=steps / _STEPS).places))
            return lost / (tokens.size * trace.top_k) <= options.drop_rate

        return point(bisect_left(range(int(_STEPS * size / unit.even_share) + 1), True, 1, key=meets) / _STEPS)

    curve = [point(factor) for factor in sorted(set(options.capacity_factors))]
    overall = smallest(lambda counts: sum(counts) / len(counts))
    return DropRates(options.overflow, size, count, options.drop_rate, curve, overall, smallest(max))
