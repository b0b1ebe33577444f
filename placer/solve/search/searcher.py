"""Running the compiled search on one layer."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from threading import Lock

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.choices import Meeting, Reduction
from ...core.compiled import kernel
from ...core.topology import Network
from ...cost.batches import Batches
from ...cost.prices import Prices
from ..assignment import Assignment
from ..dice import new_dice
from ..effort import Deadline
from ..regions import Regions
from .anneal import Sample, anneal
from .bit_counts import BATCHES
from .links import empty_links
from .moves import MOVE_LEADER, Board, empty_move
from .peak import empty_peak
from .terms import Terms, build_terms
from .token_sets import empty_token_sets

# Larger batches are thinned for traffic, whose loads are then scaled back up.
_MOST_TRAFFIC_TOKENS = 256
# Traffic counts for more than the busiest link shows, since routes take time too, and drifted batches overstate what
# splitting saves. Held-out times are flat from 1.2 to 1.6, and about 1 % worse at 1.
TRAFFIC_WEIGHT = 1.3
_MOVES_PER_ROUND, _MOST_ROUNDS = 4000, 16
_NO_DEADLINE = Deadline(None)
# Threads want the same terms at the same time, and on a large network building them takes much memory.
_BUILDING_TERMS = Lock()

# How often each kind of move is tried, in the order of `moves`.
ANY_MOVE = (2, 6, 1, 0.3, 0.3, 0.5, 1.5, 0.5)
# These keep nodes with the same mix of experts alike, which moves of single shards would not.
BORDER_MOVES = (0, 0, 1, 2, 5, 0, 2, 0.3)
LEADER_MOVES = (0, 0, 0, 0, 0, 0, 3, 1)


@dataclass(frozen=True)
class Schedule:
    """One annealing run. Heats are temperatures relative to the starting time."""

    num_moves: int
    first_heat: float = 1e-3
    last_heat: float = 1e-5
    odds: tuple[float, ...] = ANY_MOVE
    compute_sharpness: float = 90  # As in `Peak`.
    traffic_sharpness: float = 48
    scenarios: int = 256  # Batches that price compute.
    pages: int = 1  # Of `BATCHES` batches, that price traffic.


class Searcher:
    """Anneals assignments of one layer, on a multiple of `BATCHES` batches."""

    def __init__(
        self,
        batches: Batches,
        expert_us: Floats,
        mean_us: Floats,
        prices: Prices,
        budget: Ints,
        rng: np.random.Generator,
    ) -> None:
        """`expert_us` is [batches, experts], `mean_us` [experts], and `budget` [nodes] is in tiles."""
        self.prices, self.budget, self.rng = prices, budget, rng
        self._mean_us = mean_us
        self._tile_us = (expert_us.T / prices.num_tiles).astype(np.float32)
        batch = batches.experts.shape[1]
        stride = -(-batch // _MOST_TRAFFIC_TOKENS)
        picked = batches.picked[:, ::stride, None]
        self._chose = _token_sets(batches.experts[:, ::stride], prices.num_experts)
        self._meets = _token_sets(picked, prices.num_experts) if prices.meeting == "leader" else self._chose[:, :0]
        self._message_us = TRAFFIC_WEIGHT * prices.round_trip_us * batch / picked.shape[1]
        self._page, self._moves_per_second = 0, 1e5

    def improve(self, start: Assignment, schedule: Schedule, deadline: Deadline = _NO_DEADLINE) -> Assignment:
        """Anneal in rounds, each on other batches, so that the search cannot fit their noise."""
        if not self._odds(start, schedule).any():
            return start
        rounds = min(max(schedule.num_moves // _MOVES_PER_ROUND, 2), _MOST_ROUNDS)
        heats = np.geomspace(schedule.first_heat, schedule.last_heat, rounds + 1)
        for done, (first_heat, last_heat) in enumerate(pairwise(heats)):
            seconds, moves = deadline.seconds_left, schedule.num_moves // rounds
            if seconds is not None:
                # Shorten every round, since dropping the last ones would leave the search hot.
                moves = min(moves, int(self._moves_per_second * seconds / (rounds - done)))
            if moves:
                start, _ = self.run(
                    start, replace(schedule, num_moves=moves, first_heat=first_heat, last_heat=last_heat)
                )
            if seconds and moves:
                self._moves_per_second = moves / max(seconds - (deadline.seconds_left or 0), 1e-6)
        return start

    def run(self, start: Assignment, schedule: Schedule) -> tuple[Assignment, float]:
        """Anneal on the next batches. Also returns the smoothed time on those, in microseconds."""
        prices, regions, board = self.prices, start.regions, self._board(start, self._odds(start, schedule))
        with _BUILDING_TERMS:
            terms = _terms(prices.network, prices.meeting, prices.reduction, regions.key)
        page = self._page = (self._page + schedule.pages) % len(self._chose)
        pages = (page + np.arange(schedule.pages)) % len(self._chose)
        traffic_batches = schedule.pages * BATCHES
        window = np.arange(schedule.scenarios) + page * schedule.scenarios
        sample = Sample(
            self._tile_us.take(window, axis=1, mode="wrap"), np.hstack(list(self._chose[pages])),
            np.hstack(list(self._meets[pages])), self._message_us,
        )  # fmt: skip
        time_us = anneal(
            board, empty_move(*board.tiles.shape), sample,
            empty_token_sets(terms, prices.num_experts, sample.chose.shape[1]), terms,
            empty_peak(len(regions), schedule.scenarios, schedule.compute_sharpness),
            empty_links(terms, traffic_batches, schedule.traffic_sharpness),
            np.empty(max(schedule.scenarios, traffic_batches), np.float32), schedule.num_moves,
            schedule.first_heat, schedule.last_heat,
        )  # fmt: skip
        return Assignment(regions, board.tiles, board.leaders), time_us

    def _odds(self, start: Assignment, schedule: Schedule) -> Floats:
        """The schedule's odds without the kinds of move that could change nothing."""
        odds = np.array(schedule.odds, float)
        odds[MOVE_LEADER:] *= self.prices.meeting == "leader"
        odds[:MOVE_LEADER] *= len(start.regions) > 1
        return odds

    def _board(self, start: Assignment, odds: Floats) -> Board:
        regions = start.regions
        return Board(
            tiles=np.array(start.tiles, np.int64, order="C"),
            leaders=start.leaders.astype(np.int64),
            room=regions.total(self.budget) - start.tiles.sum(axis=0, dtype=np.int64),
            sizes=regions.sizes,
            nodes=regions.nodes,
            region_of=regions.of_node,
            num_columns=self.prices.network.shape[1],
            mean_us=self._mean_us,
            odds=np.cumsum(odds) / np.cumsum(odds)[-1] if odds.any() else np.ones_like(odds),
            dice=new_dice(self.rng),
        )


@lru_cache(maxsize=32)
def _terms(network: Network, meeting: Meeting, reduction: Reduction, regions_key: bytes) -> Terms:
    return build_terms(network, meeting, reduction, Regions(np.frombuffer(regions_key, np.int64)))


def _token_sets(owners: Ints, num_owners: int) -> Ints:
    """From `owners` [batches, batch, any], each owner's tokens in pages of batches: [pages, owners, words]."""
    num_batches, batch, _ = owners.shape
    bits = np.zeros((num_batches // BATCHES, num_owners, -(-batch // 8) * BATCHES), np.uint8)
    _set_bits(np.ascontiguousarray(owners, np.int16), bits)
    return bits


@kernel
def _set_bits(owners: Ints, bits: Ints) -> None:
    for batch in range(owners.shape[0]):
        for token in range(owners.shape[1]):
            word = token // 8 * BATCHES + batch % BATCHES
            for rank in range(owners.shape[2]):
                owner = owners[batch, token, rank]
                if owner >= 0:  # Not a dropped choice.
                    bits[batch // BATCHES, owner, word] |= 1 << token % 8
