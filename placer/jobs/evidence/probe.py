"""Timing a plan and a rival on the same batches of one workload, and how noisy their ratio is.

Arrays of [layers + 1] end with the figure for all layers together. Variances are of the logarithm of the ratio.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.choices import Basis
from ...core.evidence import Unit
from .pools import PIECES, Pool, variance_of_mean

# Totals do not show how alike a sequence's tokens are. In the real traces of docs/check-method.md, shares vary as if
# every 1 to 12 tokens chose as one.
_ALIKE_TOKENS = 4
_TINY = 1e-12


@dataclass(frozen=True)
class Reading:
    """Mean objectives on batches from one pool."""

    plan: Floats  # [layers + 1]
    rival: Floats  # [layers + 1]
    batch_variance: Floats  # [layers + 1], in a single batch
    variance: Floats  # [layers + 1], of the mean, from drawing only so many batches

    @classmethod
    def of(cls, times: Floats) -> "Reading":
        """`times` is [plan and rival, layers, batches]. A layer without tokens has a ratio of 1."""
        times = np.concatenate([times, times.sum(axis=1, keepdims=True)], axis=1) + _TINY
        means, count = times.mean(axis=2), times.shape[2]
        relative = times / means[..., None]
        variance = ((relative[0] - relative[1]) ** 2).sum(axis=1) / max(count - 1, 1)
        return cls(means[0], means[1], variance, variance / count)

    @property
    def gain(self) -> Floats:
        return self.rival / self.plan


@dataclass(frozen=True)
class Survey:
    """How much another sample of the same size and traffic would differ from this one."""

    whole: Pool
    pieces: Sequence[Pool]
    readings: Sequence[Reading]  # Of each piece.
    variance: Floats  # [layers + 1], however many batches are drawn
    degrees: int  # Of freedom. With none, the variance is unknown.
    share_noise: Floats  # [layers], the variance of the shares, summed over experts


@dataclass(frozen=True, kw_only=True)
class Probe(ABC):
    """One workload. `fitted` are the tokens or steps that shaped a plan, and `scored` those that may judge it."""

    # Whether few tokens make batches less even, by being drawn again and again.
    redraws: ClassVar[bool] = True
    name: str
    weight: float
    unit: Unit
    basis: Basis
    fitted: Ints
    scored: Ints
    seed: int
    batch_choices: int  # Choices of an expert in one batch.
    counted_choices: Floats | None = None  # [layers], in all, for totals

    @abstractmethod
    def batches(self, num_workloads: int) -> int:
        """How many batches one reading gets."""

    @abstractmethod
    def pool(self, members: Ints) -> Pool: ...

    @abstractmethod
    def cut(self, members: Ints) -> tuple[list[Ints], float]:
        """The pieces, and how many of them it takes to make an independent one."""

    @abstractmethod
    def times(self, pools: Sequence[Ints], counts: Sequence[int], rng: np.random.Generator) -> list[Floats]:
        """[plan and rival, layers, batches] for each pool, on about as many batches as `counts` says."""

    def rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, 5, purpose])

    def read(self, batches: int) -> Reading:
        """On the scored part. The same workload, seed and count give the same batches."""
        return Reading.of(self.times([self.scored], [2 * batches], self.rng(0))[0])

    def survey(self, members: Ints, reading: Reading, batches: int) -> Survey:
        cuts, alike = self.cut(members)
        pieces = [self.pool(each) for each in cuts]
        variance, share_noise = np.zeros_like(reading.plan), np.zeros_like(reading.plan[:-1])
        readings, degrees = [], len(pieces) - 1
        if degrees:
            sizes = np.array([len(each) for each in cuts])
            times = self.times(cuts, [-(-batches // len(cuts))] * len(cuts), self.rng(1))
            readings = [Reading.of(each) for each in times]
            seen = variance_of_mean(np.log([each.gain for each in readings]), sizes)
            drawing = reading.batch_variance * ((sizes / sizes.sum()) ** 2 / [each.shape[2] for each in times]).sum()
            variance = alike * np.maximum(seen - drawing, 0)
            share_noise = variance_of_mean(np.array([each.shares for each in pieces]), sizes).sum(axis=1) * alike
        if self.counted_choices is not None:
            noise = _ALIKE_TOKENS * (self.counted_choices > 0) / np.maximum(self.counted_choices, 1)
            variance += reading.batch_variance * self.batch_choices * np.append(noise, noise.max())
            share_noise += noise
            degrees = degrees or PIECES - 1
        return Survey(Pool.joined(pieces), pieces, readings, variance, degrees, share_noise)

    def blur(self, shares: Floats, noise: Floats, batches: int) -> Floats:
        """The factor [layers] by which `noise` [layers] in `shares` [layers, experts] lowers the gain, for totals."""
        return np.ones_like(noise)
