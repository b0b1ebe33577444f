"""The page for a batch's summary: every job, and how the figures change along each swept setting."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import cycle, product
from typing import TypeVar

import numpy as np

from ..formats.summary import Axis, Entry, Result, Summary
from .page import Chart, Page, Section, Table, View, pack
from .style import (
    BALANCE,
    BLUE,
    INK,
    MOST_ROWS,
    MUTED,
    ORANGE,
    SERIES,
    TIME,
    Spec,
    axis,
    colour_bar,
    counted,
    decimals,
    figure,
    named_rows,
    shortened,
    text,
)

Key = TypeVar("Key", bound=Hashable)
Solved = tuple[Entry, Result]

# Each setting's title, and how one of its values is written.
_AXES: dict[Axis, tuple[str, str]] = {
    "topology": ("Topology", "{}"),
    "tflops": ("TFLOPS per node", "{:g} TFLOPS"),
    "link_bandwidth": ("Link bandwidth, GB/s", "{:g} GB/s"),
    "batch": ("Tokens per batch", "batch {}"),
    "slots": ("Slots", "{} slots"),
}


def sweep_page(summary: Summary, name: str) -> Page:
    solved = [(job, job.result) for job in summary.jobs if job.result]
    by_input, swept = _grouped(solved, lambda job: job.input), summary.swept
    prefix = (
        "Modelled" + f", {summary.accounting} accounting" * bool(summary.accounting) + "; " if _timed(solved) else ""
    )

    def basis(jobs: Sequence[Solved]) -> str:
        bases = {result.basis for _, result in jobs}
        return prefix + ("held-out", "partly IN-SAMPLE", "IN-SAMPLE")[("in-sample" in bases) + (bases == {"in-sample"})]

    sections, figures, views = [], {}, []
    if solved and swept:
        caption = "Solid lines are plans, and dotted ones the best baseline at that setting."
        charts = [Chart(f"by-{each}".replace("_", "-"), _AXES[each][0], caption) for each in swept]
        charts.append(Chart("settings", "Every setting", _bars_caption(solved), wide=True))
        for number, (label, jobs) in enumerate(by_input.items(), 1):
            drawn = [_along(jobs, each, swept, basis(jobs)) for each in swept]
            drawn.append(_bars(jobs, [_describe(job, swept) for job, _ in jobs], basis(jobs)))
            views.append(View(number, label, pack({c.name: d for c, d in zip(charts, drawn, strict=True)})))
        sections.append(Section("The sweep, for", charts, menu="input"))
    if solved:
        caption = "The share of the best baseline's figure that the plan saves, on the same batches."
        charts = [Chart("gains", "Gain over the best baseline", caption, wide=True)]
        figures["gains"] = _gains(by_input, swept, basis(solved))
        if not swept:
            charts.insert(0, Chart("inputs", "Every input", _bars_caption(solved), wide=True))
            figures["inputs"] = _bars(solved, list(by_input), basis(solved))
        sections.append(Section("All inputs", charts))
    sections.append(Section("Jobs", table=_table(summary, _timed(solved)), notes=_failures(summary)))
    what = f"A sweep over {', '.join(swept).replace('_', ' ')}" if swept else "One setting"
    inputs = counted(len({job.input for job in summary.jobs}), "input")
    fixed = _fixed(summary)
    subtitle = f"{what}, placing {summary.kind} for {inputs}." + f" Every job: {fixed}." * bool(fixed)
    return Page(f"Batch {name}", subtitle, _headlines(summary, solved), sections, figures, views)


def _grouped(jobs: Sequence[Solved], key: Callable[[Entry], Key]) -> dict[Key, list[Solved]]:
    groups: dict[Key, list[Solved]] = {}
    for job in jobs:
        groups.setdefault(key(job[0]), []).append(job)
    return groups


def _timed(jobs: Sequence[Solved]) -> bool:
    return any(result.unit == "us" for _, result in jobs)


def _describe(job: Entry, axes: Sequence[Axis]) -> str:
    values = {each: getattr(job.setting, each) for each in axes}
    return ", ".join(_AXES[each][1].format(value) for each, value in values.items() if value is not None)


def _fixed(summary: Summary) -> str:
    axes = [each for each in _AXES if len({getattr(job.setting, each) for job in summary.jobs}) == 1]
    return _describe(summary.jobs[0], axes) if axes else ""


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
                cells[1], cells[3], cells[4] = best.label, f"{best.value:,.{places}f}", f"{best.gain:z.1%}"
        rows.append([job.input, *(_describe(job, [each]) for each in summary.swept), *cells])
    unit = "modelled µs" if timed else "balance"
    names = ["Input", *(each.replace("_", " ").capitalize() for each in summary.swept), "Scored", "Best baseline"]
    return Table([*names, f"Plan, {unit}", f"Baseline, {unit}", "Gain"], rows, len(names))


def _failures(summary: Summary) -> list[str]:
    return list(dict.fromkeys(f"Failed, {job.input}: {job.message}" for job in summary.jobs if job.status == "failed"))


def _along(jobs: Sequence[Solved], along: Axis, swept: Sequence[Axis], basis: str) -> Spec:
    """A line for each combination of the other settings."""
    others, named, data = [each for each in swept if each != along], along == "topology", []
    looks = cycle(product(("circle", "square", "diamond", "triangle-up"), SERIES))
    for (label, line), (symbol, colour) in zip(
        _grouped(jobs, lambda job: _describe(job, others)).items(), looks, strict=False
    ):
        line = line if named else sorted(line, key=lambda job: getattr(job[0].setting, along) or 0)
        x = [text(job.setting.topology or "") if named else getattr(job.setting, along) for job, _ in line]
        shared = {"type": "scatter", "mode": "lines+markers", "x": x, "legendgroup": label}
        data.append(shared | {
            "name": text(label or "Plan"), "y": [result.value for _, result in line],
            "error_y": {"array": [result.error for _, result in line], "thickness": 1, "width": 3},
            "line": {"color": colour}, "marker": {"symbol": symbol, "size": 7},
        })  # fmt: skip
        data.append(shared | {
            "name": text(f"{label}, best baseline" if label else "Best baseline"), "showlegend": not label,
            "y": [best.value if (best := result.best_baseline) else None for _, result in line],
            "line": {"color": colour if label else ORANGE, "dash": "dot", "width": 1.3},
            "marker": {"symbol": f"{symbol}-open", "size": 6},
        })  # fmt: skip
    values = [] if named else sorted({value for trace in data for value in trace["x"] if value})
    kind = "category" if named else "log" if values and values[-1] >= 4 * values[0] else "linear"
    xaxis = axis(_AXES[along][0], type=kind, **({} if named else {"tickvals": values, "tickformat": ",~g"}))
    yaxis = _objective(jobs, rangemode="tozero" if _timed(jobs) else "normal")
    legend = {"x": 1.02, "y": 1, "font": {"size": 11}, "tracegroupgap": 0}
    return figure(data, basis, 340, xaxis=xaxis, yaxis=yaxis, legend=legend, legend_px=0)


def _objective(jobs: Sequence[Solved], **more: object) -> Spec:
    return axis(TIME if _timed(jobs) else BALANCE, hoverformat=",.4~r", **more)


def _bars_caption(jobs: Sequence[Solved]) -> str:
    return "Bars are the plans: solid for compute, and pale for traffic." if _timed(jobs) else "1 is perfect."


def _bars(jobs: Sequence[Solved], labels: Sequence[str], basis: str) -> Spec:
    results, start = [result for _, result in jobs], 0 if _timed(jobs) else 1
    shared = {"y": list(range(len(jobs))), "hovertext": list(map(text, labels)), "hoverinfo": "x+text+name"}
    bar = shared | {"type": "bar", "orientation": "h", "width": 0.66, "base": start}
    whole = {"x": [each.value - start for each in results], "marker": {"color": BLUE, "opacity": 1 if start else 0.35}}
    data = [bar | whole | {"name": "Plan"}]
    if not start:
        data.append(
            bar | {"name": "Its compute", "x": [each.compute_us for each in results], "marker": {"color": BLUE}}
        )
    best = [each.best_baseline.value if each.best_baseline else None for each in results]
    marks = [("Best baseline", best, {"symbol": "diamond", "size": 9, "color": ORANGE})]
    if not start and any(floors := [each.floor for each in results]):
        marks.append(("Floor", floors, {"symbol": "line-ns", "size": 13, "line": {"color": INK, "width": 2}}))
    data += [shared | {"type": "scatter", "mode": "markers", "name": name, "x": x, "marker": m} for name, x, m in marks]
    return figure(data, basis, _height(len(jobs)), barmode="overlay", xaxis=_objective(jobs), yaxis=named_rows(labels))


def _gains(by_input: dict[str, list[Solved]], swept: Sequence[Axis], basis: str) -> Spec:
    """Inputs by settings; or settings by inputs, if that makes more rows, since rows have room for their labels."""
    gains = {
        (name, _describe(job, swept) or "Gain"): round(100 * best.gain, 1) if (best := result.best_baseline) else None
        for name, jobs in by_input.items()
        for job, result in jobs
    }
    if len({setting for _, setting in gains}) > len(by_input):
        gains = {(setting, name): gain for (name, setting), gain in gains.items()}
    rows, columns = (list(dict.fromkeys(each)) for each in zip(*gains, strict=True))
    reach = max(1.0, *(abs(gain or 0) for gain in gains.values()))
    matrix = {
        "type": "heatmap", "z": [[gains.get((row, column)) for column in columns] for row in rows],
        "hovertext": [[text(f"{row}; {column}") for column in columns] for row in rows], "hoverinfo": "text+z",
        "zmin": -reach, "zmax": reach, "colorscale": [(0, "#c8412b"), (0.5, "#f7f8fa"), (1, BLUE)],
        "colorbar": colour_bar("Gain, %"), "hoverongaps": False, "xgap": 2, "ygap": int(len(rows) <= MOST_ROWS),
    }  # fmt: skip
    if len(rows) <= MOST_ROWS and len(columns) <= 16:
        matrix["texttemplate"] = "%{z:.1f} %"
    ticks = {"tickvals": list(range(len(columns))), "ticktext": [text(shortened(each)) for each in columns]}
    xaxis = axis(showgrid=False, tickfont={"color": MUTED}, **ticks)
    return figure([matrix], basis, _height(len(rows)), xaxis=xaxis, yaxis=named_rows(rows), legend_px=0)


def _height(num_rows: int) -> int:
    return 130 + 22 * min(num_rows, MOST_ROWS)
