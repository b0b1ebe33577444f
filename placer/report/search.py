"""The search's progress, as the plan recorded it."""

from ..core.evidence import Evidence
from .page import Chart, Section
from .style import BALANCE, BLUE, TIME, Spec, axis, counted, decimals, figure, text

_TITLE = "The search"


def search_section(evidence: Evidence | None) -> tuple[Section, dict[str, Spec]]:
    if evidence is None or not evidence.stages:
        return Section(_TITLE, notes=["This plan holds no record of a search."]), {}
    values, timed = [stage.value for stage in evidence.stages], evidence.objective == "us"
    places, positions = max(decimals(values[-1], 4), 1), list(range(len(values)))
    line = {
        "type": "scatter", "mode": "lines+markers+text", "x": positions, "y": values, "hoverinfo": "skip",
        "text": [f"{value:,.{places}f}" for value in values], "textposition": "top right", "cliponaxis": False,
        "line": {"color": BLUE, "width": 2.5}, "marker": {"size": 9},
    }  # fmt: skip
    names = [text(stage.name) for stage in evidence.stages]
    xaxis = axis(tickvals=positions, ticktext=names, range=[-0.5, len(values) - 0.5], showgrid=False)
    yaxis = axis(TIME, rangemode="tozero") if timed else axis(BALANCE, autorangeoptions={"include": 1})
    tokens = "IN-SAMPLE" if any(each.basis == "in-sample" for each in evidence.workloads) else "held-out"
    basis = (
        f"{'Modelled' if timed else 'Counted'} when the plan was solved: its {counted(len(evidence.layers), 'layer')}"
    )
    caption = "From the plan's own inputs and settings, whatever this page scores it on. Lower is better."
    drawn = figure([line], f"{basis}, {tokens}", 280, xaxis=xaxis, yaxis=yaxis, legend_px=0)
    return Section(_TITLE, [Chart("search", "After each stage", caption)]), {"search": drawn}
