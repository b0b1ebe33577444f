"""A mesh whose axes wrap around."""

import numpy as np

from ..arrays import Ints
from .mesh import SIZES as SIZES
from .mesh import Mesh


class Torus(Mesh):
    """Routes go the shorter way, and forward on a tie."""

    def step(self, here: Ints, goal: Ints, length: int) -> Ints:
        ahead = (goal - here) % length
        return np.asarray((here + np.where(2 * ahead <= length, np.sign(ahead), -1)) % length)


build = Torus
