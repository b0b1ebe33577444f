"""What a capacity limit costs on GPU ranks."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ...core.parallel import Workers
from ...cost.capacity_report import CapacityReport, Losses
from ...cost.replicas.score import Marks

if TYPE_CHECKING:
    from .study import ReplicaStudy

_ROUND_TRIP_BYTES = 4  # For each value, without a cluster to say otherwise: 16 bits out and 16 back.


def capacity_report(study: "ReplicaStudy", marks: Mapping[str, Marks], workers: Workers) -> CapacityReport | None:
    """On the test batches, for which `marks` has each placement's figures."""
    capacity, batch, exam, cluster = study.capacity, study.options.batch, study.test, study.cluster
    if capacity is None or batch is None:
        return None

    def losses(layer: int) -> Losses:
        drawn = (sample.layer(layer).batches for sample in exam.samples)
        return Losses.mean([Losses.of_batches(each, capacity) for each in drawn if each], exam.shares)

    value_bytes = cluster.dispatch_bytes + cluster.combine_bytes if cluster else _ROUND_TRIP_BYTES
    return CapacityReport.of(
        capacity, batch, dict(zip(study.layers, workers.map(losses, study.layers), strict=True)),
        messages={name: each.mean(each.sent) for name, each in marks.items() if each.sent is not None},
        message_bytes=study.model.hidden * value_bytes if study.model else None,
        holders=capacity.num_experts, num_devices=study.problem.fleet.num_ranks,
        scored={each.name: len(each.test.members) for each in study.parts},
    )  # fmt: skip
