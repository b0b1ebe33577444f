"""Searching one layer: where to start, and how to cool."""

import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.choices import Effort
from ...cost.replicas.dispatch import EVEN, Fleet
from ..dice import new_dice
from ..effort import Deadline
from .anneal import Stages, anneal
from .baselines import without_duplicates
from .ledger import empty_ledger
from .moves import Board, Mix
from .outlook import Outlook
from .pairs import pair

# Moves tried in one layer: this many for each slot, and for each of `_EXTRA_SLOTS` more.
TRIES_PER_SLOT: dict[Effort, int] = {"quick": 14, "normal": 1_200, "best": 12_000}
_EXTRA_SLOTS = 100
_FEWEST_HARD_TRIES = 20_000  # For varying steps, and for pairs: both gain more from the search than totals do.
_STAGES = 24
_NO_BLUR = 1e-7
_SCOUTS, _SCOUT_SHARE = 3, 0.2
_PRICE_RANGE, _PRICE_STAGES = 200, 40
_TEMPERATURE = 0.1  # Relative to that at which ranks would differ by the whole heat.
_WARM = 0.3  # Of the hottest, where a good placement loosens but does not melt.
_QUENCH = (0.5, 0.05)  # The last stages' share of their temperatures.


class Cooling(NamedTuple):
    """Heat is about how far ranks' loads may stray, as a share of the mean."""

    hot: float  # Above this, a placement only melts.
    cold: float  # Below this, it is frozen.
    blur: float  # The soft maximum passes over differences of this many times the heat.
    mix: Mix
    tries: float = 1.0  # Relative to the effort's.


_TOTALS = Cooling(0.04, 1e-4, 1, Mix(recount=0.12, contest=6, partners=96), tries=0.45)
_NOISY = Cooling(0.07, 0.007, 1, Mix(recount=0.25, contest=2, partners=20))
# One expert changes a server's traffic far less than a rank's load, and the guess at a partner sees only the latter.
_TRAFFIC = Cooling(0.15, 3e-4, 6, Mix(recount=0.35, contest=2, partners=6))


@dataclass(frozen=True, order=True)
class Found:
    ranks: Ints = field(compare=False)  # [ranks, slots per rank]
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
    time_share: float = 1.0  # Of what is left until the deadline.

    def part(self, share: float) -> "Search":
        return replace(self, effort_share=share * self.effort_share, time_share=share * self.time_share)

    @cached_property
    def _cooling(self) -> Cooling:
        spread = self.outlook.spread
        cooling = _TRAFFIC if self.outlook.prices_traffic else _NOISY if spread.any() else _TOTALS
        if self.fleet.slots_per_rank == 1 and self.fleet.rule == EVEN and cooling is not _TRAFFIC:
            # A swap would only renumber two ranks, and the counts alone are soon found.
            cooling = cooling._replace(mix=cooling.mix._replace(recount=1.0), tries=0.05)
        mix = cooling.mix if self.fleet.num_slots > len(self.outlook.loads) else cooling.mix._replace(recount=0.0)
        # Loads with little noise can be balanced as finely as totals.
        return cooling._replace(cold=max(min(cooling.cold, 0.1 * float(spread.min())), _TOTALS.cold), mix=mix)

    @cached_property
    def _tries(self) -> int:
        tries = TRIES_PER_SLOT[self.effort] * (self.fleet.num_slots + _EXTRA_SLOTS)
        return int(self.effort_share * max(tries, _FEWEST_HARD_TRIES * bool(self.outlook.spread.any())))

    def mend(self, ranks: Ints) -> Ints:
        span = self.fleet.ranks_per_server if self.confined else self.fleet.num_ranks
        return without_duplicates(ranks, self.outlook.loads, span)

    def solve(self, start: Ints) -> Found:
        """The best placement found from `start` [ranks, slots per rank], which may hold duplicates."""
        pairs = self.fleet.slots_per_rank == 2
        if self.effort == "quick" and not pairs:
            return self._cool(start, 1.0, 1.0)
        # Replica counts set early, and now and then badly. A few short runs are safer than one long one.
        found = [self._cool(start, 1.0, _SCOUT_SHARE) for _ in range(1 if pairs else _SCOUTS)]
        if pairs:
            found.append(self.price(self.mend(self._paired(start))))
        return self.polish(min(found).ranks, 1 - _SCOUTS * _SCOUT_SHARE)

    def polish(self, start: Ints, share: float) -> Found:
        """Improve a good placement, with this `share` of the effort."""
        return min(self.price(start), self._cool(start, _WARM, share))

    def _cool(self, start: Ints, warmth: float, share: float) -> Found:
        outlook, (hot, cold, blur, *_) = self.outlook, self._cooling
        heat = warmth * hot * (cold / hot / warmth) ** (np.arange(_STAGES) / (_STAGES - 1 - len(_QUENCH)))
        temperature = _TEMPERATURE * outlook.views.margin * heat / self.fleet.num_ranks
        temperature[-len(_QUENCH) :] *= _QUENCH
        # A replica that outgrows a rank while all is loose could not be split again once the ranks are full.
        heaviest = (self.outlook.loads / np.bincount(start.ravel())).max()
        ceiling = np.where(np.arange(_STAGES) < _STAGES // 2, max(heaviest, 1), np.inf)
        stages = self._run(self.mend(start), temperature, outlook.sharpness(blur * heat), share, ceiling=ceiling)
        best = int(stages.costs.argmin())
        return Found(stages.placements[best].reshape(start.shape), float(stages.costs[best]))

    def price(self, ranks: Ints) -> Found:
        """A placement without duplicates, with its cost."""
        stages = self._run(ranks, np.ones(1), self.outlook.sharpness(np.ones(1)), 0.0)
        return Found(ranks, float(stages.costs[0]))

    def depart(self, start: Ints, current: Ints, budget: int, least_price: float) -> list[Found]:
        """Placements ever further from `current`, as the price of moving an expert falls. None exceeds `budget`."""
        price = least_price * np.geomspace(_PRICE_RANGE, 0.5, _PRICE_STAGES)
        sharpness = self.outlook.sharpness(np.sqrt(price))
        stages = self._run(start, _TEMPERATURE * price, sharpness, 1.0, price=price, current=current, budget=budget)
        return list(map(Found, stages.placements.reshape(-1, *start.shape), stages.costs.tolist()))

    def _paired(self, start: Ints) -> Ints:
        parts = self.fleet.num_servers if self.confined else 1
        paired = []
        for part in np.split(start, parts):
            members = np.unique(part)
            loads = self.outlook.replica_loads(min(len(part), part.size - len(members) + 1))[members]
            tries = 0 if self.deadline.passed else max(self._tries, _FEWEST_HARD_TRIES) // parts
            paired.append(members[pair(loads, len(part), tries, new_dice(self.rng))])
        return np.concatenate(paired)

    def _run(
        self, start: Ints, temperature: Floats, sharpness: Floats, share: float, *,
        ceiling: Floats | None = None, price: Floats | None = None, current: Ints | None = None, budget: int = 0,
    ) -> Stages:  # fmt: skip
        fleet, views, count = self.fleet, self.outlook.views, len(temperature)
        stages = Stages(
            temperature, np.zeros(count) if price is None else price,
            np.full(count, np.inf) if ceiling is None else ceiling, sharpness,
            np.empty((count, start.size), np.int32), np.empty(count),
        )  # fmt: skip
        board = Board.of(start, fleet, self.outlook.loads, self.confined, current, new_dice(self.rng))
        judge = self.outlook.sharpness(np.array([_NO_BLUR]))[0]
        mix, tries = self._cooling.mix, int(share * self._cooling.tries * self._tries) // count

        def run(part: slice, tries: int) -> None:
            ledger = empty_ledger(views, fleet.num_ranks, fleet.num_servers)
            anneal(board, ledger, views, mix, Stages._make(each[part] for each in stages), judge, tries, budget)

        if not tries or (seconds := self.deadline.share(share * self.time_share).seconds_left) is None:
            run(slice(None), tries)
        else:
            # A short trial tells how many moves fit, so that the search still cools all the way.
            trial, began = min(tries, 2000), time.monotonic()
            run(slice(1), trial)
            spent = time.monotonic() - began + 1e-9
            run(slice(None), min(tries, max(int(trial * (seconds - spent) / spent / count), start.size)))
        return stages
