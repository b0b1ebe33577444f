"""A layer's time: dispatch, compute and combine."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.arrays import Bools, Floats, Ints
from ..core.shards import Shards
from .batches import Batches
from .prices import Prices
from .simulator import simulate_us
from .traffic import estimate_us

TrafficModel = Callable[[Bools, Ints, Batches, Prices], Floats]

_CALIBRATING_TOKENS = 512


@dataclass(frozen=True)
class Timing:
    """Modelled microseconds for each batch, [batches]."""

    compute_us: Floats
    traffic_us: Floats

    @property
    def total_us(self) -> Floats:
        return self.compute_us + self.traffic_us


class Timer:
    """Times any placement of one layer on the same batches."""

    def __init__(self, batches: Batches, prices: Prices) -> None:
        self.batches, self.prices = batches, prices
        self.expert_us = prices.expert_us(batches.counts(prices.num_experts))  # [batches, experts]

    def simulate(self, shards: Shards) -> Timing:
        return self._time(shards, simulate_us)

    def estimate(self, shards: Shards) -> Timing:
        return self._time(shards, estimate_us)

    def judge_us(self, shards: Shards) -> float:
        """The mean time by which a search compares its results."""
        timing = self.simulate(shards) if self.prices.is_tiny else self.estimate(shards)
        return float(timing.total_us @ self.batches.weights)

    def calibrated_us(self, shards: Shards) -> float:
        """The same for comparing unlike placements, on which the analytic model errs differently.

        The simulator corrects it, on a few of the batches. Large ones need no correction: queues set their time.
        """
        if self.prices.is_tiny or self.batches.homes.shape[1] > _CALIBRATING_TOKENS:
            return self.judge_us(shards)
        few = self._few
        error_us = (few.simulate(shards).traffic_us - few.estimate(shards).traffic_us) @ few.batches.weights
        return self.judge_us(shards) + float(error_us)

    @cached_property
    def _few(self) -> "Timer":
        count = _CALIBRATING_TOKENS // self.batches.homes.shape[1] // max(1, self.prices.num_nodes // 128)
        return Timer(self.batches.first(max(count, 2)), self.prices)

    def floor(self) -> Timing:
        """Perfect balance and no traffic."""
        compute_us = self.expert_us.sum(axis=1) / self.prices.num_nodes
        return Timing(compute_us, np.zeros_like(compute_us))

    def _time(self, shards: Shards, traffic_us: TrafficModel) -> Timing:
        columns = shards.columns(self.prices.num_nodes)
        compute_us = (self.expert_us @ (columns / self.prices.width)).max(axis=1)
        return Timing(compute_us, traffic_us(columns > 0, shards.leaders, self.batches, self.prices))
