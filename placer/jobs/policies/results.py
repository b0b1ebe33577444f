"""What `evaluate_policies` returns."""

from typing import Literal

from msgspec import Struct

from ...core.policies import Policies
from ...online.gating_fidelity import Fidelity

_LABELS = {
    "static": "Plan",
    "prebroadcast": "Pre-broadcast",
    "migrate": "Migration",
    "gating": "Gating",
    "all": "Together",
}


class PolicyRow(Struct, frozen=True):
    """The modelled time of an MoE layer under some policies, in microseconds, averaged over layers and batches.

    `weights_us` is spent waiting for weights: for broadcasts that outlast their window, and for migrations.
    `speedup` is the static plan's time over this one, and `speedup_error` two standard errors.
    `fidelity` is given wherever gating has a part in the figures.
    """

    name: str
    compute_us: float
    traffic_us: float
    weights_us: float
    total_us: float
    floor_us: float
    speedup: float
    speedup_error: float
    total_us_by_layer: dict[int, float]
    fidelity: Fidelity | None

    @property
    def label(self) -> str:
        return _LABELS[self.name] + (" (lossy)" if self.fidelity else "")


class Accuracy(Struct, frozen=True):
    """The share of one workload's choices that were predicted, beside that of always naming its most popular."""

    workload: str
    predictor: Literal["recorded", "fitted"]
    accuracy: float
    blind_accuracy: float


class Broadcasts(Struct, frozen=True):
    """Pre-broadcast on its own. Means are over batches, and over the layers that have an MoE layer before them.

    `room` is how many experts a layer has memory for, or None without a limit.
    """

    sent: float
    used: float
    one_expert_us: float
    window_us: float
    room: int | None
    predictions: list[Accuracy]


class Migrations(Struct, frozen=True):
    """Totals over all layers and the whole replay. `trace_steps` is above `steps` if the replay was thinned.

    `steps` is above the evaluation's `num_batches` if only some of them were simulated.
    """

    steps: int
    trace_steps: int
    moves: int
    moved_gb: float


class PolicyEvaluation(Struct, frozen=True):
    """`rows` are "static", each policy on its own, and "all" if there are several, on the same batches."""

    policies: Policies
    num_batches: int
    rows: list[PolicyRow]
    broadcasts: Broadcasts | None
    migrations: Migrations | None

    def times_us(self, plan_us: float) -> dict[str, float]:
        """Each policy's time by label where the plan takes `plan_us`: a replay has other batches than `evaluate`."""
        return {row.label: plan_us / row.speedup for row in self.rows[1:]}
