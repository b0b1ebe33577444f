"""How a batch's figures change along each swept setting."""

from collections.abc import Callable, Sequence
from itertools import cycle, product

from ..formats.summary import Axis, Entry, Result
from . import style
from .style import BLUE, MOST_ROWS, ORANGE, Spec, axis, figure, named_rows, text

Solved = tuple[Entry, Result]

# Each setting's title, and how one of its values is written.
AXES: dict[Axis, tuple[str, str]] = {
    "topology": ("Topology", "{}"),
    "tflops": ("TFLOPS per node", "{:g} TFLOPS"),
    "link_bandwidth": ("Link bandwidth, GB/s", "{:g} GB/s"),
    "batch": ("Tokens per batch", "batch {}"),
    "slots": ("Slots", "{} slots"),
}


def grouped(jobs: Sequence[Solved], key: Callable[[Entry], str]) -> dict[str, list[Solved]]:
    groups: dict[str, list[Solved]] = {}
    for job in jobs:
        groups.setdefault(key(job[0]), []).append(job)
    return groups


def is_timed(jobs: Sequence[Solved]) -> bool:
    return any(result.unit == "us" for _, result in jobs)


def describe(job: Entry, axes: Sequence[Axis]) -> str:
    values = {each: getattr(job.setting, each) for each in axes}
    return ", ".join(AXES[each][1].format(value) for each, value in values.items() if value is not None)


def along_figure(jobs: Sequence[Solved], along: Axis, swept: Sequence[Axis], basis: str) -> Spec:
    """A line for each combination of the other settings."""
    others, named = [each for each in swept if each != along], along == "topology"
    data: list[Spec] = []
    looks = cycle(product(("circle", "square", "diamond", "triangle-up"), style.SERIES))
    for (label, line), (symbol, colour) in zip(
        grouped(jobs, lambda job: describe(job, others)).items(), looks, strict=False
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
    xaxis = axis(AXES[along][0], type=kind, **({} if named else {"tickvals": values, "tickformat": ",~g"}))
    yaxis = _objective(jobs, rangemode="tozero" if is_timed(jobs) else "normal")
    legend = {"x": 1.02, "y": 1, "font": {"size": 11}, "tracegroupgap": 0}
    return figure(data, basis, 340, xaxis=xaxis, yaxis=yaxis, legend=legend, legend_px=0)


def _objective(jobs: Sequence[Solved], **more: object) -> Spec:
    return axis(style.TIME if is_timed(jobs) else style.BALANCE, hoverformat=",.4~r", **more)


def bars_caption(jobs: Sequence[Solved]) -> str:
    return "Bars are the plans: solid for compute, and pale for traffic." if is_timed(jobs) else "1 is perfect."


def bars_figure(jobs: Sequence[Solved], labels: Sequence[str], basis: str) -> Spec:
    results, start = [result for _, result in jobs], 0 if is_timed(jobs) else 1
    shared = {"y": list(range(len(jobs))), "hovertext": list(map(text, labels)), "hoverinfo": "x+text+name"}
    bar = shared | {"type": "bar", "orientation": "h", "width": 0.66, "base": start}
    whole = {"x": [each.value - start for each in results], "marker": {"color": BLUE if start else style.BLUES[1]}}
    data = [bar | whole | {"name": "Plan"}]
    if not start:
        data.append(
            bar | {"name": "Its compute", "x": [each.compute_us for each in results], "marker": {"color": BLUE}}
        )
    best = [each.best_baseline.value if each.best_baseline else None for each in results]
    marks = [("Best baseline", best, {"symbol": "diamond", "size": 9, "color": ORANGE})]
    if not start and any(floors := [each.floor for each in results]):
        marks.append(("Floor", floors, {"symbol": "line-ns", "size": 13, "line": {"color": style.INK, "width": 2}}))
    data += [shared | {"type": "scatter", "mode": "markers", "name": name, "x": x, "marker": m} for name, x, m in marks]
    return figure(data, basis, _height(len(jobs)), barmode="overlay", xaxis=_objective(jobs), yaxis=named_rows(labels))


def gains_figure(by_input: dict[str, list[Solved]], swept: Sequence[Axis], basis: str) -> Spec:
    """Inputs by settings; or settings by inputs, if that makes more rows, since rows have room for their labels."""
    gains = {
        (name, describe(job, swept) or "Gain"): round(100 * best.gain, 1) if (best := result.best_baseline) else None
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
        "colorbar": style.colour_bar("Gain, %"), "hoverongaps": False, "xgap": 2, "ygap": int(len(rows) <= MOST_ROWS),
    }  # fmt: skip
    if len(rows) <= MOST_ROWS and len(columns) <= 16:
        matrix["texttemplate"] = "%{z:.1f} %"
    ticks = {"tickvals": list(range(len(columns))), "ticktext": [text(style.shortened(each)) for each in columns]}
    xaxis = axis(showgrid=False, tickfont={"color": style.MUTED}, **ticks)
    return figure([matrix], basis, _height(len(rows)), xaxis=xaxis, yaxis=named_rows(rows), legend_px=0)


def _height(num_rows: int) -> int:
    return 130 + 22 * min(num_rows, MOST_ROWS)
