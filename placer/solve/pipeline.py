"""The stages in order, and the choice among their result and the baselines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from ..core.choices import Strategy
from ..core.parallel import Workers
from ..core.shards import Shards
from ..cost.batches import Draw
from ..cost.timing import Timer
from .baselines import build, choose_variants
from .effort import ALLOWANCES, Deadline
from .layouts import Layout, Starts
from .link_balance import link_balance
from .problem import Problem
from .refine import refine

STAGES = ("Node Balance", "Link Balance", "Refinement")


@dataclass(frozen=True)
class Candidates:
    """Everything that one layer could use."""

    shards: Mapping[Strategy, Shards]
    within_budget: tuple[Strategy, ...] = ()
    validation_us: Mapping[Strategy, float] = field(default_factory=dict)
    stages: tuple[Shards, ...] = ()  # After each of `STAGES`, if they ran.


@dataclass(frozen=True)
class Found:
    layers: Mapping[int, Candidates]
    labels: Mapping[Strategy, str]
    layouts: tuple[Layout, ...] = ()

    def placement(self, strategy: Strategy) -> dict[int, Shards]:
        return {layer: candidates.shards[strategy] for layer, candidates in self.layers.items()}

    def choose(self, fitting: Sequence[Strategy]) -> dict[int, Strategy]:
        """Each layer's strategy. `fitting` are the baselines that fit in memory over all layers. They win ties.

        Validation has few tokens, so in one layer a far worse strategy can lead by chance. A layer's own times
        therefore count only as much as the means over all layers. And as the search starts from the best baseline,
        it must lead in that mean to be used at all.
        """
        layers = self.layers.values()
        rivals: list[Strategy] = [*fitting, "placer"]
        mean_us = {kind: fmean(each.validation_us[kind] for each in layers) for kind in (*self.labels, rivals[-1])}
        if (winner := min(rivals, key=mean_us.__getitem__)) != "placer":
            return dict.fromkeys(self.layers, winner)

        def best(each: Candidates) -> Strategy:
            return min(each.within_budget, key=lambda kind: each.validation_us[kind] + mean_us[kind])

        return {layer: best(each) for layer, each in self.layers.items()}

    def stages(self) -> dict[str, dict[int, Shards]]:
        """The placement after each stage, by the stage's name."""
        names = STAGES if self.layouts else ()
        return {name: {layer: each.stages[i] for layer, each in self.layers.items()} for i, name in enumerate(names)}


def find_candidates(problem: Problem, workers: Workers, strategy: Strategy, validation: Draw | None = None) -> Found:
    """Build the baselines for every layer, and `strategy` too if it is not among them."""
    options, deadline = problem.options, Deadline(problem.options.time_limit)
    allowance = ALLOWANCES[options.effort]
    variants = choose_variants(problem, workers)
    labels = {kind: variant.label for kind, variant in variants.items()}
    layouts = link_balance(problem, allowance, workers, deadline.share(0.25)) if strategy == "placer" else []
    if strategy == "paper":
        from .baselines import paper

        labels["paper"] = paper.LABEL

    def solve_layer(position: int) -> Candidates:
        layer = problem.layer(problem.layers[position])
        my_deadline = deadline.share(workers.count / (len(problem.layers) - position))
        found = {kind: build(variant, layer) for kind, variant in variants.items()}
        stages = []
        if strategy == "paper":
            found["paper"] = paper.assign(layer, options.effort)
        if layouts:
            starts = Starts(layer)
            laid_out = [starts.laid_out(layout) for layout in layouts]
            baselines = [each for each in found.values() if layer.fits(each)]
            refined = refine(layer, laid_out, baselines, allowance.moves(problem.prices), my_deadline)
            stages = [layer.cut(layer.on_nodes(each)) for each in (starts.in_node_order(layouts[0]), laid_out[0])]
            found["placer"] = layer.on_nodes(refined)
        shards = {kind: layer.cut(each) for kind, each in found.items()}
        if validation is None:
            return Candidates(shards)
        timer = Timer(validation.layer(problem.layers[position]), problem.prices)
        return Candidates(
            shards,
            tuple(kind for kind, each in found.items() if layer.fits(each)),
            {kind: timer.calibrated_us(each) for kind, each in shards.items()},
            (*stages, shards["placer"]) if layouts else (),
        )

    solved = workers.map(solve_layer, range(len(problem.layers)), "Refinement" if layouts else "Baselines")
    return Found(dict(zip(problem.layers, solved, strict=True)), labels, tuple(layouts))
