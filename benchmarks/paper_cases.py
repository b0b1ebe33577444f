"""The cases of the HDA-MoE paper's study: solving each at batch 128, and scoring it on other traces."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from cases import DEEPSEEK, MIXTRAL
from msgspec.structs import replace

import placer
from placer.core.parallel import Workers
from placer.cost.batches import Draw
from placer.cost.timing import Timer
from placer.jobs.inputs import source_of
from placer.jobs.study import Study
from placer.solve.baselines import paper
from placer.solve.pipeline import find_candidates
from placer.solve.refine import choose_leaders

MODELS = {"Mixtral": "mixtral-8x7b", "DeepSeek": "deepseek-v2-lite", "Granite": "granite-3.1-1b-a400m"}
HARDWARE = {
    "mesh, 2.5, 75": "paper-2.5-75",
    "mesh, 5, 50": "paper-5-50",
    "mesh, 10, 25": "paper-10-25",
    "torus, 5, 50": "paper-torus",
    "fat-tree, 5, 50": "paper-fat-tree",
}
ACCOUNTINGS = ("hd-moe", "physical")
BATCHES = (16, 32, 64, 128)

_SCORED_TOKENS = 8192
read_trace = cache(placer.read_trace)


@dataclass(frozen=True)
class Bench:
    data: Path
    cache: Path
    num_layers: int
    jobs: int | None

    def remember(self, name, compute):
        """What `compute` returns, kept as JSON."""
        path = self.cache / f"{name}.json"
        if not path.exists():
            path.write_text(json.dumps(compute()))
        return json.loads(path.read_text())


@dataclass(frozen=True)
class Case:
    """A `drifted` DeepSeek case is fitted to one task and scored on the other."""

    bench: Bench
    model_name: str
    hardware_name: str
    accounting: str
    drifted: bool = False

    @property
    def name(self):
        task = "-drifted" if self.drifted else ""
        return f"{self.model_name}{task}-{HARDWARE[self.hardware_name]}-{self.accounting}-{self.bench.num_layers}"

    @property
    def model(self):
        return placer.read_model(MODELS[self.model_name])

    @property
    def hardware(self):
        return placer.read_hardware(HARDWARE[self.hardware_name])

    @property
    def options(self):
        """Evenly spaced layers."""
        layers, count = self.model.moe_layers, self.bench.num_layers
        chosen = sorted({layers[int((index + 0.5) * len(layers) / count)] for index in range(count)})
        return placer.Options(accounting=self.accounting, layers=tuple(chosen))

    def traces(self, part):
        """The "fit" or the "test" traces."""
        if self.model_name == "Granite":
            return [read_trace("sample" if part == "fit" else "sample-scores")]
        paths = getattr((MIXTRAL if self.model_name == "Mixtral" else DEEPSEEK)[0], part)(self.bench.data)
        return [read_trace(path) for path in ([paths[part == "test"]] if self.drifted else paths)]

    def plans(self):
        """Every strategy's plan, and those of the two methods' early stages, by name."""
        folder = self.bench.cache / self.name
        if not folder.exists():
            solved, unfinished = self._solve(), folder.with_name(f"{self.name}-unfinished")
            unfinished.mkdir(exist_ok=True)
            for name, plan in solved.items():
                placer.write_plan(plan, unfinished / f"{name}.json")
            unfinished.rename(folder)
        return {path.stem: placer.read_plan(path) for path in sorted(folder.iterdir())}

    def scores(self):
        """By batch and plan: microseconds of "compute" and "traffic" in a layer, and the busiest node's "visitors"."""
        return {int(batch): each for batch, each in self.bench.remember(f"{self.name}-scores", self._score).items()}

    def _study(self, part):
        traces, options = self.traces(part), self.options
        return Study(traces, [part == "fit"] * len(traces), options.layers, self.model, self.hardware, options)

    def _solve(self):
        study, workers, traces = self._study("fit"), Workers(self.bench.jobs), self.traces("fit")
        with workers.one_thread_each():
            found = find_candidates(study.problem, workers, "placer", study.validation())
            by_paper = workers.map(lambda layer: _papers_stages(study.problem.layer(layer)), study.problem.layers)
        placements = {kind: found.placement(kind) for kind in found.labels}
        placements |= dict(zip(("placer-nodes", "placer-links"), found.stages().values(), strict=False))
        chosen = found.choose(list(found.labels))
        placements["placer"] = {layer: found.layers[layer].shards[kind] for layer, kind in chosen.items()}
        for name, layers in zip(("paper-nodes", "paper-links", "paper"), zip(*by_paper, strict=True), strict=True):
            placements[name] = dict(zip(study.problem.layers, layers, strict=True))
        made_for = (self.model, self.hardware, self.options, tuple(map(source_of, traces)))
        return {name: placer.Plan(layers, *made_for) for name, layers in placements.items()}

    def _score(self):
        study, plans, scores = self._study("test"), self.plans(), {}
        if self.model_name == "Mixtral" and self.hardware_name.startswith("mesh") and self.accounting == "hd-moe":
            case = MIXTRAL[list(HARDWARE).index(self.hardware_name)]
            plans["published"] = placer.read_plan(case.published(self.bench.data), self.model)
        for batch in BATCHES:
            rng = np.random.default_rng(batch)
            draw = Draw.of(study.workloads("test"), _SCORED_TOKENS // batch, batch, study.prices.num_nodes, rng)
            timers = {layer: Timer(draw.layer(layer), study.prices) for layer in study.problem.layers}
            # The stages are compared at the batch that they were solved for.
            wanted = [name for name in plans if batch == BATCHES[-1] or not name.endswith(("-nodes", "-links"))]
            scores[batch] = {name: _mean_figures(timers, plans[name]) for name in wanted}
            floor_us = np.mean([timer.floor().compute_us @ draw.weights for timer in timers.values()])
            scores[batch]["floor"] = {"compute": floor_us, "traffic": 0.0}
        return scores

    def policies(self, plan, policies, batch=128, context=None, traces=None):
        options = replace(self.options, batch=batch)
        traces = traces or self.traces("test")
        return placer.evaluate_policies(plan, traces, policies, options=options, context=context, jobs=self.bench.jobs)


def _papers_stages(layer):
    logical = paper.balance_nodes(layer, "normal")
    # The program does not number its nodes, so without Link Balance they lie at random.
    unmapped = logical.rearranged(layer.rng.permutation(layer.prices.num_nodes))
    mapped = paper.balance_links(layer, logical, "normal")
    return [layer.cut(each) for each in (unmapped, mapped, choose_leaders(layer, mapped))]


def _mean_figures(timers, plan):
    figures = []
    for layer, timer in timers.items():
        shards, batches = plan.layers[layer], timer.batches
        timing, holds = timer.simulate(shards), shards.columns(timer.prices.num_nodes) > 0
        visitors = batches.weights @ holds[batches.experts].any(axis=2).sum(axis=1)
        figures.append((timing.compute_us @ batches.weights, timing.traffic_us @ batches.weights, visitors.max()))
    return dict(zip(("compute", "traffic", "visitors"), np.mean(figures, axis=0).tolist(), strict=True))


def rest_by_paper_us(case, batch):
    """The time outside the routed experts as the paper's reference code has it, for its context of 64 tokens."""
    model, context = case.model, 64
    hidden, width = model.hidden, model.width
    if case.model_name == "Mixtral":
        work = 4 * batch * hidden**2 + 2 * batch * hidden * context
        read = 2 * batch * hidden * context + 4 * hidden * (batch + hidden) + 8 * 2 * hidden * width
    else:
        work = batch * (2048**2 + 512 * 4096 + 2048 * 3072 + 2 * 2048 * 2816 + 4 * 2048 * context)
        read = 2048 * (3072 + batch) + 2048 * (2048 + batch) + 512 * 4096 + 1024 * context + 66 * 2 * hidden * width
    read += batch * (width + hidden)
    layer_us = work / (case.hardware.tflops * 1e6) + read / (case.hardware.memory_bandwidth * 1e3)
    return len(model.moe_layers) * layer_us / case.hardware.num_nodes
