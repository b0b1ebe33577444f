"""The placements that people use today, each as good as its kind can be."""

from collections.abc import Callable
from functools import partial

from ...core.choices import Strategy
from ...core.parallel import Workers
from ...cost.prices import Prices
from ..assignment import Assignment
from ..problem import Layer, Problem
from ..refine import choose_leaders
from . import expert_parallel, hybrid, tensor_parallel
from .variant import Variant

_KINDS: dict[Strategy, Callable[[Prices], list[Variant]]] = {
    "tp": tensor_parallel.variants,
    "ep": expert_parallel.contiguous_variants,
    "balanced-ep": expert_parallel.balanced_variants,
    "hybrid": hybrid.variants,
}


def choose_variants(problem: Problem, workers: Workers) -> dict[Strategy, Variant]:
    """The best form of each kind of baseline, judged on two representative layers."""
    kinds = {strategy: variants(problem.prices) for strategy, variants in _KINDS.items()}
    rivals = [variant for variants in kinds.values() if len(variants) > 1 for variant in variants]
    per_layer = workers.map(partial(_time_variants, problem, rivals), problem.representatives(2))
    times_us = dict(zip(rivals, map(sum, zip(*per_layer, strict=True)), strict=True))
    return {strategy: min(variants, key=lambda each: times_us.get(each, 0)) for strategy, variants in kinds.items()}


def build(variant: Variant, layer: Layer, share_of_moves: float = 1) -> Assignment:
    """The baseline on single nodes. It keeps to its kind even where that breaks the memory budget."""
    return choose_leaders(layer, variant.assign(layer).spread(layer.budget, layer.mean_us), share_of_moves)


def _time_variants(problem: Problem, variants: list[Variant], index: int) -> list[float]:
    layer = problem.layer(index, purpose=2)
    # Large networks have many forms and dear moves, so rough leaders must do to tell the forms apart.
    share = min(128 / problem.prices.num_nodes, 1)
    return [layer.check.calibrated_us(layer.cut(build(variant, layer, share))) for variant in variants]
