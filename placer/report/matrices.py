"""Pictures with a row for each expert."""

import numpy as np

from ..core.arrays import Floats, Ints
from .page import Chart
from .style import BLUES, RULE, Spec, axis, colour_bar, figure, rounded, scale

HEIGHT_PX = 520

_MOST_LIFT = 4
_FRAMED = {"showgrid": False, "showline": True, "mirror": True, "linecolor": RULE}

CO_ACTIVATION = Chart(
    "co-activation",
    "Experts chosen together",
    "How many times more often than by chance a token chooses both. Experts that share nodes are neighbours here, "
    "so red along the diagonal is pairs that the plan keeps together.",
)


def seating_order(holdings: Floats) -> Ints:
    """A chain of experts, each the one whose nodes are most like the last one's, for `holdings` [experts, nodes].

    Among equals, it goes on from the lowest nodes.
    """
    by_node = np.argsort((holdings @ np.arange(holdings.shape[1]) / holdings.sum(axis=1)).round(6), kind="stable")
    directions = (holdings / np.linalg.norm(holdings, axis=1, keepdims=True))[by_node]
    likeness, chain = (directions @ directions.T).round(2), [0]
    for _ in range(len(holdings) - 1):
        likeness[:, chain[-1]] = -1
        chain.append(int(likeness[chain[-1]].argmax()))
    return by_node[chain]


def holdings_figure(shares: Floats, basis: str) -> Spec:
    """`shares` [experts, nodes] is the part of each expert that a node holds."""
    order = seating_order(shares)
    matrix = {
        "type": "heatmap",
        "z": rounded(np.where(shares > 0, 100 * shares, np.nan)[order], 3),
        "y": order.astype(str).tolist(),
        "zmin": 0,
        "zmax": float(100 * shares.max()),
        "colorscale": scale(BLUES[1:]),
        "colorbar": colour_bar("% of the expert's columns"),
        "hoverongaps": False,
        "hovertemplate": "Node %{x} holds %{z} % of expert %{y}<extra></extra>",
    }
    return _figure(matrix, basis, axis("Node", **_FRAMED))


def co_activation_figure(lift: Floats, order: Ints, basis: str) -> Spec:
    """`lift` [experts, experts] is NaN where the tokens are too few to tell."""
    names, middle = order.astype(str).tolist(), 1 / _MOST_LIFT
    matrix = {
        "type": "heatmap",
        "z": lift[np.ix_(order, order)].round(2 if len(order) <= 64 else 1).tolist(),
        "x": names,
        "y": names,
        "zmin": 0,
        "zmax": _MOST_LIFT,
        "colorscale": [(0, "#5b97d6"), (middle, "#fafafa"), (2 * middle, "#f08a5d"), (1, "#8f1229")],
        "colorbar": colour_bar("Times chance", dtick=1, labelalias={str(_MOST_LIFT): f"{_MOST_LIFT}+"}),
        "hoverongaps": False,
        "hovertemplate": "Experts %{y} and %{x}: %{z} times chance<extra></extra>",
    }
    if len(order) <= 16:
        matrix |= {"texttemplate": "%{z}", "xgap": 1, "ygap": 1}
    return _figure(matrix, basis, axis("Expert", type="category", nticks=17, tickangle=0, **_FRAMED))


def _figure(matrix: Spec, basis: str, xaxis: Spec) -> Spec:
    yaxis = axis("Expert", type="category", autorange="reversed", nticks=33, **_FRAMED)
    return figure([matrix], basis, HEIGHT_PX, legend_px=0, xaxis=xaxis, yaxis=yaxis)
