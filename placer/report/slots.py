"""Which expert sits where in one layer of replicas."""

import numpy as np

from ..core.arrays import Floats, Ints
from .page import Chart
from .panels import lines
from .style import BLUES, INSIDE, MUTED, Spec, axis, figure, rounded

_ROOMY_RANKS = 48  # Up to so many have level labels.
_MOST_RANKS = 80  # With more in view, labels are too small to read.

SLOTS = Chart(
    "placement",
    "Which expert sits where",
    "Each block is a slot, labelled with its expert, and as tall as its share of the tokens.",
    wide=True,
)


def slots_figure(ranks: Ints, loads: Floats, per_server: int, basis: str) -> Spec:
    """`ranks` has each slot's expert and `loads` its tokens over the mean rank's, both [ranks, slots per rank]."""
    num_ranks = len(ranks)
    in_view = num_ranks if num_ranks <= _MOST_RANKS else _ROOMY_RANKS
    data, title = _stacks(ranks, loads, level=in_view <= _ROOMY_RANKS), "Rank"
    if 1 < per_server < num_ranks:
        top = 1.05 * loads.sum(axis=1).max()
        borders = [[(x - 0.5, 0), (x - 0.5, top)] for x in range(per_server, num_ranks, per_server)]
        data.append(lines(np.array(borders), MUTED, 1))
        title += "; lines divide servers"
    if in_view < num_ranks:
        title += f". Drag sideways to see all {num_ranks:,}"
    return figure(
        data, basis, min(max(18 * ranks.shape[1], 280), 700) + 100, barmode="overlay", showlegend=True,
        dragmode="pan" if in_view < num_ranks else "zoom",
        xaxis=axis(title, showgrid=False, range=[-0.5, in_view - 0.5], dtick=1 if num_ranks <= 40 else None),
        yaxis=axis("Tokens over the mean rank's", fixedrange=in_view < num_ranks),
    )  # fmt: skip


def _stacks(ranks: Ints, loads: Floats, level: bool) -> list[Spec]:
    """Each rank's slots, with the busiest at the bottom."""
    order = np.argsort(-loads, axis=1, kind="stable")
    ranks, loads = np.take_along_axis(ranks, order, axis=1), np.take_along_axis(loads, order, axis=1)
    copies, bases = np.bincount(ranks.ravel())[ranks], np.cumsum(loads, axis=1) - loads
    kinds = [("An expert's only slot", BLUES[1], copies == 1), ("One of several replicas", "#f6c27d", copies > 1)]
    return [
        {
            "type": "bar", "name": name, "width": 0.9, "x": mine.nonzero()[0].tolist(),
            "base": rounded(bases[mine]), "y": rounded(loads[mine]),
            "marker": {"color": colour, "line": {"color": "white", "width": 1}},
            "text": ranks[mine].astype(str).tolist(), **INSIDE, "textangle": 0 if level else -90,
            "customdata": np.stack([copies[mine], loads[mine].round(4)], axis=1).tolist(),
            "hovertemplate": "Expert %{text} on rank %{x}<br>%{customdata[1]:.1%} of a mean rank's tokens"
            "<br>Replicas: %{customdata[0]}<extra></extra>",
        }
        for name, colour, mine in kinds
    ]  # fmt: skip
