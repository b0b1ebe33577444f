"""What all figures share. A figure is Plotly's JSON as plain dicts, which are far quicker to build than its classes."""

import html
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core import wording

Spec = dict[str, Any]

INK, MUTED, BUS, RULE = "#1c2430", "#5f6b7a", "#cfd5de", "#e4e8ee"
BLUE, ORANGE = "#1f63c6", "#e08a1e"
# Told apart with the common kinds of colour blindness too.
SERIES = (BLUE, ORANGE, "#1b9e77", "#c2569b", "#7a6a53", "#56b4e9", "#b8a400", "#6a51a3", "#c8412b", "#7f8c99")
BLUES = ("#f3f7fc", "#c3d9f1", "#7fb0e0", "#3a7bc8", "#123a78")
HEAT = ("#eceef1", "#fbdc9c", "#f6a04d", "#dd4b2f", "#7a1230")

TIME = "Modelled µs per MoE layer"
BALANCE = "Busiest rank's tokens over the mean"

# A bar's label, which turns and shrinks to fit.
INSIDE = {"textposition": "inside", "insidetextanchor": "middle", "textfont": {"size": 11}}

MOST_ROWS = 64  # With more, only some have a label.
_LONGEST_LABEL = 44


def figure(data: list[Spec], basis: str, height: int, legend_px: int = 26, **layout: Any) -> Spec:
    """`basis` says what the numbers rest on. It is part of the figure, so that a saved one keeps it."""
    title = {"text": text(basis), "font": {"size": 11, "color": MUTED}, "x": 0, "y": 1, "yanchor": "top"}
    base = {
        "height": height,
        "font": {"family": "Helvetica, Arial, sans-serif", "size": 12, "color": INK},
        "title": title | {"pad": {"t": 6, "l": 4}},
        "margin": {"l": 8, "r": 12, "t": 30 + legend_px, "b": 8},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
        "hoverlabel": {"namelength": -1, "align": "left"},
    }
    return {"data": data, "layout": base | layout}


def axis(title: str = "", /, **more: Any) -> Spec:
    return {
        "title": {"text": text(title), "standoff": 8},
        "gridcolor": RULE,
        "zeroline": False,
        "automargin": True,
    } | more


def named_rows(labels: Sequence[str]) -> Spec:
    """An axis with one row for each label, from the top. Labels may repeat, or look like numbers."""
    rows = range(0, len(labels), -(-len(labels) // MOST_ROWS))
    ticks = {"tickvals": list(rows), "ticktext": [text(shortened(labels[row])) for row in rows], "ticklabelstandoff": 6}
    return axis(showgrid=False, range=[len(labels) - 0.5, -0.5], **ticks)


def shortened(label: str) -> str:
    """Paths differ at their ends."""
    return label if len(label) <= _LONGEST_LABEL else "…" + label[1 - _LONGEST_LABEL :]


def colour_bar(title: str, **more: Any) -> Spec:
    return {"title": {"text": title, "side": "right"}, "thickness": 10, "outlinewidth": 0} | more


def scale(colours: Sequence[str]) -> list[tuple[float, str]]:
    return [(index / (len(colours) - 1), colour) for index, colour in enumerate(colours)]


@cache
def blend(colours: tuple[str, ...], position: float) -> str:
    """The colour of `scale(colours)` at a position from 0 to 1."""
    channels = np.array([list(bytes.fromhex(colour[1:])) for colour in colours]).T
    stops = np.linspace(0, 1, len(colours))
    return "#" + bytes(round(np.interp(position, stops, channel)) for channel in channels).hex()


def text(words: str) -> str:
    """Plotly reads tags and entities in any text. Never use the result in a template, where it reads `%{...}` too."""
    return html.escape(words.encode(errors="backslashreplace").decode(), quote=False)


def rounded(values: ArrayLike, digits: int = 4) -> Any:
    """Nested lists, with `digits` digits for the largest value. NaN becomes a gap."""
    array = np.asarray(values, float)
    return array.round(wording.decimals(float(np.nanmax(np.abs(array), initial=0)), digits)).tolist()


def gain_text(share: float, error: float | None) -> str:
    return wording.gain_text(share, error, "± ")
