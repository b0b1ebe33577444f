"""What the commands that score a plan share."""

from pathlib import Path
from typing import Any

from placer.core.loads import Loads
from placer.core.plan import Plan
from placer.core.replicas import ReplicaPlan
from placer.core.trace import Trace
from placer.jobs.plans import load_plan_and_inputs

from . import options


def load(
    path: Path, inputs: tuple[Path, ...], given: dict[str, Any]
) -> tuple[Plan | ReplicaPlan, list[Trace | Loads], tuple[Any, Any, Any]]:
    """The plan, the workloads, and the plan's model, hardware and options as the command line changes them."""
    plan, traces = load_plan_and_inputs(path, inputs, given["model"], given["ranks"], given["placement"])
    if isinstance(plan, ReplicaPlan):
        options.refuse_others(given, replicas=True, reason=f"{path} places replicas")
        model = options.replica_model_from(given, traces, plan.model)
        cluster = options.cluster_from(given, plan.cluster)
        return plan, traces, (model, cluster, options.replica_options_from(given, plan.options))
    options.refuse_others(given, replicas=False, reason=f"{path} places shards")
    model = options.model_from(given, traces, plan.model)
    hardware = options.hardware_from(given, plan.hardware)
    return plan, traces, (model, hardware, options.options_from(given, plan.options))
