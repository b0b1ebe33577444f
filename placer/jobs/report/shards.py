"""The report on a plan of shards."""

import numpy as np

from ...core.parallel import Workers
from ...core.plan import Plan
from ...core.shards import Shards
from ...core.wording import counted, decimals, memory_text, rounded_up
from ...cost.timing import Timer
from ...cost.traffic import link_loads
from ...report import floorplan
from ...report.experts import shards_chart, shards_figure
from ...report.findings import Contender, Contest, Usage
from ...report.loads import load_charts, load_figures
from ...report.overview import overview
from ...report.page import Page, Section, Table, View, pack
from ...report.search import search_section
from ...report.style import BLUE, SERIES
from ...solve.pipeline import find_candidates
from ..study import Evaluation, Row, Study
from .common import Scored, caveats, require_baseline, require_drawable, short_basis, short_names, sources
from .pairs import Pairs


def shards_page(plan: Plan, study: Study, before: str | None, workers: Workers) -> tuple[Page, Evaluation]:
    layers, model, hardware, options = study.problem.layers, study.model, study.hardware, study.options
    require_drawable(len(layers), model.num_experts, study.prices.num_nodes)
    placed, found = {layer: plan.layers[layer] for layer in layers}, find_candidates(study.problem, workers, "tp")
    require_baseline(before, list(found.labels))
    placements = {str(kind): found.placement(kind) for kind in found.labels} | {"plan": placed}
    timings = study.simulate(placements, workers)
    evaluation = study.compare(placed, found, workers, by_layer=timings)

    def contender(row: Row) -> Contender:
        by_batch = np.mean([each[row.name].total_us for each in timings], axis=0)
        return Contender(
            _label(row), row.total_us, row.total_error_us, row.compute_us, row.total_us_by_layer,
            row.total_us_by_workload, by_batch,
        )  # fmt: skip

    scored = [
        Scored(each.name, each.basis, "generated tokens" if each.generated else "tokens", each.scored, each.total)
        for each in evaluation.workloads
    ]
    basis = f"Modelled, {options.accounting} accounting; {short_basis(scored, evaluation.num_batches)}"
    contest = Contest(
        contender(evaluation.plan), list(map(contender, evaluation.baselines)), contender(evaluation.floor),
        True, short_names(scored), basis,
    )  # fmt: skip
    best = min(evaluation.baselines, key=lambda row: (not row.fits, row.total_us))
    rival = next((row for row in evaluation.baselines if row.name == before), best)
    colours = (SERIES[1 + evaluation.baselines.index(rival)], BLUE)
    network = floorplan.of_network(study.prices.network)
    recorded = zip(study.workloads("test"), evaluation.workloads, strict=True)
    pairs = Pairs([(each.trace, each.weight) for each, tokens in recorded if not tokens.generated], model.num_experts)

    def view(layer: int) -> View:
        timer = Timer(study.test.layer(layer), study.prices)
        usages = [usage(_label(rival), placements[rival.name][layer], timer), usage("Plan", placed[layer], timer)]
        figures = load_figures(network, usages, colours, True, f"Layer {layer}. {basis}")
        shares = placed[layer].columns(study.prices.num_nodes) / model.width
        figures["placement"] = shards_figure(shares, network, f"Layer {layer} of the plan")
        figures |= pairs.figures(layer, shares)
        return View(layer, f"Layer {layer}", pack(figures))

    charts, figures = overview(contest)
    load, within = load_charts(network, True)
    inside = [load, shards_chart(model.num_experts), within, *pairs.charts]
    search, progress = search_section(plan.evidence, f"Modelled, {plan.options.accounting} accounting")
    sections = [
        Section("All layers", charts, notes=caveats(scored, bool(plan.inputs), evaluation.capacity)),
        Section("Inside", inside, notes=pairs.notes, menu="layer"),
        search,
        Section("The figures", table=_table(evaluation), notes=_notes(evaluation) + sources(scored)),
    ]
    subtitle = (
        f"{len(layers)} of {counted(len(model.moe_layers), 'MoE layer')}, {model.num_experts} experts, "
        f"top-{model.top_k}. {hardware.tflops:g} TFLOPS a node, {hardware.link_bandwidth:g} GB/s a link. "
        f"Batches of {counted(options.batch, f'{options.phase} token')}."
    )
    views = workers.map(view, layers, "Pictures")
    title = f"{model.name} on {hardware.topology}"
    return Page(title, subtitle, _headlines(evaluation, best), sections, figures | progress, views), evaluation


def usage(label: str, shards: Shards, timer: Timer) -> Usage:
    prices, batches = timer.prices, timer.batches
    columns = shards.columns(prices.num_nodes)
    messages, _ = link_loads(columns > 0, shards.leaders, batches, prices)
    links_us = messages * prices.network.slowdown * prices.round_trip_us
    nodes_us = timer.expert_us @ (columns / prices.width)
    return Usage(label, batches.weights, nodes_us, links_us, float(batches.weights @ nodes_us.max(axis=1)))


def _label(row: Row) -> str:
    return row.label + ("" if row.fits else " (does not fit)")


def _places(evaluation: Evaluation) -> int:
    return max(decimals(evaluation.plan.total_us, 3), 1)


def _headlines(evaluation: Evaluation, best: Row) -> list[tuple[str, str]]:
    plan = evaluation.plan
    doubt = " (within the noise)" * (0 < abs(best.over_plan - 1) < best.over_plan_error)
    memory = f"{plan.fullest_over_mean:.2f}x the mean" if plan.fits else "which does not fit"
    return [
        (f"{plan.total_us:,.{_places(evaluation)}f} µs", "modelled time per MoE layer"),
        (f"{best.over_plan:.2f}x", f"as fast as the best baseline: {_label(best)}{doubt}"),
        (f"{plan.total_us / evaluation.floor.total_us:.2f}x", "the floor: perfect balance, no traffic"),
        (memory_text(plan.fullest_node_gb, plan.fullest_node_gb), f"on the fullest node, {memory}"),
    ]


def _fullest(row: Row, plan: Row) -> str:
    return f"{memory_text(row.fullest_node_gb, plan.fullest_node_gb)}, {row.fullest_over_mean:.2f}x the mean"


def _table(evaluation: Evaluation) -> Table:
    plan, places = evaluation.plan, _places(evaluation)
    rows = [
        [
            _label(row),
            *(f"{value:,.{places}f}" for value in (row.compute_us, row.traffic_us)),
            f"{row.total_us:,.{places}f} ± {rounded_up(row.total_error_us, places)}",
            "" if row is plan else f"{row.over_plan:.2f}x",
            "" if row is evaluation.floor else _fullest(row, plan),
        ]
        for row in (plan, *evaluation.baselines, evaluation.floor)
    ]
    return Table(["Modelled µs per layer", "Compute", "Traffic", "Total", "Over plan", "Fullest node"], rows)


def _notes(evaluation: Evaluation) -> list[str]:
    notes = [
        f"Times come from the simulator, not from hardware. Accounting: {evaluation.options.accounting} "
        f"({evaluation.meeting}, {evaluation.reduction}). ± is two standard errors."
    ]
    if any(each.generated for each in evaluation.workloads):
        notes.append("Co-activation is unknown for loads: traffic assumes independent choices.")
    return notes
