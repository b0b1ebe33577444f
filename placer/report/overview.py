"""The plan against the baselines and the floor, over all layers."""

from collections.abc import Sequence

from ..core.wording import decimals
from .findings import Contender, Contest
from .page import Chart
from .style import BALANCE, INK, MUTED, SERIES, TIME, Spec, axis, figure, named_rows, rounded, text

_MOST_DOTS = 256


def overview(contest: Contest) -> tuple[list[Chart], dict[str, Spec]]:
    what = "Time" if contest.timed else "Balance"
    parts = (
        "Solid is compute on the slowest node, and pale is dispatch and combine." if contest.timed else "1 is perfect."
    )
    whiskers = " Whiskers are two standard errors." if contest.plan.error is not None else ""
    charts = [(Chart("comparison", "The plan and the baselines", parts + whiskers), _comparison(contest))]
    if len(contest.plan.by_batch) > 1:
        caption = "Each batch, averaged over layers. Boxes hold the middle half, and whiskers reach the extremes."
        charts.append((Chart("batches", "Spread over batches", caption), _spread(contest)))
    caption = "Click a layer to look inside it."
    charts.append((Chart("layers", f"{what} by layer", caption, wide=len(charts) == 2), _by_layer(contest)))
    if len(contest.workloads) > 1:
        caption = "A batch is drawn from one workload."
        charts.append((Chart("workloads", f"{what} by workload", caption, wide=True), _by_workload(contest)))
    return [chart for chart, _ in charts], {chart.name: drawn for chart, drawn in charts}


def _coloured(contest: Contest) -> list[tuple[Contender, str]]:
    return [*zip(contest.placements, SERIES, strict=False), *([(contest.floor, MUTED)] if contest.floor else [])]


def _objective(contest: Contest, **more: object) -> Spec:
    return axis(TIME if contest.timed else BALANCE, hoverformat=f",.{_places(contest)}f", **more)


def _places(contest: Contest) -> int:
    return max(decimals(contest.plan.value, 3), 1) if contest.timed else 4 if contest.plan.error is None else 3


def _comparison(contest: Contest) -> Spec:
    rows, colours = zip(*_coloured(contest), strict=True)
    # Balance cannot be below 1, so its bars start there.
    start, places = 0 if contest.timed else 1, _places(contest)
    solid = [row.compute_us if contest.timed else row.value - start for row in rows]
    ends = [row.value + (row.error or 0) for row in rows]
    bar = {"type": "bar", "orientation": "h", "width": 0.62, "y": list(range(len(rows)))}
    data = [bar | {"name": "Compute" if contest.timed else "", "x": solid, "base": start, "marker": {"color": colours}}]
    if contest.timed:
        traffic = [row.value - row.compute_us for row in rows]
        hover = {"customdata": traffic, "hovertemplate": f"%{{customdata:,.{places}f}}"}
        pale = {"color": colours, "opacity": 0.35}
        data.append(bar | hover | {"name": "Traffic", "x": traffic, "base": solid, "marker": pale})
    totals = {"type": "scatter", "y": bar["y"], "hoverinfo": "skip", "mode": "text"}
    errors = {"array": [row.error for row in rows], "color": INK, "thickness": 1, "width": 3}
    labels = [f"  {row.value:,.{places}f}" for row in rows]
    data.append(totals | {"x": [row.value for row in rows], "error_x": errors})
    data.append(totals | {"x": ends, "text": labels, "textposition": "middle right"})
    reach = [start, start + 1.16 * max(max(ends) - start, 1e-4)]
    return _rows_figure(data, contest, rows, barmode="overlay", xaxis=_objective(contest, range=reach))


def _spread(contest: Contest) -> Spec:
    data = []
    for position, (row, colour) in enumerate(zip(contest.placements, SERIES, strict=False)):
        box = {"type": "box", "name": text(row.label), "x": rounded(row.by_batch, 5), "y0": position, "width": 0.62}
        box |= {"orientation": "h", "boxpoints": False, "line": {"color": colour, "width": 1.5}, "hoverinfo": "x"}
        data.append(box)
        if len(row.by_batch) <= _MOST_DOTS:
            # Spread by the golden ratio, since Plotly's own dots would cut the whiskers short.
            rows = [position + 0.4 * (index * 0.618 % 1 - 0.5) for index in range(len(row.by_batch))]
            dots = {"type": "scatter", "mode": "markers", "marker": {"color": colour, "size": 3.5, "opacity": 0.6}}
            data.append(dots | {"x": box["x"], "y": rounded(rows), "hoverinfo": "skip"})
    return _rows_figure(data, contest, contest.placements, xaxis=_objective(contest))


def _rows_figure(data: list[Spec], contest: Contest, rows: Sequence[Contender], **layout: object) -> Spec:
    yaxis = named_rows([row.label for row in rows])
    return figure(
        data,
        contest.basis,
        max(42 * len(_coloured(contest)) + 50, 230),
        legend_px=0,
        showlegend=False,
        yaxis=yaxis,
        **layout,
    )


def _by_layer(contest: Contest) -> Spec:
    data = [
        {
            "type": "scatter",
            "mode": "lines+markers",
            "name": text(row.label),
            "x": list(row.by_layer),
            "y": list(row.by_layer.values()),
            "line": {"color": colour, "width": 2.5 if row is contest.plan else 1.5}
            | ({"dash": "dot"} if row is contest.floor else {}),
            "marker": {"size": 6 if row is contest.plan else 4},
            "zorder": int(row is contest.plan),
        }
        for row, colour in _coloured(contest)
    ]
    first, last = min(contest.plan.by_layer), max(contest.plan.by_layer)
    layers = axis("Decoder layer", showgrid=False, dtick=(last - first) // 32 + 1, range=[first - 0.5, last + 0.5])
    yaxis = _objective(contest, **({} if contest.timed else {"autorangeoptions": {"include": 1}}))
    return figure(data, contest.basis, 340, hovermode="x unified", xaxis=layers, yaxis=yaxis)


def _by_workload(contest: Contest) -> Spec:
    start, rows = 0 if contest.timed else 1, _coloured(contest)
    bar = {"type": "bar", "orientation": "h", "base": start, "hovertemplate": "%{x}"}
    data = [
        # A workload without tokens in these layers has the value 0.
        bar
        | {
            "name": text(row.label),
            "x": [max(each - start, 0) for each in row.by_workload],
            "marker": {"color": colour},
        }
        for row, colour in rows
    ]
    height = 110 + len(contest.workloads) * (14 + 11 * len(rows))
    return figure(data, contest.basis, height, xaxis=_objective(contest), yaxis=named_rows(contest.workloads))
