"""The main job: from traces to a plan, with the evidence for it."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..core.choices import Strategy
from ..core.errors import InputError
from ..core.options import Options
from ..core.parallel import Progress, Workers
from ..core.plan import Plan
from ..solve.layouts import Layout
from ..solve.pipeline import Found, find_candidates
from .evidence.shards import shard_evidence
from .inputs import (
    HardwareLike,
    Inputs,
    ModelLike,
    chosen_layers,
    load_hardware,
    load_workloads,
    require_model,
    source_of,
)
from .study import Evaluation, Study


@dataclass(frozen=True)
class Solution:
    plan: Plan
    evaluation: Evaluation
    chosen: Mapping[int, Strategy]  # By layer: "placer" for the search's result, or the baseline that beat it.
    layout: Layout | None  # Link Balance's best, if it ran.


def solve(
    traces: Inputs,
    model: ModelLike | None = None,
    hardware: HardwareLike | None = None,
    options: Options | None = None,
    *,
    evidence: bool = True,
    jobs: int | None = None,
    on_progress: Progress | None = None,
) -> Solution:
    """Find a placement for one or more workloads, and compare it with the baselines on held-out tokens.

    `model` may be left out if the traces name it. The result does not depend on `jobs`, the number of threads.
    Leaving out the `evidence` that `check` needs saves time.
    """
    options, workers, loaded = options or Options(), Workers(jobs, on_progress), load_workloads(traces, model)
    model = require_model(model, loaded)
    layers = chosen_layers(options, model.moe_layers, model.name)
    study = Study(loaded, [True] * len(loaded), layers, model, load_hardware(hardware), options)
    with workers.one_thread_each():
        found = find_candidates(study.problem, workers, options.strategy, study.validation())
        chosen = _choose(found, study)
        placement = {layer: found.layers[layer].shards[kind] for layer, kind in chosen.items()}
        evaluation = study.compare(placement, found, workers, found.stages())
        tp = found.placement("tp")
        record = shard_evidence(study, placement, tp, evaluation, workers) if evidence else None
    plan = Plan(placement, model, study.hardware, options, tuple(map(source_of, loaded)), evidence=record)
    return Solution(plan, evaluation, chosen, next(iter(found.layouts), None))


def _choose(found: Found, study: Study) -> dict[int, Strategy]:
    strategy = study.options.strategy
    if strategy != "placer":
        if not study.fits(found.placement(strategy)):
            raise InputError(
                f"--strategy {strategy} does not fit in memory: its fullest node needs "
                f"{study.fullest_node_bytes(found.placement(strategy)) / 1e9:.4g} GB. Allow more, or drop --strategy"
            )
        return dict.fromkeys(found.layers, strategy)
    # A baseline can break some layers' budgets and still fit over all layers together.
    return found.choose([kind for kind in found.labels if study.fits(found.placement(kind))])
