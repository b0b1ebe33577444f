"""Checking workloads against each other, and dividing each into what is fitted, chosen on and reported on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ...core.arrays import Ints
from ...core.choices import Basis
from ...core.errors import InputError
from ...core.loads import ASSUMED_TOP_K, Loads
from ...core.model import Model
from ...core.numbering import implied_experts
from ...core.replicas import ReplicaOptions
from ...core.trace import Trace
from ...cost.capacity import Capacity
from ...cost.replicas.demand import DEFAULT_BATCH, Demand, StepDemand, TokenDemand, TotalDemand, TracedStepDemand
from ...cost.split import Split

# How a workload stands to the plan: split as for a solve, never seen by it, or seen in some other division.
Use = Literal["split", "unseen", "seen"]

_WINDOWS = 20
_VALIDATION_WINDOWS, _TEST_WINDOWS = (3, 10, 16), (6, 13, 19)


@dataclass(frozen=True)
class Parts:
    name: str
    whole: Demand
    fit: Demand
    validation: Demand
    test: Demand
    known: Demand  # Fit and validation together: all that may shape a plan.
    basis: Basis


def implied_model(workloads: Sequence[Trace | Loads], num_experts: int | None = None) -> Model:
    """What the inputs say of a model that was not named. Its sizes are placeholders, which balancing never reads."""
    first, traces = workloads[0], [each for each in workloads if isinstance(each, Trace)]
    counted = [each.num_experts for each in workloads if isinstance(each, Loads)]
    num_experts = num_experts or (
        counted[0] if counted else max(implied_experts(each.name, each.topk_ids) for each in traces)
    )
    for other in workloads[1:]:
        if sorted(other.layers) != sorted(first.layers):
            raise InputError(
                f"{first.name} has {_span(first.layers)}, but {other.name} has {_span(other.layers)}. "
                "If they come from one model, give --model"
            )
    top_k = traces[0].top_k if traces else ASSUMED_TOP_K
    return Model(
        name="the plan" if len(workloads) == 1 else "the other inputs", hidden=1, width=1, num_experts=num_experts,
        top_k=min(top_k, num_experts), num_layers=max(first.layers) + 1, moe_layers=tuple(sorted(first.layers)),
    )  # fmt: skip


def _span(layers: Sequence[int]) -> str:
    return f"{len(layers)} layers ({min(layers)} to {max(layers)})"


def has_steps(workload: Trace | Loads) -> bool:
    return workload.num_steps > 1 if isinstance(workload, Loads) else workload.step_ids is not None


def divide(
    workload: Trace | Loads, model: Model, options: ReplicaOptions, use: Use, capacity: Capacity | None = None
) -> Parts:
    """`workload` is already checked against `model`."""
    sizes, batch = (model.num_experts, model.top_k), options.batch or DEFAULT_BATCH
    if capacity:
        capacity.require_routable(workload)
    whole: Demand
    parts: Sequence[Ints]
    if isinstance(workload, Loads) and workload.num_steps == 1:
        whole = TotalDemand(*sizes, np.arange(1), workload, options.batch)
        parts = [whole.members] * 3
    elif isinstance(workload, Loads):
        whole = StepDemand(*sizes, _kept_steps(workload.name, workload.num_steps, options), workload)
        parts = _split_steps(whole.members)
    elif workload.step_ids is None:
        whole = TokenDemand(*sizes, np.arange(workload.num_tokens), workload, batch, options.phase, capacity)
        split = Split.of(workload)
        parts = [split.fit, split.validation, split.test]
    else:
        step_of = np.unique(workload.step_ids, return_inverse=True)[1]
        whole = TracedStepDemand(*sizes, _kept_steps(workload.name, int(step_of.max()) + 1, options), workload, step_of)
        parts = _split_steps(whole.members)
        if options.batch:
            tokens = np.flatnonzero(np.isin(step_of, whole.members))
            parts = [np.flatnonzero(np.isin(step_of, steps)) for steps in parts]
            whole = TokenDemand(*sizes, tokens, workload, batch, options.phase, capacity)
    if use == "split" and len(parts[0]) < len(whole.members):
        fit, validation, test = map(whole.part, parts)
        known = whole.part(np.sort(np.concatenate(parts[:2])))
        return Parts(workload.name, whole, fit, validation, test, known, "held-out")
    return Parts(workload.name, whole, whole, whole, whole, whole, "unseen" if use == "unseen" else "in-sample")


def batched(demand: Demand, batch: int | None) -> Demand:
    """Totals as batches of this many tokens, or as they are. Other demands stay as they are."""
    return replace(demand, batch=batch) if isinstance(demand, TotalDemand) else demand


def _kept_steps(name: str, num_steps: int, options: ReplicaOptions) -> Ints:
    if options.skip_steps >= num_steps:
        raise InputError(f"{name}: --skip-steps {options.skip_steps} leaves none of its {num_steps} steps")
    return np.arange(options.skip_steps, num_steps)


def _split_steps(steps: Ints) -> list[Ints]:
    """Hold out 15 % twice, in windows of consecutive steps, since neighbours serve the same requests."""
    if len(steps) < _WINDOWS:
        return [steps] * 3
    window = np.arange(len(steps)) * _WINDOWS // len(steps)
    validation, test = np.isin(window, _VALIDATION_WINDOWS), np.isin(window, _TEST_WINDOWS)
    return [steps[~(validation | test)], steps[validation], steps[test]]
