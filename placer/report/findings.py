"""What the pictures show, in one form for both kinds of placement."""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Floats


@dataclass(frozen=True)
class Contender:
    """The plan, a baseline or the floor. Values are the objective's: modelled microseconds per layer, or balance."""

    label: str
    value: float
    error: float | None  # Two standard errors.
    compute_us: float | None
    by_layer: dict[int, float]
    by_workload: list[float]
    by_batch: Floats  # [batches], averaged over layers


@dataclass(frozen=True)
class Contest:
    """Placements scored on the same batches. `basis` tells in a few words which, and under what accounting."""

    plan: Contender
    baselines: list[Contender]
    floor: Contender | None
    timed: bool
    workloads: list[str]
    basis: str

    @property
    def placements(self) -> list[Contender]:
        return [self.plan, *self.baselines]


@dataclass(frozen=True)
class Usage:
    """How one placement of one layer uses the hardware."""

    label: str
    weights: Floats  # [batches], summing to 1
    nodes: Floats  # [batches, nodes], microseconds, or tokens over the mean node's
    links: Floats | None  # [batches, links], microseconds of dispatch and combine
    busiest_node: float  # The mean over batches, as the cost model has it.

    def in_order(self, loads: Floats) -> Floats:
        """The mean load of a batch's busiest node or link, its second busiest, and so on."""
        return np.asarray(self.weights @ -np.sort(-loads, axis=1))
