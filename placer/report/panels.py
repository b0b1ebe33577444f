"""Drawing a floorplan once for each placement, side by side or one above the other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.arrays import Floats
from .floorplan import Floorplan
from .style import MUTED, Spec, figure, rounded

_WIDTH_PX, _TALLEST_PX, _LARGEST_UNIT_PX = 1100, 480, 76
_HEADING_PX, _MARGINS_PX = 44, 40

SILENT = {"hoverinfo": "skip", "showlegend": False}


@dataclass(frozen=True)
class Panels:
    plan: Floorplan
    count: int

    @property
    def _size(self) -> Floats:
        return np.asarray(np.diff(self.plan.bounds, axis=0)[0])

    @property
    def stacked(self) -> bool:
        width, height = self._size
        return bool(width > 3 * height and width > 12)

    @property
    def unit_px(self) -> float:
        """How long a unit is on a page of full width."""
        width, height = self._size
        across = 1 if self.stacked else self.count
        return float(min(_WIDTH_PX / across / width, _TALLEST_PX / height, _LARGEST_UNIT_PX))

    def figure(
        self, panels: Sequence[list[Spec]], headings: Sequence[str], basis: str, foot_px: int = 0, **layout: Any
    ) -> Spec:
        """`panels` has each panel's traces."""
        down = self.count if self.stacked else 1
        heading_px = _HEADING_PX * any(headings)
        inner_px = down * (max(self._size[1] * self.unit_px, 160 / down) + heading_px)
        (left, top), (right, bottom) = self.plan.bounds.tolist()
        data, notes = [], []
        for index, (traces, heading) in enumerate(zip(panels, headings, strict=True)):
            suffix, share = str(index + 1) if index else "", (index / self.count, (index + 1) / self.count)
            across = [0, 1] if self.stacked else [share[0] + 0.015, share[1] - 0.015]
            low, high = (1 - share[1], 1 - share[0]) if self.stacked else (0, 1)
            hidden = {"visible": False, "constrain": "domain"}
            layout[f"xaxis{suffix}"] = hidden | {"domain": across, "range": [left, right], "anchor": f"y{suffix}"}
            layout[f"yaxis{suffix}"] = hidden | {
                "domain": [low, high - heading_px / inner_px],
                "range": [bottom, top],
                "anchor": f"x{suffix}",
                "scaleanchor": f"x{suffix}",
            }
            place = {"xref": f"x{suffix} domain", "yref": f"y{suffix} domain", "x": 0.5, "y": 1, "yanchor": "bottom"}
            notes.append(place | {"text": heading, "showarrow": False, "yshift": 6})
            data += [trace | {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}"} for trace in traces]
        height = int(inner_px) + _MARGINS_PX + foot_px
        return figure(
            data, basis, height, legend_px=0, annotations=notes, hovermode="closest", barmode="overlay", **layout
        )

    def squares(self, side: float) -> Spec:
        """One for each node. Bars, unlike markers, grow when the reader zooms in."""
        (x, y), height = self.plan.centres.T, side * self.plan.stretch
        bases = rounded(y - height / 2, 5)
        return {"type": "bar", "x": rounded(x, 5), "width": side, "base": bases, "y": [round(height, 3)] * len(y)}

    def switches(self) -> Spec:
        x, y = rounded(self.plan.switches.T, 5)
        marker = {"size": min(max(0.4 * self.unit_px, 4), 13), "color": "white", "line": {"color": MUTED, "width": 1}}
        return {"type": "scatter", "mode": "markers", "x": x, "y": y, "marker": marker, "cliponaxis": False, **SILENT}


def lines(segments: Floats, colour: str, width_px: float) -> Spec:
    """One trace for `segments` [lines, 2 ends, 2]."""
    gaps = np.full((len(segments), 1, 2), np.nan)
    x, y = rounded(np.concatenate([segments, gaps], axis=1).reshape(-1, 2).T, 5)
    return {"type": "scatter", "mode": "lines", "x": x, "y": y, "line": {"color": colour, "width": width_px}, **SILENT}
