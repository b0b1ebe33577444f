"""From the time of an MoE layer to the time between tokens."""

from collections.abc import Mapping

from msgspec import Struct

from ..core.choices import Phase
from ..core.cluster import Cluster
from ..core.errors import InputError, require_range
from ..core.hardware import Hardware
from ..core.limits import MAX_CONTEXT
from ..core.model import Model
from ..cost.end_to_end import Machine, Rest, kv_bytes, rest_of_step
from .replicas.results import ReplicaEvaluation
from .study import Evaluation


class StepTime(Struct, frozen=True):
    """One placement's modelled decode step. `over_plan` is its time over the plan's."""

    label: str
    moe_us: float
    between_tokens_us: float
    tokens_per_second: float
    over_plan: float


class EndToEnd(Struct, frozen=True):
    """`kv_gb` is one node's or GPU's part of the cache. `rows` starts with the plan."""

    context: int
    batch: int
    kv_gb: float
    rest: Rest
    rows: list[StepTime]


def require_timeable(context: int, model: Model | None, hardware: Hardware | Cluster | None, phase: Phase) -> None:
    """What `end_to_end` needs, as far as that can be told before a plan is scored."""
    require_range("--context", context, 1, MAX_CONTEXT)
    if phase != "decode":
        raise InputError("--context gives the time between decoded tokens. Drop it or --phase prefill")
    if model is None or hardware is None:
        missing = ["--model"] * (model is None) + ["--hardware, such as h100-cluster"] * (hardware is None)
        raise InputError(f"--context needs modelled times. Give {' and '.join(missing)}")
    model.require_body()


def end_to_end(
    evaluation: Evaluation | ReplicaEvaluation, context: int, others: Mapping[str, float] | None = None
) -> EndToEnd:
    """Add the rest of the model, for sequences of `context` tokens, to each placement of an evaluation.

    `others` are more rows, as microseconds per MoE layer by label. Layers that were not scored count as average.
    """
    model = evaluation.model
    require_timeable(context, model, evaluation.hardware, evaluation.options.phase)
    assert model is not None and evaluation.hardware is not None
    if isinstance(evaluation, Evaluation):
        batch = evaluation.options.batch
        machine = Machine.accelerator(evaluation.hardware, model.hidden, batch)
    elif evaluation.batch is None:
        raise InputError("--context needs the number of tokens in a step. Give --batch too")
    else:
        batch = evaluation.batch
        machine = Machine.gpus(evaluation.hardware, evaluation.num_ranks, batch)

    plan, baselines = evaluation.plan, evaluation.baselines
    layer_us = {plan.label: plan.total_us, **(others or {})} | {row.label: row.total_us for row in baselines}
    if isinstance(evaluation, Evaluation):
        layer_us[evaluation.floor.label] = evaluation.floor.total_us
    rest = rest_of_step(model, machine, batch, context)
    moe_us = {label: len(model.moe_layers) * time_us for label, time_us in layer_us.items() if time_us is not None}
    step_us = {label: rest.total_us + time_us for label, time_us in moe_us.items()}
    rows = [
        StepTime(label, moe_us[label], time_us, batch / time_us * 1e6, time_us / step_us[plan.label])
        for label, time_us in step_us.items()
    ]
    return EndToEnd(context, batch, kv_bytes(model, batch, context) * machine.work_share / 1e9, rest, rows)
