"""A plan and its rival, checked against each other and ready to be timed on the inputs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import msgspec
import numpy as np

from ...core.errors import InputError
from ...core.loads import Loads
from ...core.model import Model
from ...core.options import Options
from ...core.parallel import Workers
from ...core.plan import Plan
from ...core.replicas import ReplicaOptions, ReplicaPlan
from ...core.trace import Trace
from ...formats.files import blame
from ...solve.baselines import tensor_parallel
from .. import evaluate
from ..evidence import shards
from ..evidence.probe import Probe
from ..inputs import HardwareLike, find_model, load_hardware
from ..replicas import evaluate as evaluate_replicas
from ..replicas import probe as replicas
from ..replicas.setting import ClusterLike, numbered_for
from ..replicas.solve import solve_replicas
from ..solve import solve
from ..study import Study
from .results import Against

# Options that pick what is scored or steer a search, and leave a placement's gain as it is.
_HARMLESS = {
    "name", "layers", "weights", "seed", "skip_steps", "memory_cap", "effort", "strategy", "drift", "time_limit",
    "max_moves", "keep_groups", "runtime",
}  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Trial:
    """`probes` is called last, as it may run a solve."""

    objective: Literal["us", "balance"]
    layers: Sequence[int]
    names: Mapping[int, int]  # The number that the plan's own file gives each of its layers.
    num_experts: int
    reference_label: str
    same_batches: bool  # Whether the plan's own inputs are drawn from as its solve drew.
    changed: list[str]  # Settings that are not the plan's.
    problems: list[str]
    probes: Callable[[], list[Probe]]


def shard_trial(
    plan: Plan, other: Plan | None, against: Against, workloads: Sequence[Trace | Loads],
    model: Model | None, hardware: HardwareLike | None, options: Options | None, workers: Workers,
) -> Trial:  # fmt: skip
    rivals_inputs = _rivals_inputs(other, against, workloads)
    read, study = evaluate.study_plan(plan, workloads, model, hardware, options, also_fitted=rivals_inputs)
    layers, prices = study.problem.layers, study.prices
    if other:
        with blame("--baseline"):
            _require_layers(other.layers, layers)
            if other.hardware and other.hardware.topology != study.hardware.topology:
                raise InputError(f"it is for {other.hardware.topology}, and the plan for {study.hardware.topology}")
            replace(other, model=study.model, hardware=study.hardware)

    def probes() -> list[Probe]:
        if against == "resolve":
            fresh = msgspec.structs.replace(study.options, strategy="placer", layers=layers)
            rival = solve(
                workloads, study.model, study.hardware, fresh,
                evidence=False, jobs=workers.jobs, on_progress=workers.on_progress,
            ).plan.layers  # fmt: skip
        elif other:
            rival = other.layers
        else:
            assert plan.evidence is not None
            leaders = dict(zip(plan.evidence.layers, plan.evidence.leaders, strict=False))
            rival = shards.reference(prices, layers, leaders)
        return shards.shard_probes(study, (read.layers, rival), workers)

    return Trial(
        objective="us", layers=layers, names={layer: layer for layer in plan.layers},
        num_experts=prices.num_experts, reference_label=tensor_parallel.label(prices),
        same_batches=study.options.seed == plan.options.seed,
        changed=_changes(plan.options, study.options) + _changes(load_hardware(plan.hardware), study.hardware)
        + _model_changes(plan.model, study.model, workloads),
        problems=_shard_problems(read, study), probes=probes,
    )  # fmt: skip


def replica_trial(
    plan: ReplicaPlan, other: ReplicaPlan | None, against: Against, workloads: Sequence[Trace | Loads],
    model: Model | None, cluster: ClusterLike | None, options: ReplicaOptions | None, workers: Workers,
) -> Trial:  # fmt: skip
    skipped = (other.options if other else options or plan.options).skip_steps
    rivals_inputs = [(digest, skipped) for digest in _rivals_inputs(other, against, workloads)]
    read, study = evaluate_replicas.study_plan(plan, workloads, model, cluster, options, also_fitted=rivals_inputs)
    if other:
        with blame("--baseline"):
            other = numbered_for(other, study.model)
            _require_layers(other.layers, study.layers)
            if (other.num_experts, other.num_ranks) != (read.num_experts, read.num_ranks):
                raise InputError(
                    f"it places {other.num_experts} experts on {other.num_ranks} ranks, "
                    f"and the plan {read.num_experts} on {read.num_ranks}"
                )

    def probes() -> list[Probe]:
        rival = other.layers if other else replicas.reference(study, plan.options.runtime)
        if against == "resolve":
            fresh = msgspec.structs.replace(study.options, strategy="placer", layers=study.layers, max_moves=None)
            rival = solve_replicas(
                workloads, read.num_ranks, read.num_slots, study.model, study.cluster, fresh,
                evidence=False, jobs=workers.jobs, on_progress=workers.on_progress,
            ).plan.layers  # fmt: skip
        return replicas.replica_probes(study, (read.layers, rival), workers)

    changed = _changes(plan.options, study.options) + _model_changes(plan.model, study.model, workloads)
    if study.cluster:
        changed += _changes(plan.cluster, study.cluster) if plan.cluster else ["hardware"]
    keeps = study.options.keep_groups and study.problem.has_whole_groups
    broken = [layer for layer in study.layers if keeps and not study.problem.keeps_groups(read.layers[layer])]
    numbers = read.layers if set(read.layers) <= set(plan.layers) else plan.layers
    own_steps = study.options.skip_steps == plan.options.skip_steps
    return Trial(
        objective="us" if study.cluster else "balance", layers=study.layers,
        names=dict(zip(sorted(read.layers), sorted(numbers), strict=True)),
        num_experts=read.num_experts, reference_label="Default layout" if study.cluster else "TP (perfect balance)",
        same_batches=study.options.seed == plan.options.seed and own_steps, changed=changed,
        problems=[f"Layer {layer} splits a routing group over servers, despite --keep-groups." for layer in broken[:1]],
        probes=probes,
    )  # fmt: skip


def _rivals_inputs(other: Plan | ReplicaPlan | None, against: Against, workloads: Sequence[Trace | Loads]) -> list[str]:
    """The digests of what shapes the rival. Only tokens that are held out from both sides may be scored."""
    if against == "resolve":
        return [each.digest() for each in workloads]
    return [source.sha256 for source in other.inputs] if other else []


def _require_layers(present: Collection[int], wanted: Sequence[int]) -> None:
    if missing := [layer for layer in wanted if layer not in present]:
        raise InputError(f"it does not place layer {missing[0]}. Name the layers that both plans have with --layers")


def _changes(old: msgspec.Struct, new: msgspec.Struct) -> list[str]:
    fields = (name for name in old.__struct_fields__ if name not in _HARMLESS)
    return [name for name in fields if getattr(old, name) != getattr(new, name)]


def _model_changes(old: Model | None, new: Model | None, workloads: Sequence[Trace | Loads]) -> list[str]:
    def sizes(model: Model | None) -> tuple[float, ...] | None:
        return (model.hidden, model.width, model.top_k, model.expert_bytes) if model else None

    return [] if sizes(old or find_model(None, workloads)) == sizes(new) else ["model"]


def _shard_problems(plan: Plan, study: Study) -> list[str]:
    problems, tile = [], study.prices.tile
    if not study.fits(plan.layers):
        problems.append(
            f"It does not fit in memory: its fullest node needs {study.fullest_node_bytes(plan.layers) / 1e9:.4g} GB."
        )
    for layer in study.problem.layers:
        placed = plan.layers[layer]
        if len(ragged := np.flatnonzero(placed.start % tile)):
            expert = placed.expert[ragged[0]]
            return [*problems, f"Layer {layer} cuts expert {expert} inside a tile of {tile} columns."]
    return problems
