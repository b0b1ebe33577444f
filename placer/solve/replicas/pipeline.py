"""Placing all layers: search on the fit part, choose on the validation part, and finish on both."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ...core.arrays import Ints
from ...core.choices import ReplicaStrategy
from ...core.parallel import Workers
from ...cost.replicas.score import Exam
from ..effort import Deadline
from .choice import Results, choose
from .layer import Form, LayerSearch
from .problem import ReplicaProblem

Result = TypeVar("Result")

_TRIAL_SHARE = 0.5  # Of the effort, what is spent before validation.


@dataclass(frozen=True)
class _Tried:
    searched: Mapping[Form, Ints]
    results: Results


def place_layers(
    problem: ReplicaProblem, trial: ReplicaProblem | None, validation: Exam, layers: Sequence[int], workers: Workers,
    stage: str = "Search",
) -> tuple[dict[int, ReplicaStrategy], dict[int, Ints]]:  # fmt: skip
    """Each layer's strategy and placement. `trial` is `problem` without the validation part, if one is held out."""
    deadline, first, share = Deadline(problem.options.time_limit), trial or problem, _TRIAL_SHARE if trial else 1.0

    def try_layer(layer: int, limit: Deadline) -> _Tried | None:
        # A layer whose tokens all lie in the validation part has to be fitted to that.
        search = LayerSearch.of(first, layer, limit, share) or LayerSearch.of(problem, layer, limit, share)
        if search is None:
            return None
        searched, scorer = search.solve(search.problem.baselines(layer)["eplb"]), validation.layer(layer)
        entries = [*searched.items(), *search.problem.usable_baselines(layer).items()]
        objectives = {str(name): scorer.figures(ranks, problem.fleet).objective for name, ranks in entries}
        return _Tried(searched, Results(objectives, scorer.weights, len(searched)))

    tried = map_layers(try_layer, layers, deadline.share(share), workers, stage)
    winners = choose({layer: each.results for layer, each in tried.items() if each}, validation, bool(trial))

    def finish(layer: int, limit: Deadline) -> tuple[ReplicaStrategy, Ints]:
        if (mine := tried[layer]) is None:
            return "placer" if problem.options.keep_groups else "default", problem.idle_layout(layer)
        for form, ranks in mine.searched.items():
            if form == winners[layer]:
                search = LayerSearch.of(problem, layer, limit, 1 - share) if trial else None
                return "placer", search.polish(form, ranks) if search else ranks
        return next(each for each in problem.usable_baselines(layer).items() if each[0] == winners[layer])

    found = map_layers(finish, layers, deadline, workers if trial else Workers(1), "Polish" if trial else "")
    return {layer: name for layer, (name, _) in found.items()}, {layer: ranks for layer, (_, ranks) in found.items()}


def map_layers(
    task: Callable[[int, Deadline], Result], layers: Sequence[int], deadline: Deadline, workers: Workers, stage: str
) -> dict[int, Result]:
    """As each layer starts, it gets its share of the time that is left."""
    threads = workers.count

    def run(index: int) -> Result:
        return task(layers[index], deadline.share(threads / (len(layers) - index)))

    return dict(zip(layers, workers.map(run, range(len(layers)), stage), strict=True))
