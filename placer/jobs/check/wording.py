"""A check's figures as text, the same in the terminal, in Markdown and in JUnit XML."""

from ...core.wording import counted
from .results import Check, LayerCheck, Scored

LAYER_COLUMNS = ("Layer", "Regression", "Load moved", "Experts that drifted (share of the load)")
_LAYERS_SHOWN, _EXPERTS_SHOWN = 10, 2


def figure_columns(check: Check) -> tuple[str, ...]:
    unit = "Modelled us per layer" if check.objective == "us" else "Busiest rank over mean"
    return ("", unit, *(["Gain"] if _shows_gain(check) else []))


def _shows_gain(check: Check) -> bool:
    """A gain over perfect balance would only repeat the balance."""
    return check.against == "stored-gain" and check.objective == "us"


def figure_rows(check: Check) -> list[tuple[str, ...]]:
    decimals = 3 if check.plan < 10 else 1
    promised = check.expected if check.against == "stored-gain" else None
    rows: list[tuple[str, ...]] = []
    for label, value in (("Plan", check.plan), ("Plan, as promised", promised), (check.rival_label, check.rival)):
        if value is not None:
            gain = "" if label == check.rival_label else f"{check.rival / value:.3f}x"
            rows.append((label, f"{value:,.{decimals}f}", *([gain] if _shows_gain(check) else [])))
    return rows


def notable_layers(check: Check) -> list[LayerCheck]:
    """Those that regressed or drifted, worst first."""
    notable = [each for each in check.layers if each.regressed or (each.drift and each.drift.drifted)]
    return sorted(notable, key=lambda each: (-(each.regression_percent or 0), -_moved(each)))


def _moved(layer: LayerCheck) -> float:
    return layer.drift.moved_percent if layer.drift else 0.0


def layer_rows(check: Check) -> list[tuple[str, ...]]:
    return [layer_cells(each) for each in notable_layers(check)[:_LAYERS_SHOWN]]


def layer_cells(layer: LayerCheck, most_experts: int | None = _EXPERTS_SHOWN) -> tuple[str, ...]:
    regression = "" if layer.regression_percent is None else f"{layer.regression_percent:z.1f}%"
    if layer.margin_percent:
        regression += f" +-{layer.margin_percent:.1f}"
    experts = layer.drift.experts[:most_experts] if layer.drift else []
    changes = ", ".join(f"{each.expert}: {each.fitted_percent:.1f} -> {each.now_percent:.1f}%" for each in experts)
    return str(layer.layer), regression, f"{_moved(layer):.1f}%" if layer.drift else "", changes


def layer_lines(check: Check) -> list[str]:
    """Every layer that regressed or drifted, by number."""
    lines = []
    if regressed := [each.layer for each in check.layers if each.regressed]:
        lines.append(f"Layers that regressed: {_spans(regressed)}.")
    if any(each.drift for each in check.layers):
        drifted = [each.layer for each in check.layers if each.drift and each.drift.drifted]
        lines.append(f"Layers that drifted: {_spans(drifted)}." if drifted else "No layer drifted beyond the noise.")
    return lines


def _spans(layers: list[int]) -> str:
    starts = [layer for layer in layers if layer - 1 not in layers]
    ends = [layer for layer in layers if layer + 1 not in layers]
    return ", ".join(str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends, strict=True))


def describe(scored: Scored) -> str:
    if scored.unit == "totals":
        return "its totals"
    kind = {"held-out": "held-out ", "in-sample": "IN-SAMPLE ", "unseen": ""}[scored.basis]
    return f"{scored.size:,} {kind}{scored.unit}, in {counted(scored.pieces, 'piece')}"


def closing_lines(check: Check) -> list[str]:
    margin = ["+- is a 99% confidence interval, for other samples of such traffic."] if check.margin_percent else []
    return [*check.problems[1:], *margin, *check.notes]
