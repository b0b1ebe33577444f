"""Searching one layer: where to start, and how to cool."""

import time
from dataclasses import dataclass

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.choices import Effort
from ...cost.replicas.dispatch import Fleet, Replicas
from ..effort import Deadline
from .anneal import Stages, anneal
from .baselines import without_duplicates
from .ledger import empty_ledger
from .moves import Board, Mix
from .outlook import Outlook
from .pairs import pair_up, search_counts

# Moves tried in one layer: this many for each slot, and for each of `_EXTRA_SLOTS` more.
TRIES_PER_SLOT: dict[Effort, int] = {"quick": 100, "normal": 2_500, "best": 25_000}
_EXTRA_SLOTS = 100
_STAGES = 24
_HOT, _WARM, _COLD = 0.1, 0.01, 1e-4
_NOISE_FLOOR = 0.05
_HEAT = 0.3
_MIX = Mix(0.15, 0.5, 2)
_PRICE_RANGE, _PRICE_STAGES = 200, 40


@dataclass(frozen=True)
class Found:
    ranks: Ints  # [ranks, slots per rank]
    cost: float


@dataclass(frozen=True)
class Search:
    """`confined` keeps every expert on the server where it starts."""

    outlook: Outlook
    fleet: Fleet
    effort: Effort
    rng: np.random.Generator
    deadline: Deadline
    confined: bool = False
    effort_share: float = 1.0

    @property
    def _tries(self) -> int:
        return int(self.effort_share * TRIES_PER_SLOT[self.effort] * (self.fleet.num_slots + _EXTRA_SLOTS))

    def mend(self, ranks: Ints) -> Ints:
        span = self.fleet.ranks_per_server if self.confined else self.fleet.num_ranks
        return without_duplicates(ranks, self.outlook.loads, span)

    def solve(self, start: Ints) -> Found:
        """The best placement found from `start` [ranks, slots per rank], which may hold duplicates."""
        if self.fleet.slots_per_rank != 2:
            return self.cool(self.mend(start), _HOT, 1.0)
        paired = self.cool(self.mend(self._paired(start)), _WARM, 0.3)
        return min(paired, self.cool(self.mend(start), _HOT, 0.4), key=lambda found: found.cost)

    def polish(self, start: Ints) -> Found:
        return self.cool(start, _WARM, 0.3)

    def cool(self, start: Ints, hottest: float, share: float) -> Found:
        """Anneal from a heat at which ranks differ by about `hottest` of their load, with a `share` of the effort."""
        coldest = max(_COLD, _NOISE_FLOOR * float(self.outlook.spread.min()))
        blur = np.geomspace(max(hottest, 2 * coldest), coldest, _STAGES)
        sharpness = self.outlook.sharpness(blur)
        temperature = _HEAT * blur**2 * (sharpness @ self.outlook.views.weights) / self.fleet.num_ranks
        stages = self._run(start, temperature, np.zeros(_STAGES), sharpness, share)
        best = int(stages.costs.argmin())
        return Found(stages.placements[best].reshape(start.shape), float(stages.costs[best]))

    def price(self, ranks: Ints) -> Found:
        stages = self._run(ranks, np.ones(1), np.zeros(1), self.outlook.sharpness(np.ones(1)), 0.0)
        return Found(ranks, float(stages.costs[0]))

    def depart(self, start: Ints, current: Ints, budget: int, least_price: float) -> list[Found]:
        """Placements ever further from `current`, as the price of moving an expert falls. None exceeds `budget`."""
        price = least_price * np.geomspace(_PRICE_RANGE, 0.5, _PRICE_STAGES)
        sharpness = self.outlook.sharpness(np.sqrt(price))
        stages = self._run(start, 0.1 * price, price, sharpness, 1.0, current, budget)
        return list(map(Found, stages.placements.reshape(-1, *start.shape), stages.costs.tolist()))

    def _paired(self, start: Ints) -> Ints:
        parts = self.fleet.num_servers if self.confined else 1
        paired = []
        for part in np.split(start, parts):
            members = np.unique(part)
            loads = self.outlook.replica_loads(min(len(part), part.size - len(members) + 1))[members]
            tries = 0 if self.deadline.passed else self._tries // (3 * parts)
            counts = search_counts(loads, np.bincount(self._counted(loads, part.size)), tries, self._seed())
            paired.append(members[pair_up(loads[np.arange(len(members)), counts], counts)])
        return np.concatenate(paired)

    @staticmethod
    def _counted(loads: Floats, num_slots: int) -> Ints:
        """The expert of each replica, when spare slots go to the heaviest replicas."""
        spare = np.argsort(-loads[:, 1:-1].T.ravel(), kind="stable")[: num_slots - len(loads)] % len(loads)
        return np.concatenate([np.arange(len(loads)), spare])

    def _seed(self) -> int:
        return int(self.rng.integers(1 << 62))

    def _run(
        self, start: Ints, temperature: Floats, price: Floats, sharpness: Floats, share: float,
        current: Ints | None = None, budget: int = 0,
    ) -> Stages:  # fmt: skip
        fleet, views, count = self.fleet, self.outlook.views, len(price)
        stages = Stages(temperature, price, sharpness, np.empty((count, start.size), np.int32), np.empty(count))
        board, judge = self._board(start, current), self.outlook.sharpness(np.array([1e-7]))[0]
        mix = _MIX._replace(recount=_MIX.recount * (fleet.num_slots > len(board.counts)))
        tries = int(share * self._tries) // count

        def run(part: slice, tries: int) -> None:
            ledger = empty_ledger(views, fleet.num_ranks, fleet.num_servers)
            anneal(board, ledger, views, mix, Stages._make(each[part] for each in stages), judge, tries, budget)

        if not tries or (seconds := self.deadline.share(share * self.effort_share).seconds_left) is None:
            run(slice(None), tries)
        else:
            # A short trial tells how many moves fit, so that the search still cools all the way.
            trial, began = min(tries, 2000), time.monotonic()
            run(slice(1), trial)
            spent = time.monotonic() - began + 1e-9
            run(slice(None), min(tries, max(int(trial * (seconds - spent) / spent / count), start.size)))
        return stages

    def _board(self, start: Ints, current: Ints | None) -> Board:
        fleet, loads = self.fleet, self.outlook.loads
        replicas, num_experts = Replicas.of(start, fleet), len(loads)
        counts, most = np.diff(replicas.starts), min(fleet.num_ranks, fleet.num_slots - num_experts + 1)
        holders = np.zeros((num_experts + 2, most), np.int32)
        holders[:num_experts][np.arange(most) < counts[:, None]] = replicas.slots
        running = np.full((fleet.num_ranks, num_experts), current is None)
        if current is not None:
            np.put_along_axis(running, current, True, axis=1)
        rank_of = np.arange(fleet.num_slots) // fleet.slots_per_rank
        return Board(
            fleet, start.astype(np.int32).ravel(), rank_of, rank_of // fleet.ranks_per_server, counts, holders,
            np.empty(most), np.argsort(loads / counts, kind="stable"), np.empty(num_experts, np.int64), loads, running,
            fleet.num_slots // (fleet.num_servers if self.confined else 1), np.array([self._seed()], np.uint64),
        )  # fmt: skip
