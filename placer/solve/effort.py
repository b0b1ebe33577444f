"""How much searching each effort buys. It is counted in moves, so that results repeat."""

import time
from dataclasses import dataclass

from ..core.choices import Effort
from ..cost.prices import Prices


@dataclass(frozen=True)
class Allowance:
    moves_per_expert: int
    layouts_tried: int  # By Link Balance, once for the model.
    layouts_raced: int  # On each layer.
    representatives: int

    def moves(self, prices: Prices) -> int:
        """Moves for one layer. On large networks, where each is dearer, there are fewer."""
        experts = min(max(prices.num_experts, 8), 64 + prices.num_experts // 4)
        return int(self.moves_per_expert * experts / max(1, prices.num_nodes / 64) ** 0.75)


ALLOWANCES: dict[Effort, Allowance] = {
    "quick": Allowance(moves_per_expert=1_000, layouts_tried=8, layouts_raced=1, representatives=2),
    "normal": Allowance(moves_per_expert=7_000, layouts_tried=18, layouts_raced=3, representatives=2),
    "best": Allowance(moves_per_expert=50_000, layouts_tried=36, layouts_raced=5, representatives=4),
}


class Deadline:
    """The clock, which is read only under an explicit time limit."""

    def __init__(self, seconds: float | None) -> None:
        self._end = None if seconds is None else time.monotonic() + seconds

    @property
    def seconds_left(self) -> float | None:
        return None if self._end is None else max(self._end - time.monotonic(), 0.0)

    @property
    def passed(self) -> bool:
        return self.seconds_left == 0

    def share(self, fraction: float) -> "Deadline":
        """A deadline after this fraction of the time that is left."""
        left = self.seconds_left
        return Deadline(None if left is None else left * min(fraction, 1))
