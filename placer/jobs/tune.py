"""Choosing gating's settings on some tokens, and reporting their gain and fidelity on others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct

from ..core.arrays import Floats
from ..core.choices import GatingRule
from ..core.errors import InputError, require_range
from ..core.hardware import Hardware
from ..core.model import Model
from ..core.options import Options
from ..core.parallel import Progress, Workers
from ..core.plan import Plan
from ..core.policies import Gating, Policies
from ..cost.batches import Draw
from ..cost.timing import Timer
from ..formats.plans import read_plan
from ..online.gating import DrawnScores, gate, require_gateable, require_scores
from ..online.gating_fidelity import Fidelity
from .evaluate import study_plan
from .inputs import HardwareLike, Inputs, ModelLike, find_model, load_workloads
from .study import Study, Tokens
from .tune_search import Point, best_within, search, trade_off

_TUNING_WORK = 49_152  # Tokens times layers that each try gates.
_MOST_TOKENS, _MOST_BATCHES = 8192, 1024
_FEWEST_BATCHES, _FEWEST_LAYERS = 4, 12


class Tradeoff(Struct, frozen=True):
    """`tried` was measured on tuning tokens, and everything else on all layers and the test tokens of `workloads`.

    `chosen` is one of `points`, or None if nothing gained within `min_mass`.
    """

    model: Model
    hardware: Hardware
    options: Options
    min_mass: float
    workloads: list[Tokens]
    num_batches: int
    ungated_us: float
    chosen: Point | None
    points: list[Point]
    tried: list[Point]


@dataclass(frozen=True)
class Tuning:
    plan: Plan  # With the chosen gating among its policies.
    tradeoff: Tradeoff


def tune(
    plan: Plan | str | Path,
    traces: Inputs,
    model: ModelLike | None = None,
    hardware: HardwareLike | None = None,
    options: Options | None = None,
    *,
    min_mass: float = 0.98,
    rule: GatingRule = "placer",
    protect: int = 1,
    skip_first: int = 4,
    jobs: int | None = None,
    on_progress: Progress | None = None,
) -> Tuning:
    """Find the gating penalties with the lowest modelled time that keep `min_mass` of the router's mass.

    The traces need router scores. `rule`, `protect` and `skip_first` are `Gating`'s. The model, hardware and options
    default to the plan's, and the plan that is returned keeps its own.
    """
    require_range("--min-mass", min_mass, 0.5, 0.9999)
    ungated = Gating(rule=rule, compute=0, traffic=0, protect=protect, skip_first=skip_first)
    workers = Workers(jobs, on_progress)
    named = model or getattr(plan, "model", None)
    workloads = load_workloads(traces, named)
    plan = load_shards_plan(plan, find_model(named, workloads))
    # Every trace is split, whether or not it shaped the placement, since it is about to shape the settings.
    _, study = study_plan(plan, workloads, model, hardware, options, also_fitted=[each.digest() for each in workloads])
    options, layers, fit = study.options, study.problem.layers, study.workloads("fit")
    require_scores(study.test.traces)
    require_gateable(study.model, options, ungated)
    (policies := plan.policies or Policies()).require_possible(study.model)
    count, most_layers = size_of_a_try(len(layers), options.batch, study.prices.num_nodes)
    rng = np.random.default_rng([options.seed, 5])
    draw = Draw.of(fit, max(count, 2 * len(fit)), options.batch, study.prices.num_nodes, rng, options.phase)

    with workers.one_thread_each():
        trials = Trials(plan, study, draw, workers, study.problem.representatives(most_layers))
        tried = search(trials.measure, ungated, min_mass, workers)
        best, on_test = best_within(tried, min_mass), Trials(plan, study, study.test, workers)
        rows, points = trade_off(tried, best), []
        for done, row in enumerate(rows):
            workers.report("Testing", done, len(rows))
            points.append(on_test.measure(row.gating))
    tradeoff = Tradeoff(
        study.model, study.hardware, options, min_mass, study.tokens, len(study.test.tokens), on_test.mean_ungated_us,
        points[rows.index(best)] if best else None, points, tried,
    )  # fmt: skip
    policies = msgspec.structs.replace(policies, gating=best.gating if best else None)
    return Tuning(replace(plan, policies=policies), tradeoff)


def size_of_a_try(num_layers: int, batch: int, num_nodes: int) -> tuple[int, int]:
    """Its batches, and the most layers that it takes. Tokens on large networks are dear to gate and to simulate."""
    work = _TUNING_WORK // max(1, num_nodes // 128)
    count = min(max(min(work // num_layers, _MOST_TOKENS) // batch, _FEWEST_BATCHES), _MOST_BATCHES)
    return count, max(2 * work // (count * batch), _FEWEST_LAYERS)


def load_shards_plan(plan: Plan | str | Path, model: Model | None) -> Plan:
    read = read_plan(plan, model) if isinstance(plan, str | Path) else plan
    if not isinstance(read, Plan):
        raise InputError(f"gating is for shards, but {plan} places replicas")
    return read


class Trials:
    """Simulates gating settings on the same batches, in all the study's layers or only in some."""

    def __init__(self, plan: Plan, study: Study, draw: Draw, workers: Workers, layers: Sequence[int] = ()) -> None:
        self._plan, self._study, self._draw, self._workers = plan, study, draw, workers
        self._scores, self._layers = DrawnScores(draw), layers or study.problem.layers
        self._ungated_us: Floats = np.mean(workers.map(self._ungated, self._layers), axis=0)  # [batches]
        self.mean_ungated_us = float(draw.weights @ self._ungated_us)

    def measure(self, gating: Gating) -> Point:
        study, draw = self._study, self._draw

        def run(layer: int) -> tuple[Floats, Fidelity]:
            shards = self._plan.layers[layer]
            gated = gate(draw.layer(layer), self._scores.layer(layer), shards, study.prices, study.model, gating)
            return Timer(gated.batches, study.prices).simulate(shards).total_us, gated.fidelity

        times_us, fidelities = zip(*self._workers.map(run, self._layers), strict=True)
        gated_us = np.mean(times_us, axis=0)
        mean_us = float(draw.weights @ gated_us)
        speedup = self.mean_ungated_us / mean_us
        error = draw.error(self._ungated_us - speedup * gated_us) / mean_us
        return Point(gating, mean_us, speedup, error, Fidelity.mean(fidelities))

    def _ungated(self, layer: int) -> Floats:
        return Timer(self._draw.layer(layer), self._study.prices).simulate(self._plan.layers[layer]).total_us
