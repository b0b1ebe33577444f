"""Choosing the next point to try by expected improvement under a Gaussian process."""

from collections.abc import Mapping

import numpy as np

from ..core.arrays import Floats


class Proposer:
    """Bayesian optimisation over a finite list of points, all of which are compared at each step."""

    def __init__(self, points: Floats) -> None:
        """`points` is [points, dimensions], scaled so that a distance of 1 is far."""
        self._points = points

    def propose(self, tried: Mapping[int, float]) -> int:
        """The index of an untried point, given the positive costs of those `tried`."""
        from skopt.acquisition import gaussian_ei
        from skopt.learning import GaussianProcessRegressor
        from skopt.learning.gaussian_process.kernels import Matern

        # Good layouts differ by a few percent and bad ones by factors, which would drown them.
        costs = np.array(list(tried.values()))
        costs = np.log(costs / costs.min() - 1 + 0.03)
        costs = (costs - costs.mean()) / (costs.std() or 1)
        # A handful of points cannot fit a length scale, and trying to would take most of the time.
        process = GaussianProcessRegressor(Matern(0.3, nu=2.5), alpha=0.03, optimizer=None)
        process.fit(self._points[list(tried)], costs)
        gain = gaussian_ei(self._points, process, y_opt=costs.min())
        gain[list(tried)] = -np.inf
        return int(gain.argmax())
