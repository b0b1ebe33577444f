"""Loading a plan of either kind together with the inputs to score it on."""

from pathlib import Path

from ..core.loads import Loads
from ..core.plan import Plan
from ..core.replicas import ReplicaPlan
from ..core.trace import Trace
from ..formats.plans import read_plan
from .inputs import Inputs, ModelLike, find_model, load_workloads
from .replicas.setting import ReplicaPlanLike, read_any_plan


def load_plan_and_inputs(
    source: Plan | ReplicaPlanLike, inputs: Inputs, model: ModelLike | None, ranks: int | None,
    placement: ReplicaPlanLike | None,
) -> tuple[Plan | ReplicaPlan, list[Trace | Loads]]:  # fmt: skip
    """A plan's model helps to decode dumps, but HD-MoE's folders name none, and need that of the traces."""
    named = find_model(model, [])
    if isinstance(source, str | Path) and Path(source).is_dir():
        workloads = load_workloads(inputs, named, placement)
        return read_plan(source, find_model(named, workloads)), workloads
    plan = read_any_plan(source, named, ranks) if isinstance(source, str | Path) else source
    return plan, load_workloads(inputs, named or plan.model, placement)
