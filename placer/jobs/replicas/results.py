"""What the replica jobs report."""

from typing import Literal

from msgspec import Struct

from ...core.choices import Basis
from ...core.cluster import Cluster
from ...core.model import Model
from ...core.replicas import ReplicaOptions
from ...cost.capacity_report import CapacityReport

Verdict = Literal["better", "within the noise", "worse", "not enough evidence"]


class Gain(Struct, frozen=True):
    """The share of another placement's objective that the plan saves on the same steps, and two standard errors."""

    value: float
    error: float | None
    verdict: Verdict


class ReplicaRow(Struct, frozen=True, kw_only=True):
    """One placement's figures, averaged over steps, workloads and the layers that have tokens.

    `balance` is the busiest rank's tokens over the mean rank's. For totals, `batch_balance` estimates it for sampled
    batches, and `gain` is about those. `leaving` is the share of choices that another server serves, and `crossings`
    the messages between servers for each token. Times are modelled microseconds per layer. The objective is the time
    where there is a cluster, and else the balance.
    """

    name: str
    label: str
    balance: float
    balance_error: float | None
    batch_balance: float | None
    leaving: float | None
    crossings: float | None
    compute_us: float | None
    traffic_us: float | None
    total_us: float | None
    duplicates: int
    gain: Gain | None
    objective_by_layer: dict[int, float]
    objective_by_workload: list[float]

    @property
    def objective(self) -> float:
        """The figure that `gain` is about."""
        return self.total_us or self.batch_balance or self.balance


class Evidence(Struct, frozen=True):
    """What one workload's figures rest on.

    `drift` is the share of its load that changes expert between its first and second half, and `drift_noise` the
    same between two random halves.
    """

    name: str
    unit: Literal["tokens", "steps", "totals"]
    total: int
    scored: int
    basis: Basis
    drift: float | None
    drift_noise: float | None


class ReplicaEvaluation(Struct, frozen=True, kw_only=True):
    """A plan beside the baselines, all on the same steps. `batch` is the size of those that were drawn, if any."""

    model: Model | None
    hardware: Cluster | None
    options: ReplicaOptions
    num_experts: int
    num_ranks: int
    num_slots: int
    batch: int | None
    idle_layers: list[int]
    workloads: list[Evidence]
    plan: ReplicaRow
    baselines: list[ReplicaRow]
    notes: list[str]
    capacity: CapacityReport | None = None


class Change(Struct, frozen=True):
    """What it takes to get from the current placement to the plan.

    If `keep` is set, the best re-plan, of `proposed_moves`, did not clearly `gain`. The plan is then the current
    placement, apart from the moves that rid it of duplicates or gather its routing groups.
    """

    keep: bool
    gain: Gain
    proposed_moves: int
    experts_moved: int
    bytes_moved: float | None
