"""What a capacity limit costs on GPU ranks."""

from collections.abc import Mapping, Sequence

from ...core.cluster import Cluster
from ...core.model import Model
from ...core.parallel import Workers
from ...cost.capacity import Capacity
from ...cost.capacity_report import CapacityReport, Losses
from ...cost.replicas.demand import Steps
from ...cost.replicas.score import Marks
from .workloads import Parts

_ROUND_TRIP_BYTES = 4  # For each value, without a cluster to say otherwise: 16 bits out and 16 back.


def capacity_report(
    capacity: Capacity, marks: Mapping[str, Marks], *, layers: Sequence[int], parts: Sequence[Parts], batch: int,
    num_ranks: int, model: Model | None, cluster: Cluster | None, workers: Workers,
) -> CapacityReport:  # fmt: skip
    """On the test batches, for which `marks` has each placement's figures."""
    exam = marks["plan"].exam

    def lost(steps: Steps) -> Losses:
        assert steps.chosen is not None and steps.choices is not None
        return Losses.of(steps.chosen, steps.choices.reshape(steps.chosen.shape), capacity)

    def losses(layer: int) -> Losses:
        return Losses.mean([lost(sample.layer(layer)) for sample in exam.samples], exam.shares)

    value_bytes = cluster.dispatch_bytes + cluster.combine_bytes if cluster else _ROUND_TRIP_BYTES
    return CapacityReport.of(
        capacity, batch, dict(zip(layers, workers.map(losses, layers), strict=True)),
        messages={name: each.mean(each.sent) for name, each in marks.items() if each.sent is not None},
        message_bytes=model.hidden * value_bytes if model else None, holders=capacity.num_experts,
        num_devices=num_ranks, scored={each.name: len(each.test.members) for each in parts},
    )  # fmt: skip
