"""One layer's load on nodes and links, before and after."""

from collections.abc import Sequence

import numpy as np

from ..core.arrays import Floats
from ..core.wording import decimals
from .findings import Usage
from .floorplan import Floorplan
from .matrices import HEIGHT_PX
from .page import Chart
from .panels import Panels, lines
from .style import BLUES, BUS, HEAT, INSIDE, Spec, axis, blend, colour_bar, figure, rounded, scale, text

_TITLES = {True: "Compute, µs", False: "Tokens over the mean"}  # By whether the nodes are timed.
_TRAFFIC = "Traffic, µs"
_SHADES = 16
_SMALLEST_LABELLED_PX = 26


def load_charts(plan: Floorplan, timed: bool) -> list[Chart]:
    noun, linked = plan.noun.lower(), len(plan.wires) > 0
    squares = f"each {noun}'s compute time" if timed else f"each {noun}'s tokens over the mean {noun}'s"
    caption = f"Squares are {squares}, averaged over batches."
    if linked:
        caption += " Lines are the time that a link's busier direction spends on dispatch and combine."
    if len(plan.buses):
        caption += " The line below a GPU leads to its server's switch, and any to its right to the network."
    slowest = f"{noun} and link" if linked else noun
    within = f"A batch waits for its busiest {slowest}, at the left. Averages over batches hide that."
    return [
        Chart("load", f"Load on {noun}s and links" if linked else f"Load on {noun}s", caption, wide=True),
        Chart("busiest", "Within a batch", within),
    ]


def load_figures(
    plan: Floorplan, usages: Sequence[Usage], colours: Sequence[str], timed: bool, basis: str
) -> dict[str, Spec]:
    """The figures of `load_charts`."""
    ranked = {(f"{plan.noun}s", _TITLES[timed]): [usage.in_order(usage.nodes) for usage in usages]}
    if len(plan.wires):
        links = [usage.in_order(usage.links) for usage in usages if usage.links is not None]
        ranked["Directed links", _TRAFFIC] = links
    return {"load": _map(plan, usages, timed, basis), "busiest": _ranked(usages, ranked, colours, basis)}


def _map(plan: Floorplan, usages: Sequence[Usage], timed: bool, basis: str) -> Spec:
    panels = Panels(plan, len(usages))
    nodes = np.array([usage.weights @ usage.nodes for usage in usages])
    wires = np.array([
        np.empty(0) if usage.links is None else (usage.weights @ usage.links)[plan.wire_links].max(axis=1)
        for usage in usages
    ])  # fmt: skip
    # Both panels share their scales, or they could not be compared.
    node_top, wire_top = float(nodes.max()), float(wires.max(initial=0)) or 1.0
    # A narrower range would make noise look like imbalance.
    span = {"cmin": min(nodes.min(), 0.8 * nodes.mean()), "cmax": max(node_top, 1.2 * nodes.mean())}
    traces = [
        [lines(plan.buses, BUS, 1), *_wires(panels, wire, wire_top), panels.switches(), _nodes(panels, node, node_top)]
        for node, wire in zip(nodes, wires, strict=True)
    ]
    headings = [
        _heading(when, usage, plan.noun, timed) for when, usage in zip(("Before", "After"), usages, strict=True)
    ]
    below = {"orientation": "h", "len": 0.3, "y": 0, "yanchor": "top"}
    node_bar = colour_bar(_TITLES[timed], x=0.33 if wires.size else 0.5, **below)
    wire_bar = colour_bar(_TRAFFIC, x=0.67, **below)
    return panels.figure(
        traces, headings, basis, foot_px=50, showlegend=False,
        coloraxis={"colorscale": scale(BLUES), "colorbar": node_bar} | span,
        coloraxis2={"colorscale": scale(HEAT), "cmin": 0, "cmax": wire_top, "colorbar": wire_bar},
    )  # fmt: skip


def _heading(when: str, usage: Usage, noun: str, timed: bool) -> str:
    node = usage.busiest_node
    peaks = f"{noun.lower()} {node:,.{decimals(node, 3)}f} µs" if timed else f"{noun.lower()} {node:.3f}"
    if usage.links is not None and usage.links.size:
        link = usage.in_order(usage.links)[0]
        peaks += f", link {link:,.{decimals(link, 3)}f} µs"
    return f"{when}: <b>{text(usage.label)}</b><br>A batch's busiest {peaks}"


def _nodes(panels: Panels, loads: Floats, top: float) -> Spec:
    plan = panels.plan
    trace = panels.squares(plan.side) | {
        "marker": {"color": rounded(loads), "coloraxis": "coloraxis", "line": {"width": 0}},
        "hovertemplate": plan.noun + " %{pointNumber}: %{marker.color}<extra></extra>",
    }
    if plan.side * panels.unit_px < _SMALLEST_LABELLED_PX:
        return trace
    labels = [f"{load:.{decimals(top, 3)}f}" for load in loads]
    return trace | INSIDE | {"text": labels, "textangle": 0}


def _wires(panels: Panels, loads: Floats, top: float) -> list[Spec]:
    """A trace has one line colour, so wires are grouped by shade. Hidden dots on them answer the pointer."""
    plan = panels.plan
    if not len(loads):
        return []
    shade = np.rint(loads / top * _SHADES)
    widest_px = np.clip(0.2 * panels.unit_px, *((1.2, 4) if len(plan.switches) else (2.5, 11)))
    traces = [
        lines(plan.wires[shade == each], blend(HEAT, each / _SHADES), widest_px * (0.3 + 0.7 * each / _SHADES))
        for each in np.unique(shade).tolist()
    ]
    x, y = rounded(plan.wires.mean(axis=1).T, 5)
    marker = {"color": rounded(loads, 3), "coloraxis": "coloraxis2", "opacity": 0, "size": 4}
    hover = {"text": plan.wire_names, "hovertemplate": "%{text}: %{marker.color} µs<extra></extra>"}
    return [*traces, {"type": "scatter", "mode": "markers", "x": x, "y": y, "marker": marker, **hover}]


def _ranked(
    usages: Sequence[Usage], ranked: dict[tuple[str, str], list[Floats]], colours: Sequence[str], basis: str
) -> Spec:
    """A panel for each of `ranked`, whose keys name what is ranked, and by what."""
    data: list[Spec] = []
    axes: Spec = {}
    for index, ((things, title), loads) in enumerate(ranked.items()):
        suffix = "2" if index else ""
        data += [
            {
                "type": "scatter", "mode": "lines+markers" if len(each) <= 32 else "lines", "x0": 1, "y": rounded(each),
                "name": text(usage.label), "legendgroup": colour, "showlegend": not index, "marker": {"size": 4},
                "line": {"color": colour, "width": 2}, "xaxis": f"x{suffix}", "yaxis": f"y{suffix}",
            }
            for usage, each, colour in zip(usages, loads, colours, strict=True)
        ]  # fmt: skip
        axes[f"xaxis{suffix}"] = axis(f"{things}, from a batch's busiest to its idlest", showgrid=False)
        axes[f"yaxis{suffix}"] = axis(title)
    grid = {"rows": len(ranked), "columns": 1, "pattern": "independent", "ygap": 0.3}
    return figure(data, basis, HEIGHT_PX, hovermode="x unified", grid=grid, **axes)
