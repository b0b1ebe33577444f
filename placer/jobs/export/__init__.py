"""Writing the file that a runtime loads, after scoring the plan as that runtime will run it."""

from dataclasses import replace
from pathlib import Path

from ...core.errors import InputError, require_choice
from ...core.loads import Loads
from ...core.model import Model
from ...core.parallel import Progress, Workers
from ...core.plan import Plan
from ...core.replicas import ReplicaPlan
from ...core.trace import Trace
from ...formats.files import blame
from ...formats.outputs import require_output
from ...formats.targets import HD_MOE, TARGETS
from ..inputs import Inputs, ModelLike, find_model, load_workloads
from ..replicas.setting import load_replica_plan, numbered_for, read_any_plan
from .outcome import Export, Request
from .replicas import export_replicas


def export(
    plan: Plan | ReplicaPlan | str | Path,
    to: str,
    output: str | Path,
    inputs: Inputs = (),
    model: ModelLike | None = None,
    *,
    ranks: int | None = None,
    servers: int | None = None,
    placement: ReplicaPlan | str | Path | None = None,
    force: bool = False,
    jobs: int | None = None,
    on_progress: Progress | None = None,
) -> Export:
    """Write `plan` for the runtime `to`, whole or not at all, and return its figures, flags and limits.

    Without `inputs`, a replicas plan has its figures stored, and a shards plan's inputs are looked for beside it.
    A plan that is worse than the runtime's default layout is refused, unless `force` is set. `plan` may be a
    runtime's own file; SGLang's and TensorRT-LLM's need `ranks`.
    """
    require_choice("--to", to, TARGETS)
    if to == HD_MOE and (ranks, servers) != (None, None):
        raise InputError("--ranks and --servers are for replicas, and hd-moe loads shards. Leave them out")
    given = [inputs] if isinstance(inputs, Trace | Loads | str | Path) else inputs
    if to != HD_MOE:  # That writes a new folder, and replaces nothing.
        require_output(output, (plan, model, placement, *given))
    request = Request(str(plan) if isinstance(plan, str | Path) else "the plan", to, Path(output), force)
    named = find_model(model, [])
    if isinstance(plan, str | Path):
        plan = read_any_plan(plan, named, ranks)
    if isinstance(plan, ReplicaPlan):
        plan = load_replica_plan(plan, ranks=ranks)
    workloads = load_workloads(given, named or plan.model, placement) if given or placement else []
    with blame(request.name):
        plan = _with_model(plan, named or plan.model or find_model(None, workloads))
    workers = Workers(jobs, on_progress)
    if to == HD_MOE:
        from .hd_moe import export_shards  # It loads the simulator, which the others can do without.

        return export_shards(request, plan, workloads, workers)
    return export_replicas(request, plan, workloads, servers, workers)


def _with_model(plan: Plan | ReplicaPlan, model: Model | None) -> Plan | ReplicaPlan:
    if model is None:
        return plan
    return numbered_for(plan, model) if isinstance(plan, ReplicaPlan) else replace(plan, model=model)
