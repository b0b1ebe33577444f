"""Choosing the next point to try by expected improvement under a Gaussian process."""

from collections.abc import Mapping
from typing import Any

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

        # Good layouts differ by a few percent and bad ones by factors, which would drown them.
        costs = np.array(list(tried.values()))
        costs = np.log(costs / costs.min() - 1 + 0.03)
        costs = (costs - costs.mean()) / (costs.std() or 1)
        process = self._fit(list(tried), costs, length_scale=0.3, noise=0.03)
        gain = gaussian_ei(self._points, process, y_opt=costs.min())
        gain[list(tried)] = -np.inf
        return int(gain.argmax())

    def propose_within(self, tried: Mapping[int, tuple[float, float]]) -> int:
        """The same under a limit, for smooth functions. Each try has a cost and an excess, which may be at most 0.

        A second process models the excess, and the improvement is weighed by the chance of keeping the limit.
        """
        from skopt.acquisition import gaussian_ei, gaussian_pi

        costs, excesses = np.array(list(tried.values())).T
        costs = (costs - costs.mean()) / (costs.std() or 1)
        middle, spread = excesses.mean(), excesses.std() or 1
        cost, excess = (
            self._fit(list(tried), values, length_scale=1.0, noise=1e-4)
            for values in (costs, (excesses - middle) / spread)
        )
        gain = gaussian_ei(self._points, cost, y_opt=costs[excesses <= 0].min(initial=costs.max()), xi=0)
        gain *= gaussian_pi(self._points, excess, y_opt=-middle / spread, xi=0)
        gain[list(tried)] = -np.inf
        return int(gain.argmax())

    def _fit(self, tried: list[int], values: Floats, length_scale: float, noise: float) -> Any:
        from skopt.learning import GaussianProcessRegressor
        from skopt.learning.gaussian_process.kernels import Matern

        # A handful of points cannot fit a length scale, and trying to would take most of the time.
        process = GaussianProcessRegressor(Matern(length_scale, nu=2.5), alpha=noise, optimizer=None)
        return process.fit(self._points[tried], values)
