"""What every solver and baseline is given."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.options import Options
from ..core.shards import Shards
from ..cost.batches import Batches, Draw, Workload
from ..cost.prices import Prices
from ..cost.timing import Timer
from .assignment import Assignment
from .hedge import evened, fleeting_share
from .memory import relieve
from .search.bit_counts import BATCHES
from .search.searcher import Searcher

_SEARCH_TOKENS, _CHECK_TOKENS = 1 << 19, 1 << 15


@dataclass(frozen=True)
class Layer:
    """One layer's part of a problem. It owns its generator, so it belongs to one thread."""

    prices: Prices
    budget: Ints  # [nodes], tiles
    batches: Batches  # To search on.
    check: Timer  # On other batches of the same tokens, to compare the results of searches.
    rng: np.random.Generator

    @cached_property
    def expert_us(self) -> Floats:
        """Each whole expert's time on one node, [batches, experts]."""
        return self.prices.expert_us(self.batches.counts(self.prices.num_experts))

    @cached_property
    def mean_us(self) -> Floats:
        """Each expert's mean time, [experts], kept above 0: an expert that was never seen may be yet."""
        means = self.batches.weights @ self.expert_us
        return np.asarray(means + 1e-3 * means.mean())

    @cached_property
    def searcher(self) -> Searcher:
        return Searcher(self.batches, self.expert_us, self.mean_us, self.prices, self.budget, self.rng)

    def on_nodes(self, assignment: Assignment) -> Assignment:
        """The assignment on single nodes, within the memory budget."""
        spread = assignment.spread(self.budget, self.mean_us)
        relieve(spread.tiles, self.budget)
        return Assignment.led_near(spread.regions, spread.tiles, assignment.leaders)

    def fits(self, on_nodes: Assignment) -> bool:
        return bool((on_nodes.tiles.sum(axis=0) <= self.budget).all())

    def cut(self, on_nodes: Assignment) -> Shards:
        return self.prices.cut(on_nodes.tiles, on_nodes.leaders)

    def time_us(self, assignment: Assignment) -> float:
        """The mean time on the check batches."""
        return self.check.judge_us(self.cut(self.on_nodes(assignment)))

    def fastest(self, assignments: Iterable[Assignment]) -> tuple[Assignment, float]:
        return min(((each, self.time_us(each)) for each in assignments), key=lambda pair: pair[1])


class Problem:
    """The layers to place, and batches of the tokens to fit them to."""

    def __init__(
        self,
        workloads: Sequence[Workload],
        layers: Sequence[int],
        prices: Prices,
        budgets: Ints,
        options: Options,
    ) -> None:
        """`budgets` is [layers, nodes], in tiles."""
        self.layers, self.prices, self.options = tuple(layers), prices, options
        self._budgets = dict(zip(layers, budgets, strict=True))
        rng = np.random.default_rng([options.seed, 0])
        count = max(min(_SEARCH_TOKENS // options.batch, 1024), 64, len(workloads))
        self._search = self._draw(workloads, -(-count // BATCHES) * BATCHES, rng)
        self._check = self.draw_to_choose(workloads, rng)

    def _draw(self, workloads: Sequence[Workload], count: int, rng: np.random.Generator) -> Draw:
        options = self.options
        return Draw.of(workloads, count, options.batch, self.prices.num_nodes, rng, options.phase, options.drift)

    def draw_to_choose(self, workloads: Sequence[Workload], rng: np.random.Generator) -> Draw:
        """Enough drifted batches to tell good placements apart."""
        tokens = _CHECK_TOKENS // max(1, self.prices.num_nodes // 128)
        return self._draw(workloads, max(min(tokens // self.options.batch, 512), 16, len(workloads)), rng)

    def layer(self, layer: int, purpose: int = 0) -> Layer:
        """A fresh view of a layer. Its random numbers depend on the seed, the layer and `purpose` alone."""
        options, num_experts = self.options, self.prices.num_experts
        rng = np.random.default_rng([options.seed, 1, layer, purpose])
        search, check = self._search.layer(layer), self._check.layer(layer)
        share = min(options.drift, 1) * fleeting_share(search.counts(num_experts), self._search.workload, options.batch)
        search, check = (evened(each, num_experts, share, rng) for each in (search, check))
        return Layer(self.prices, self._budgets[layer], search, Timer(check, self.prices), rng)

    def representatives(self, count: int) -> list[int]:
        """Up to `count` layers, spread evenly over the model's depth."""
        positions = (np.arange(count) + 0.5) * len(self.layers) // count
        return [self.layers[int(position)] for position in np.unique(positions)]
