"""Migration: rebinding shards from the busiest node as load drifts.

Every few steps, a layer looks back. It makes those moves that would have paid for their transfer over the
recent steps, on the bet that a drift lasts as long again. It never sees a step before that step has run.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.shards import Shards
from ..cost.batches import Batches
from ..cost.prices import Prices
from ..cost.traffic import estimate_us
from .replay import Timed, part_of
from .shard_moves import find_moves, savings_us
from .transfers import Transfers

REVIEW_STEPS = 4
_HISTORY_STEPS = 32
_TRAFFIC_TOKENS = 1024  # Enough to see what a change of holders does to traffic.


@dataclass(frozen=True)
class Migration:
    """One layer's placements along a replay."""

    spells: list[tuple[slice, Shards]]  # The steps for which each placement stands.
    transfer_us: Floats  # [steps], spent before each
    moves: int
    moved: float  # In whole experts.
    growth: Floats  # [nodes], the most that each ever held beyond its start, in whole experts

    @classmethod
    def none(cls, shards: Shards, num_steps: int, num_nodes: int) -> "Migration":
        return cls([(slice(0, num_steps), shards)], np.zeros(num_steps), 0, 0.0, np.zeros(num_nodes))

    def at(self, timed: Timed) -> "Migration":
        """For the timed steps alone. Each bears the mean transfer time of its stretch, so none goes uncharged."""
        bounds = np.searchsorted(timed.steps, [(steps.start, steps.stop) for steps, _ in self.spells]).tolist()
        spells = [(slice(*each), shards) for each, (_, shards) in zip(bounds, self.spells, strict=True)]
        lengths = np.diff(timed.starts, append=len(self.transfer_us))
        return replace(
            self,
            spells=[(steps, shards) for steps, shards in spells if steps.start < steps.stop],
            transfer_us=np.add.reduceat(self.transfer_us, timed.starts) / lengths,
        )


@dataclass(frozen=True)
class _Proposal:
    columns: Ints  # [experts, nodes]
    leaders: Ints  # [experts]
    moves: Ints  # [moves, 4]: expert, source, target, columns
    transfer_us: float
    net_us: float  # The saving over the history, less the transfer.


def migrate(batches: Batches, shards: Shards, room: Floats, prices: Prices, transfers: Transfers) -> Migration:
    """Follow `batches` in order. A node may grow by `room` [nodes] whole experts, which may be infinite."""
    expert_us = prices.expert_us(batches.counts(prices.num_experts))
    start = columns = shards.columns(prices.num_nodes)
    limit = start.sum(axis=0) + np.floor(room * prices.width)
    transfer_us, fullest = np.zeros(len(expert_us)), start.sum(axis=0)
    firsts, placements, moves, moved = [0], [shards], 0, 0
    traffic_steps = min(-(-_TRAFFIC_TOKENS // batches.experts.shape[1]), _HISTORY_STEPS)
    for step in range(REVIEW_STEPS, len(expert_us), REVIEW_STEPS):
        history_us = expert_us[max(step - _HISTORY_STEPS, 0) : step]
        recent = part_of(batches, slice(max(step - traffic_steps, 0), step))
        review = _Review(history_us, recent, columns, placements[-1].leaders, limit, prices, transfers)
        if best := review.best():
            columns, transfer_us[step] = best.columns, best.transfer_us
            firsts.append(step)
            placements.append(Shards.from_tiles(columns, best.leaders, 1, prices.width))
            moves, moved = moves + len(best.moves), moved + int(best.moves[:, 3].sum())
            fullest = np.maximum(fullest, columns.sum(axis=0))
    spells = list(zip(map(slice, firsts, [*firsts[1:], len(expert_us)]), placements, strict=True))
    return Migration(spells, transfer_us, moves, moved / prices.width, (fullest - start.sum(axis=0)) / prices.width)


@dataclass(frozen=True)
class _Review:
    """One look back at a layer's recent steps."""

    history_us: Floats  # [steps, experts]
    recent: Batches  # The last of those steps.
    columns: Ints  # [experts, nodes]
    leaders: Ints  # [experts]
    limit: Floats  # [nodes], columns
    prices: Prices
    transfers: Transfers

    def best(self) -> _Proposal | None:
        """Moves among an expert's holders add no message, and moves to any node balance better. Both are tried."""
        proposals = [self._propose(anywhere) for anywhere in (False, True)]
        return max(filter(None, proposals), key=lambda proposal: proposal.net_us, default=None)

    def _propose(self, anywhere: bool) -> _Proposal | None:
        """As many moves as save most, if that outweighs their transfer and any traffic that they add.

        They are found on the even steps and judged on the odd ones, which tells drift from noise.
        """
        even_us, odd_us = (self.history_us[first::2] / self.prices.width for first in (0, 1))
        moves = find_moves(even_us, self.columns, self.limit, self.prices.tile, anywhere)
        if not len(moves):
            return None
        transfer_us = self.transfers.moves_us(moves[:, 1], moves[:, 2], moves[:, 3] / self.prices.width)
        net_us = savings_us(odd_us, self.columns, moves) * len(self.history_us) - transfer_us
        last = int(net_us.argmax())
        if net_us[last] <= 0:
            return None
        columns, leaders = self.columns.copy(), self.leaders.copy()
        for expert, source, target, count in moves[: last + 1].tolist():
            columns[expert, [source, target]] += (-count, count)
            if leaders[expert] == source and not columns[expert, source]:
                leaders[expert] = target
        net = net_us[last] - self._added_traffic_us(columns, leaders) * len(self.history_us)
        return _Proposal(columns, leaders, moves[: last + 1], transfer_us[last], net) if net > 0 else None

    def _added_traffic_us(self, columns: Ints, leaders: Ints) -> float:
        """For one step, by the analytic model."""
        if np.array_equal(columns > 0, self.columns > 0) and np.array_equal(leaders, self.leaders):
            return 0.0
        after_us = estimate_us(columns > 0, leaders, self.recent, self.prices)
        return float((after_us - estimate_us(self.columns > 0, self.leaders, self.recent, self.prices)).mean())
