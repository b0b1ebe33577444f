"""Random numbers for kernels, by Steele, Lea and Flood's SplitMix64. numba's own are several times slower."""

import numpy as np

from ..core.arrays import Ints
from ..core.compiled import int64, step, uint64

_GOLDEN, _MIX_1, _MIX_2 = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def new_dice(rng: np.random.Generator) -> Ints:
    """Their state, [1]."""
    return np.array([rng.integers(1 << 62)], np.uint64)


@step
def uniform(dice: Ints) -> float:
    """A number from 0 to 1."""
    dice[0] += _GOLDEN
    bits = dice[0]
    bits = (bits ^ (bits >> uint64(30))) * _MIX_1
    bits = (bits ^ (bits >> uint64(27))) * _MIX_2
    return float(int64(bits >> uint64(11))) * 2.0**-53


@step
def below(dice: Ints, limit: int) -> int:
    return int(uniform(dice) * limit)
