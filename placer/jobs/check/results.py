"""What a check reports."""

from typing import Literal

from msgspec import Struct

from ...core.choices import Basis
from ...core.evidence import Unit

Verdict = Literal["passed", "failed", "undecided"]
Against = Literal["stored-gain", "baseline", "resolve"]


class ExpertDrift(Struct, frozen=True):
    """An expert's share of its layer's load when the plan was fitted, and now."""

    expert: int
    fitted_percent: float
    now_percent: float


class Drift(Struct, frozen=True):
    """The share of a layer's load that lies on other experts than when the plan was fitted.

    `drifted` says that it is clearly more than sampling explains. `experts` are then those that changed most.
    """

    moved_percent: float
    drifted: bool
    experts: list[ExpertDrift]


class LayerCheck(Struct, frozen=True):
    """One layer's figures, named as in `Check`. Its margin allows for there being many layers to pick from."""

    layer: int
    plan: float
    rival: float
    regression_percent: float | None
    margin_percent: float | None
    regressed: bool
    drift: Drift | None


class Scored(Struct, frozen=True):
    """What was scored of one input: so many tokens or steps, in so many pieces that are taken to be independent."""

    name: str
    unit: Unit
    basis: Basis
    size: int
    pieces: int


class Check(Struct, frozen=True, kw_only=True):
    """A plan beside its rival on the same batches. Lower objectives are better; "us" are modelled, per layer.

    The rival is the plan's reference baseline, another plan or a fresh solve. `expected` is the objective that
    the plan should reach: the rival's, or the reference's over the gain that the plan's evidence promises.
    `regression_percent` is how far `plan` is above it, and `margin_percent` half of its 99 % confidence interval.
    These three are None where they cannot be told. `problems` are faults of the plan itself, which fail it.
    """

    verdict: Verdict
    summary: str
    kind: Literal["shards", "replicas"]
    against: Against
    rival_label: str
    objective: Literal["us", "balance"]
    plan: float
    rival: float
    expected: float | None
    regression_percent: float | None
    margin_percent: float | None
    max_regression_percent: float
    problems: list[str]
    notes: list[str]
    inputs: list[Scored]
    layers: list[LayerCheck]
