"""What a workload asks of the experts, whether it came as tokens, as recorded steps or as totals."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Literal, Self

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.choices import Phase
from ...core.loads import Loads
from ...core.trace import Trace
from ..batches import Draw, Workload
from ..capacity import Capacity
from ..sequences import number_sequences
from .counting import choices_of, co_activation, tally
from .moments import Moments, step_moments, token_moments

DEFAULT_BATCH = 2048
_SCORED_TOKENS = 1 << 16
_MAX_TOKENS = 1 << 18  # More would cost time and change nothing.
_MOST_DRAWN_TOKENS = 1 << 19  # Past this, four batches have to do.
_MIN_STEPS = 12
_BLOCKS = 12


@dataclass(frozen=True)
class Steps:
    """One layer's steps."""

    counts: Ints  # [steps, experts], tokens
    choices: Ints | None = None  # [tokens, top_k], step after step; DROPPED where a capacity limit says so
    chosen: Ints | None = None  # [steps, batch, top_k], what the router chose, where there is such a limit


@dataclass(frozen=True)
class Sample:
    """Steps to score on, the same ones in every layer."""

    layer: Callable[[int], Steps]
    blocks: Ints  # [steps]; the steps of a block may be alike by being close in time
    independent: Callable[[], float] | None  # How many independent blocks the data are worth, if that can be told.


@dataclass(frozen=True, eq=False)
class Demand(ABC):
    """Part of a workload. `members` are the indices of its tokens or steps, in order."""

    unit: ClassVar[Literal["tokens", "steps", "totals"]]
    num_experts: int
    top_k: int
    members: Ints

    def part(self, members: Ints) -> Self:
        return replace(self, members=members)

    @property
    def knows_tokens(self) -> bool:
        """Whether it tells which experts were chosen together."""
        return False

    @cached_property
    def _totals_by_layer(self) -> dict[int, Floats]:
        return {}

    def totals(self, layer: int) -> Floats:
        """Numbers in proportion to each expert's tokens, [experts]."""
        if layer not in self._totals_by_layer:
            self._totals_by_layer[layer] = self._count(layer)
        return self._totals_by_layer[layer]

    @abstractmethod
    def _count(self, layer: int) -> Floats: ...

    @abstractmethod
    def moments(self, layer: int, drift: float) -> Moments:
        """The mean and covariance of a step, for a layer that has tokens."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, routed: bool, count: int | None = None) -> Sample:
        """Steps to score on. Fewer are taken if each token will be `routed`. `count` is for those drawn."""


@dataclass(frozen=True, eq=False)
class _Traced(Demand):
    trace: Trace

    @property
    def knows_tokens(self) -> bool:
        return True

    @property
    @abstractmethod
    def _tokens(self) -> Ints:
        """The trace's tokens that stand for this part."""

    def _steps(self, layer: int, tokens: Ints, step_of: Ints) -> Steps:
        choices = choices_of(self.trace, layer, tokens)
        return Steps(tally(choices, step_of, self.num_experts), choices)

    def _count(self, layer: int) -> Floats:
        return np.asarray(self._steps(layer, self._tokens, np.zeros_like(self._tokens)).counts[0], float)


@dataclass(frozen=True, eq=False)
class TokenDemand(_Traced):
    """Tokens, from which batches are drawn. Under a `capacity` limit, only the choices that are served count."""

    unit = "tokens"
    batch: int
    phase: Phase
    capacity: Capacity | None = None

    @cached_property
    def _tokens(self) -> Ints:
        # Whole runs are kept, since the moments look at how passages differ.
        run = np.arange(len(self.members)) // 1024
        return np.asarray(self.members[run % -(-len(self.members) // _MAX_TOKENS) == 0])

    @cached_property
    def _sequences(self) -> Ints | None:
        return number_sequences(self.trace.sequence_ids, self._tokens)

    def _batches(self, layer: int, tokens: Ints, batch_of: Ints) -> Steps:
        """`tokens` is [batches, batch], and `batch_of` [batches * batch]."""
        if self.capacity is None:
            return self._steps(layer, tokens.ravel(), batch_of)
        queues = self.capacity.queue(self.trace, layer, tokens)
        served = queues.route(self.capacity).reshape(-1, self.top_k)
        return Steps(tally(served, batch_of, self.num_experts), served, queues.chosen)

    def _count(self, layer: int) -> Floats:
        if (capacity := self.capacity) is None:
            return super()._count(layer)
        tokens = self._tokens if self.phase == "prefill" else np.random.default_rng(0).permutation(self._tokens)
        # The last group wraps around, as a short one would drop too little.
        groups = np.resize(tokens, (capacity.num_groups(len(tokens)), capacity.group_size))
        served = self._batches(layer, groups, np.zeros(groups.size, np.int64)).counts[0]
        return np.asarray(served * (len(tokens) / groups.size))

    def moments(self, layer: int, drift: float) -> Moments:
        choices = choices_of(self.trace, layer, self._tokens)
        chosen = token_moments(choices, self.num_experts, self.batch, self.phase, drift, self._sequences)
        if self.capacity is None:
            return chosen
        served = self.totals(layer) * (self.batch / len(self._tokens))
        return chosen.limited(served, self.capacity.places, self.batch / self.capacity.group_size)

    def sample(self, rng: np.random.Generator, routed: bool, count: int | None = None) -> Sample:
        count = count or min(max(_SCORED_TOKENS // self.batch, 8 if 8 * self.batch <= _MOST_DRAWN_TOKENS else 4), 256)
        draw = Draw.of([Workload(self.trace, self.members)], count, self.batch, 1, rng, self.phase)
        batch_of = np.repeat(np.arange(count), self.batch)

        def independent() -> float:
            """Drawing more batches from the same few tokens adds no evidence."""
            return 1 / (1 / count + 1 / float(draw.worth[0]))

        return Sample(lambda layer: self._batches(layer, draw.tokens, batch_of), np.arange(count), independent)


@dataclass(frozen=True, eq=False)
class TracedStepDemand(_Traced):
    """Tokens in the steps that a server ran them in."""

    unit = "steps"
    step_of: Ints  # [tokens], numbered from 0

    @cached_property
    def _tokens(self) -> Ints:
        sizes = np.bincount(self.step_of)[self.members]
        tokens = np.flatnonzero(np.isin(self.step_of, _thinned(self.members, int(sizes.sum()), _MAX_TOKENS)))
        return tokens[np.argsort(self.step_of[tokens], kind="stable")]

    @cached_property
    def _rows(self) -> Ints:
        return np.unique(self.step_of[self._tokens], return_inverse=True)[1]

    def moments(self, layer: int, drift: float) -> Moments:
        choices = choices_of(self.trace, layer, self._tokens)
        moments = step_moments(tally(choices, self._rows, self.num_experts), drift)
        return replace(moments, together=co_activation(choices, self.num_experts))

    def sample(self, rng: np.random.Generator, routed: bool, count: int | None = None) -> Sample:
        return _recorded(lambda layer: self._steps(layer, self._tokens, self._rows), int(self._rows[-1]) + 1)


@dataclass(frozen=True, eq=False)
class _Counted(Demand):
    loads: Loads

    def _counts(self, layer: int, steps: Ints) -> Ints:
        return np.asarray(self.loads.counts[steps, self.loads.layers.index(layer)])

    def _count(self, layer: int) -> Floats:
        return np.asarray(self._counts(layer, self.members).sum(axis=0, dtype=float))


@dataclass(frozen=True, eq=False)
class StepDemand(_Counted):
    """Counts of recorded steps."""

    unit = "steps"

    def moments(self, layer: int, drift: float) -> Moments:
        return step_moments(self._counts(layer, self.members), drift)

    def sample(self, rng: np.random.Generator, routed: bool, count: int | None = None) -> Sample:
        steps = self.members
        if routed:
            num_tokens = int(self.loads.counts[steps].sum(axis=(0, 2)).max()) // self.top_k
            steps = _thinned(steps, num_tokens, _SCORED_TOKENS)
        return _recorded(lambda layer: Steps(self._counts(layer, steps)), len(steps))


@dataclass(frozen=True, eq=False)
class TotalDemand(_Counted):
    """Totals: as they are, or as the odds for batches of tokens that choose each expert independently."""

    unit = "totals"
    batch: int | None

    def _odds(self, layer: int) -> Floats:
        totals = self.totals(layer)
        return totals * (self.top_k / max(float(totals.sum()), 1e-300))

    def moments(self, layer: int, drift: float) -> Moments:
        odds, batch = self._odds(layer), self.batch or 0
        return Moments(odds * (batch or DEFAULT_BATCH), batch * odds * (1 - self._certainty(odds)))

    def sample(self, rng: np.random.Generator, routed: bool, count: int | None = None) -> Sample:
        if (batch := self.batch) is None:
            return _recorded(lambda layer: Steps(self._counts(layer, self.members)), 1)
        count, seed = count or min(max(_SCORED_TOKENS // 4 // batch, 8), 256), int(rng.integers(1 << 62))

        def steps(layer: int) -> Steps:
            odds, dice = self._odds(layer), np.random.default_rng([seed, layer])
            trials = int(batch * max(float(odds.max()), 1) + 0.5)
            return Steps(dice.binomial(trials, self._certainty(odds), (count, len(odds))))

        return Sample(steps, np.arange(count), lambda: count)

    @staticmethod
    def _certainty(odds: Floats) -> Floats:
        """Odds as probabilities. They pass 1 only where top-k is a wrong guess, or padding was counted."""
        return odds / max(float(odds.max()), 1)


def _thinned(steps: Ints, num_tokens: int, wanted: int) -> Ints:
    """Evenly spaced steps that have about `wanted` of the `num_tokens` tokens of them all."""
    count = min(max(len(steps) * wanted // max(num_tokens, 1), _MIN_STEPS), len(steps))
    return steps[np.arange(count) * len(steps) // count]


def _recorded(layer: Callable[[int], Steps], num_steps: int) -> Sample:
    num_blocks = min(num_steps, _BLOCKS)
    return Sample(
        layer, np.arange(num_steps) * num_blocks // num_steps, (lambda: num_blocks) if num_blocks > 2 else None
    )
