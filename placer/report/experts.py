"""Which expert sits where in one layer of shards."""

import colorsys
from string import ascii_uppercase

import numpy as np

from ..core.arrays import Floats, Ints
from .floorplan import Floorplan
from .matrices import holdings_figure
from .page import Chart
from .panels import SILENT, Panels, lines
from .style import BUS, INSIDE, MOST_ROWS, RULE, SERIES, Spec, named_rows, rounded

_REGION_NAMES = [first + second for first in ("", "A", "B") for second in ascii_uppercase][:MOST_ROWS]
_MOST_SMALL_REGIONS = 40  # Beyond it, a network of up to `_MOST_LABELS` nodes is better drawn node by node.
_SIDE = 0.84
_MOST_LABELS = 600
_MOST_LEVEL_LABELS = 28  # In one region's row. More are turned on their side.


def shards_chart(num_experts: int) -> Chart:
    caption = "Each node is filled with its parts of experts, in proportion to their size."
    if num_experts > len(SERIES):
        caption = (
            "Nodes that hold the same experts form a region, whose row lists them, each as wide as the part held. "
            "A layer with too many regions is drawn node by node."
        )
    return Chart("placement", "Which expert sits where", caption, wide=True)


def shards_figure(shares: Floats, plan: Floorplan, basis: str) -> Spec:
    """`shares` [experts, nodes] is the part of each expert that a node holds."""
    if len(shares) <= len(SERIES):
        return _by_expert(shares, plan, basis)
    numbers: dict[bytes, int] = {}
    region_of = np.array([numbers.setdefault(held.tobytes(), len(numbers)) for held in shares.T > 0])
    if len(numbers) <= (len(_REGION_NAMES) if len(region_of) > _MOST_LABELS else _MOST_SMALL_REGIONS):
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
    names = np.array(_REGION_NAMES)
    nodes = panels.squares(_SIDE) | {
        "marker": {"color": colours[region_of].tolist()},
        "customdata": names[region_of].tolist(),
    }
    nodes |= {"hovertemplate": "Node %{pointNumber}, in region %{customdata}<extra></extra>"}
    traces = [*_backdrop(panels), nodes]
    if len(region_of) <= _MOST_LABELS:
        nodes |= INSIDE | {"texttemplate": "%{customdata}"}
    else:  # Each region is named once, on the node nearest its middle.
        members = [plan.centres[region_of == region] for region in range(count)]
        x, y = rounded(np.array([each[np.abs(each - each.mean(axis=0)).sum(axis=1).argmin()] for each in members]).T)
        traces.append({"type": "scatter", "mode": "text", "x": x, "y": y, "text": names[:count].tolist()} | SILENT)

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
    drawn = panels.figure([traces, [rows]], ["Regions", "Their experts"], basis, showlegend=False)
    layout = drawn["layout"]
    layout["xaxis2"] |= {"range": [0, float(held.sum(axis=1).max())]}
    layout["yaxis2"] = named_rows(names[:count].tolist()) | {"domain": layout["yaxis2"]["domain"], "anchor": "x2"}
    rows_px = (22 if count <= _MOST_SMALL_REGIONS else 18) * count + 80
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
