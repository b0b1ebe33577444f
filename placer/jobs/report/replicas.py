"""The report on a plan of replicas."""

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.cluster import Cluster
from ...core.parallel import Workers
from ...core.replicas import ReplicaPlan
from ...core.wording import counted
from ...cost.replicas.demand import TokenDemand, TracedStepDemand
from ...cost.replicas.dispatch import Replicas
from ...cost.replicas.score import Marks, Scorer
from ...cost.replicas.timing import Flows
from ...report import floorplan
from ...report.findings import Contender, Contest, Usage
from ...report.loads import load_charts, load_figures
from ...report.overview import overview
from ...report.page import Page, Section, Table, View, pack
from ...report.search import search_section
from ...report.slots import SLOTS, slots_figure
from ...report.style import BLUE, SERIES, gain_text
from ..replicas.results import Gain, ReplicaEvaluation, ReplicaRow
from ..replicas.study import Entry, ReplicaStudy
from .common import Scored, caveats, require_baseline, require_drawable, short_basis, short_names, sources
from .pairs import Pairs


def replicas_page(
    plan: ReplicaPlan, study: ReplicaStudy, before: str | None, workers: Workers
) -> tuple[Page, ReplicaEvaluation]:
    fleet, timed = study.problem.fleet, study.cluster is not None
    require_drawable(len(study.layers), plan.num_experts, 0)
    rivals = {str(name): layers for name, layers in study.baselines(workers).items()}
    require_baseline(before, list(rivals))
    evaluation = study.evaluate(plan.layers, list(rivals.items()), workers)
    # Totals are a single step, so the pictures show batches sampled from them, as the gains do.
    exam = study.estimate or study.test
    entries = {name: Entry(layers) for name, layers in {"plan": plan.layers, **rivals}.items()}
    marks = study.measure(entries, workers, exam)
    layers = [layer for layer in study.layers if layer not in evaluation.idle_layers]

    scored = [Scored(each.name, each.basis, each.unit, each.scored, each.total) for each in evaluation.workloads]
    basis = f"{_method(study.cluster)}; {short_basis(scored, len(exam.workload))}"
    ours, *others = (_contender(row, marks[row.name], study) for row in (evaluation.plan, *evaluation.baselines))
    contest = Contest(ours, others, None, timed, short_names(scored), basis)
    best = evaluation.baselines[int(np.argmin([each.value for each in others]))]
    rival = next((row for row in evaluation.baselines if row.name == before), best)
    colours = (SERIES[1 + evaluation.baselines.index(rival)], BLUE)
    servers = floorplan.of_cluster(fleet.num_ranks, fleet.num_servers, timed)
    demands = zip((each.whole for each in study.parts), study.problem.shares, strict=True)
    traces = [(each.trace, share) for each, share in demands if isinstance(each, TokenDemand | TracedStepDemand)]
    pairs = Pairs(traces, plan.num_experts)

    def view(layer: int) -> View:
        scorer, ranks = exam.layer(layer), plan.layers[layer]
        usages = [usage(rival.label, rivals[rival.name][layer], scorer, study), usage("Plan", ranks, scorer, study)]
        heading, shares = f"Layer {layer}. {basis}", _shares(ranks, study)
        figures = load_figures(servers, usages, colours, timed, heading)
        loads = (scorer.weights @ scorer.fractions)[ranks] * shares * fleet.num_ranks
        figures[SLOTS.name] = slots_figure(ranks, loads, fleet.ranks_per_server, heading)
        holdings = np.zeros((plan.num_experts, fleet.num_ranks))
        holdings[ranks, np.arange(fleet.num_ranks)[:, None]] = 1
        return View(layer, f"Layer {layer}", pack(figures | pairs.figures(layer, holdings)))

    charts, figures = overview(contest)
    search, progress = search_section(plan.evidence, _method(plan.cluster))
    load, within = load_charts(servers, timed)
    sections = [
        Section("All layers", charts, notes=caveats(scored, bool(plan.inputs), evaluation.capacity)),
        Section("Inside", [load, SLOTS, within, *pairs.charts], notes=pairs.notes, menu="layer"),
        search,
        Section("The figures", table=_table(evaluation), notes=_notes(evaluation) + sources(scored)),
    ]
    options, model = evaluation.options, evaluation.model
    title = f"{model.name if model else 'Replicas'} on {counted(fleet.num_ranks, 'rank')}"
    batch = f" Batches of {counted(evaluation.batch, f'{options.phase} token')}." if evaluation.batch else ""
    subtitle = (
        f"{counted(len(layers), 'layer')}, {plan.num_experts} experts in {fleet.num_slots} slots, "
        f"{counted(fleet.num_servers, 'server')}. Dispatch: {options.dispatch}"
        f"{f', for {options.runtime}' if options.runtime else ''}.{batch}"
    )
    views = workers.map(view, layers, "Pictures")
    return Page(title, subtitle, _headlines(evaluation, best), sections, figures | progress, views), evaluation


def usage(label: str, ranks: Ints, scorer: Scorer, study: ReplicaStudy) -> Usage:
    fleet, prices = study.problem.fleet, study.problem.prices
    if prices is None:
        loads = np.einsum("brs,rs->br", scorer.fractions[:, ranks], _shares(ranks, study))
        balance = float(scorer.weights @ scorer.figures(ranks, fleet).balance)
        return Usage(label, scorer.weights, loads * fleet.num_ranks, None, balance)
    choices, bounds, scale = scorer.tokens
    flows = Flows.of(fleet, Replicas.of(ranks, fleet), choices, bounds)
    links = [flows.links * prices.link_us, flows.network * prices.network_us][: 1 + (fleet.num_servers > 1)]
    links_us = np.stack(links, axis=1).reshape(len(scale), -1) * scale[:, None]
    ranks_us = flows.rank_us(prices, scale)
    return Usage(label, scorer.weights, ranks_us, links_us, float(scorer.weights @ ranks_us.max(axis=1)))


def _method(cluster: Cluster | None) -> str:
    return f"Modelled, on {cluster.name}" if cluster else "Counted in tokens"


def _shares(ranks: Ints, study: ReplicaStudy) -> Floats:
    """The expected share of its expert's tokens that each slot gets, [ranks, slots per rank]."""
    replicas = Replicas.of(ranks, study.problem.fleet)
    return replicas.shares[np.argsort(replicas.slots)].reshape(ranks.shape)


def _contender(row: ReplicaRow, marks: Marks, study: ReplicaStudy) -> Contender:
    weighted, busy = marks.weights * marks.objective, marks.weights.sum(axis=0) > 0
    by_layer = {layer: float(value) for layer, value in zip(study.layers, weighted.sum(axis=1), strict=True) if value}
    return Contender(
        row.label, marks.mean(marks.objective), marks.error(marks.objective), row.compute_us, by_layer,
        marks.by_workload(marks.objective), weighted.sum(axis=0)[busy] / marks.weights.sum(axis=0)[busy],
    )  # fmt: skip


def _headlines(evaluation: ReplicaEvaluation, best: ReplicaRow) -> list[tuple[str, str]]:
    plan, headlines = evaluation.plan, []
    if plan.total_us is not None:
        headlines.append((f"{plan.total_us:,.1f} µs", "modelled time per MoE layer"))
    if plan.batch_balance is None:
        headlines.append((_balance(plan), "busiest rank's tokens over the mean"))
    else:
        headlines.append((f"{plan.batch_balance:.3f}", "busiest rank's tokens over the mean, estimated for batches"))
        headlines.append((_balance(plan), "the same on the totals"))
    for row in evaluation.baselines:
        if row.gain and (row is best or row.name == "default"):
            doubt = f" ({row.gain.verdict})" * (row.gain.verdict != "better")
            whom = f"the best baseline: {row.label}" if row is best else "the default layout"
            headlines.append((f"{row.gain.value:z.1%}", f"gain over {whom}{doubt}"))
    return headlines


def _balance(row: ReplicaRow) -> str:
    return f"{row.balance:.{4 if row.balance_error is None else 3}f}"


def _gain(gain: Gain | None) -> str:
    return gain_text(gain.value, gain.error) if gain else ""


def _table(evaluation: ReplicaEvaluation) -> Table:
    rows = [evaluation.plan, *evaluation.baselines]
    optional = {
        "batch_balance": ("Estimate for batches", ".3f"),
        "leaving": ("Served by another server", ".1%"),
        "crossings": ("Cross-server messages a token", ".2f"),
        "total_us": ("Modelled µs per layer", ",.1f"),
        "duplicates": ("Duplicates on a rank", ","),
    }
    shown = {field: column for field, column in optional.items() if getattr(rows[0], field) is not None}
    cells = [
        [row.label, _balance(row), *(format(getattr(row, name), shown[name][1]) for name in shown), _gain(row.gain)]
        for row in rows
    ]
    return Table(["", "Balance", *(header for header, _ in shown.values()), "Plan's gain"], cells)


def _notes(evaluation: ReplicaEvaluation) -> list[str]:
    plan = evaluation.plan
    aim = "modelled time" if plan.total_us else "balance" if plan.batch_balance is None else "the estimate for batches"
    notes = [
        "Balance is the busiest rank's tokens over the mean rank's; 1 is perfect. "
        f"Gains are in {aim}, on the same batches. ± is two standard errors."
    ]
    if evaluation.idle_layers:
        notes.append(f"Layers without tokens, which are not scored: {', '.join(map(str, evaluation.idle_layers))}.")
    return notes + evaluation.notes
