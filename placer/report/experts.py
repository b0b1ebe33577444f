"""Which expert sits where in one layer."""

import colorsys
from string import ascii_letters

import numpy as np

from ..core.arrays import Floats, Ints
from .floorplan import Floorplan
from .matrices import holdings_figure
from .page import Chart
from .panels import Panels, lines
from .style import BLUES, BUS, INSIDE, RULE, SERIES, Spec, axis, figure, named_rows, rounded

_REGION_NAMES = (ascii_letters[26:] + ascii_letters[:26])[:40]
_SIDE = 0.84
_MOST_LABELS = 600
_MOST_LEVEL_LABELS = 28  # In one region's row. More are turned on their side.

SLOTS = Chart(
    "placement",
    "Which expert sits where",
    "Each block is a slot, labelled with its expert, and as tall as its share of the tokens.",
    wide=True,
)


def shards_chart(num_experts: int) -> Chart:
    caption = "Each node is filled with its parts of experts, in proportion to their size."
    if num_experts > len(SERIES):
        caption = (
            "Nodes that hold the same experts form a region, whose row lists them, each as wide as the part held. "
            f"A layer with over {len(_REGION_NAMES)} regions is drawn node by node."
        )
    return Chart("placement", "Which expert sits where", caption, wide=True)


def shards_figure(shares: Floats, plan: Floorplan, basis: str) -> Spec:
    """`shares` [experts, nodes] is the part of each expert that a node holds."""
    if len(shares) <= len(SERIES):
        return _by_expert(shares, plan, basis)
    numbers: dict[bytes, int] = {}
    region_of = np.array([numbers.setdefault(held.tobytes(), len(numbers)) for held in shares.T > 0])
    if len(numbers) <= len(_REGION_NAMES):
        return _by_region(shares, region_of, plan, basis)
    sparse = np.count_nonzero(shares) <= min(_MOST_LABELS, 4 * len(region_of))
    return _by_expert(shares, plan, basis) if sparse else holdings_figure(shares, basis)


def _backdrop(panels: Panels) -> list[Spec]:
    return [lines(panels.plan.wires, BUS, 1) | {"zorder": -1}, panels.switches()]


def _by_expert(shares: Floats, plan: Floorplan, basis: str) -> Spec:
    """A few experts have a colour each, and a legend. Many have only their labels."""
    panels, few, tall = Panels(plan, 1), len(shares) <= len(SERIES), _SIDE * plan.stretch
    heights = tall * shares / shares.sum(axis=0).max()
    tops = plan.centres[:, 1] + tall / 2 - np.cumsum(heights, axis=0)
    empty = {"marker": {"color": RULE}, "showlegend": False, "hoverinfo": "skip"}
    traces = [*_backdrop(panels), panels.squares(_SIDE) | empty]
    experts, nodes = shares.nonzero()
    for group in range(len(shares) if few else 1):
        parts = (experts[experts == group], nodes[experts == group]) if few else (experts, nodes)
        traces.append({
            "type": "bar", "name": str(group), "x": rounded(plan.centres[parts[1], 0], 5), "width": _SIDE,
            "base": rounded(tops[parts], 5), "y": rounded(heights[parts]),
            "marker": {"color": SERIES[group] if few else list(map(_pastel, parts[0].tolist()))},
            "hovertext": [f"Node {n} holds {shares[e, n]:.1%} of expert {e}" for e, n in zip(*parts, strict=True)],
            "hoverinfo": "text", "text": parts[0].astype(str).tolist() if len(nodes) <= _MOST_LABELS else "",
            **INSIDE, "textangle": 0 if plan.stretch < 2 else -90,
        })  # fmt: skip
    legend = {"title": {"text": "Expert"}, "y": 0.5, "traceorder": "normal"}
    return panels.figure([traces], [""], basis, legend=legend, showlegend=few)


def _by_region(shares: Floats, region_of: Ints, plan: Floorplan, basis: str) -> Spec:
    """The map of regions, and beside or below it a row of experts for each."""
    panels, count = Panels(plan, 2), int(region_of.max()) + 1
    colours = np.array(list(map(_pastel, range(count))))
    names = np.array(list(_REGION_NAMES))
    nodes = panels.squares(_SIDE) | {
        "marker": {"color": colours[region_of].tolist()},
        "customdata": names[region_of].tolist(),
    }
    nodes |= {"hovertemplate": "Node %{pointNumber}, in region %{customdata}<extra></extra>"}
    if len(region_of) <= _MOST_LABELS:
        nodes |= INSIDE | {"texttemplate": "%{customdata}"}

    held = np.eye(count)[region_of].T @ shares.T  # [regions, experts]
    region, expert = held.nonzero()
    parts = held[region, expert]
    rows = {
        "type": "bar", "orientation": "h", "width": 0.9, "y": region.tolist(), "x": rounded(parts),
        "base": rounded((np.cumsum(held, axis=1) - held)[region, expert], 6), "text": expert.astype(str).tolist(),
        "marker": {"color": colours[region].tolist(), "line": {"color": "white", "width": 1}},
        "customdata": rounded(parts), "hovertemplate": "%{customdata:.1%} of expert %{text}<extra></extra>",
        **INSIDE, "textangle": 0 if np.bincount(region).max() <= _MOST_LEVEL_LABELS else -90,
    }  # fmt: skip
    drawn = panels.figure([[*_backdrop(panels), nodes], [rows]], ["Regions", "Their experts"], basis, showlegend=False)
    layout = drawn["layout"]
    layout["xaxis2"] |= {"range": [0, float(held.sum(axis=1).max())]}
    layout["yaxis2"] = named_rows(names[:count].tolist()) | {"domain": layout["yaxis2"]["domain"], "anchor": "x2"}
    rows_px = 22 * count + 80
    if panels.stacked:
        map_px = layout["height"] // 2
        layout["height"] = total_px = map_px + rows_px
        layout["yaxis"]["domain"] = [rows_px / total_px, 1 - 20 / total_px]
        layout["yaxis2"]["domain"] = [0, (rows_px - 40) / total_px]
    layout["height"] = max(layout["height"], rows_px)
    return drawn


def _pastel(index: int) -> str:
    """Hues a golden angle apart, so that neighbours differ."""
    channels = colorsys.hls_to_rgb((0.58 + 0.382 * index) % 1, 0.8 - 0.09 * (index // 8 % 2), 0.62)
    return "#" + bytes(round(255 * each) for each in channels).hex()


def slots_figure(ranks: Ints, loads: Floats, per_server: int, basis: str) -> Spec:
    """`ranks` has each slot's expert and `loads` its tokens over the mean rank's, both [ranks, slots per rank]."""
    order = np.argsort(-loads, axis=1, kind="stable")
    ranks, loads = np.take_along_axis(ranks, order, axis=1), np.take_along_axis(loads, order, axis=1)
    copies, bases = np.bincount(ranks.ravel())[ranks], np.cumsum(loads, axis=1) - loads
    kinds = [("An expert's only slot", BLUES[1], copies == 1), ("One of several replicas", "#f6c27d", copies > 1)]
    data = [
        {
            "type": "bar", "name": name, "width": 0.9, "x": mine.nonzero()[0].tolist(),
            "base": rounded(bases[mine]), "y": rounded(loads[mine]),
            "marker": {"color": colour, "line": {"color": "white", "width": 1}},
            "text": ranks[mine].astype(str).tolist(), **INSIDE, "textangle": 0 if len(ranks) <= 48 else -90,
            "customdata": np.stack([copies[mine], loads[mine].round(4)], axis=1).tolist(),
            "hovertemplate": "Expert %{text} on rank %{x}<br>%{customdata[1]:.1%} of a mean rank's tokens"
            "<br>Replicas: %{customdata[0]}<extra></extra>",
        }
        for name, colour, mine in kinds
    ]  # fmt: skip
    borders = [
        {"type": "line", "x0": x - 0.5, "x1": x - 0.5, "yref": "paper", "y0": 0, "y1": 1, "line": {"width": 1}}
        for x in range(per_server, len(ranks), per_server)
    ]
    xaxis = axis(
        "Rank; lines divide servers" if borders else "Rank", showgrid=False, dtick=1 if len(ranks) <= 40 else None
    )
    height = min(max(18 * ranks.shape[1], 280), 700) + 100
    yaxis = axis("Tokens over the mean rank's")
    return figure(data, basis, height, barmode="overlay", showlegend=True, shapes=borders, xaxis=xaxis, yaxis=yaxis)
