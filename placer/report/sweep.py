"""The page for a batch's summary."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ..core.wording import counted, decimals
from ..formats.summary import Summary
from .page import Chart, Page, Section, Table, View, pack
from .style import gain_text
from .sweep_figures import (
    AXES,
    Solved,
    along_figure,
    bars_caption,
    bars_figure,
    describe,
    gains_figure,
    grouped,
    is_timed,
)


def sweep_page(summary: Summary, name: str) -> Page:
    solved = [(job, job.result) for job in summary.jobs if job.result]
    by_input, swept = grouped(solved, lambda job: job.input), summary.swept
    method = "Modelled" if is_timed(solved) else "Counted in tokens"
    method += f", {summary.accounting} accounting" if summary.accounting else ""

    def basis(jobs: Sequence[Solved]) -> str:
        bases = {result.basis for _, result in jobs}
        data = "IN-SAMPLE" if bases == {"in-sample"} else "partly IN-SAMPLE" if "in-sample" in bases else "held-out"
        models = {result.model for _, result in jobs}
        return f"{method}; {data} data" + (f" of {model}" if len(models) == 1 and (model := models.pop()) else "")

    sections, figures, views = [], {}, []
    if solved and swept:
        caption = "Solid lines are plans, with two standard errors. Dotted ones are each setting's best baseline."
        charts = [Chart(f"by-{each}".replace("_", "-"), AXES[each][0], caption) for each in swept]
        charts.append(Chart("settings", "Every setting", bars_caption(solved), wide=True))
        for number, (label, jobs) in enumerate(by_input.items(), 1):
            drawn = [along_figure(jobs, each, swept, basis(jobs)) for each in swept]
            drawn.append(bars_figure(jobs, [describe(job, swept) for job, _ in jobs], basis(jobs)))
            views.append(View(number, label, pack({c.name: d for c, d in zip(charts, drawn, strict=True)})))
        sections.append(Section("The sweep, for", charts, menu="input"))
    if solved:
        caption = "The share of the best baseline's figure that the plan saves, on the same batches."
        charts = [Chart("gains", "Gain over the best baseline", caption, wide=True)]
        figures["gains"] = gains_figure(by_input, swept, basis(solved))
        if not swept:
            charts.insert(0, Chart("inputs", "Every input", bars_caption(solved), wide=True))
            figures["inputs"] = bars_figure(solved, list(by_input), basis(solved))
        sections.append(Section("All inputs", charts))
    sections.append(Section("Jobs", table=_table(summary, is_timed(solved)), notes=_failures(summary)))
    what = f"A sweep over {', '.join(swept).replace('_', ' ')}" if swept else "One setting"
    inputs = counted(len({job.input for job in summary.jobs}), "input")
    fixed = _fixed(summary)
    subtitle = f"{what}, placing {summary.kind} for {inputs}." + f" Every job: {fixed}." * bool(fixed)
    return Page(f"Batch results: {name}", subtitle, _headlines(summary, solved), sections, figures, views)


def _fixed(summary: Summary) -> str:
    axes = [each for each in AXES if len({getattr(job.setting, each) for job in summary.jobs}) == 1]
    return describe(summary.jobs[0], axes) if axes else ""


def _headlines(summary: Summary, solved: Sequence[Solved]) -> list[tuple[str, str]]:
    statuses = Counter(job.status for job in summary.jobs)
    others = "".join(f", {statuses[each]:,} {each}" for each in ("failed", "pending") if statuses[each])
    headlines = [(f"{len(solved):,} of {len(summary.jobs):,}", f"jobs solved{others}")]
    if gains := [best.gain for _, result in solved if (best := result.best_baseline)]:
        headlines.append((f"{np.median(gains):z.1%}", "median gain over the best baseline"))
        headlines.append((f"{min(gains):z.1%} to {max(gains):z.1%}", "least and greatest gain"))
    return headlines


def _table(summary: Summary, timed: bool) -> Table:
    rows = []
    for job in summary.jobs:
        result, cells = job.result, [job.status, "", "", "", ""]
        if result:
            places = max(decimals(result.value, 3), 1) if timed else 3
            cells[:4] = result.basis, "", f"{result.value:,.{places}f}", ""
            if best := result.best_baseline:
                cells[1], cells[3], cells[4] = (
                    best.label,
                    f"{best.value:,.{places}f}",
                    gain_text(best.gain, best.gain_error),
                )
        rows.append([job.input, *(describe(job, [each]) for each in summary.swept), *cells])
    unit = "modelled µs" if timed else "balance"
    names = ["Input", *(each.replace("_", " ").capitalize() for each in summary.swept), "Scored", "Best baseline"]
    return Table([*names, f"Plan, {unit}", f"Baseline, {unit}", "Gain"], rows, len(names))


def _failures(summary: Summary) -> list[str]:
    return list(dict.fromkeys(f"Failed, {job.input}: {job.message}" for job in summary.jobs if job.status == "failed"))
