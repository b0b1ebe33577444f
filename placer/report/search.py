"""The search's progress, as the plan recorded it."""

from ..core.evidence import Evidence
from ..core.wording import counted, decimals
from .page import Chart, Section
from .style import BALANCE, BLUE, BLUES, TIME, Spec, axis, figure, named_rows

_TITLE = "The search"


def search_section(evidence: Evidence | None, method: str) -> tuple[Section, dict[str, Spec]]:
    """`method` tells how the solve measured, which may differ from the rest of the page."""
    if evidence is None or not evidence.stages:
        return Section(_TITLE, notes=["This plan holds no record of a search."]), {}
    values, timed = [stage.value for stage in evidence.stages], evidence.objective == "us"
    start, places = 0 if timed else 1, max(decimals(values[-1], 4), 1)
    bars = {
        "type": "bar", "orientation": "h", "width": 0.62, "base": start, "x": [value - start for value in values],
        "text": [f"{value:,.{places}f}" for value in values], "textposition": "outside", "hoverinfo": "skip",
        "marker": {"color": [BLUES[2]] * (len(values) - 1) + [BLUE]},
    }  # fmt: skip
    xaxis = axis(TIME if timed else BALANCE, range=[start, start + 1.1 * max(max(values) - start, 1e-4)])
    yaxis = named_rows([stage.name for stage in evidence.stages])
    tokens = "IN-SAMPLE" if any(each.basis == "in-sample" for each in evidence.workloads) else "held-out"
    basis = f"{method}; {tokens} data in {counted(len(evidence.layers), 'layer')}, when the plan was solved"
    caption = "From the plan's own inputs and settings, whatever this page scores it on. Lower is better."
    drawn = figure([bars], basis, 90 + 36 * len(values), xaxis=xaxis, yaxis=yaxis, legend_px=0)
    return Section(_TITLE, [Chart("search", "After each stage", caption)]), {"search": drawn}
