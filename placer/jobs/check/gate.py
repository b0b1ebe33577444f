"""Deciding whether a plan has regressed."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...core.cluster import Cluster
from ...core.errors import InputError, require_range
from ...core.hardware import Hardware
from ...core.options import Options
from ...core.parallel import Progress, Workers
from ...core.plan import Plan
from ...core.replicas import ReplicaOptions, ReplicaPlan
from ...cost.version import COST_MODEL
from ..inputs import Inputs, ModelLike, find_model
from ..plans import load_plan_and_inputs
from ..replicas.setting import ReplicaPlanLike, load_replica_plan, read_any_plan
from .compare import Observation, compare, drift
from .expect import Stored
from .results import Against, Check
from .trial import Trial, replica_trial, shard_trial
from .verdict import conclude

PlanLike = Plan | ReplicaPlan | str | Path
_INSTEAD = "Compare with --baseline OTHER_PLAN or --resolve"


def check(
    plan: PlanLike,
    inputs: Inputs,
    model: ModelLike | None = None,
    hardware: Hardware | Cluster | str | Path | None = None,
    options: Options | ReplicaOptions | None = None,
    *,
    baseline: PlanLike | None = None,
    resolve: bool = False,
    max_regression: float = 2.0,
    ranks: int | None = None,
    placement: ReplicaPlanLike | None = None,
    jobs: int | None = None,
    on_progress: Progress | None = None,
) -> Check:
    """Validate a plan of either kind, and tell whether it has regressed by over `max_regression` percent.

    It is held to the gain over its reference baseline that it stores, or to a `baseline` plan, or with `resolve` to
    a fresh solve. The model, hardware and options default to the plan's. Tokens that shaped either side are left out.
    """
    require_range("--max-regression (percent)", max_regression, 0, 1000)
    if resolve and baseline is not None:
        raise InputError("--baseline and --resolve each name what to compare with. Give one of them")
    against: Against = "resolve" if resolve else "stored-gain" if baseline is None else "baseline"
    workers, model = Workers(jobs, on_progress), find_model(model, [])
    plan, workloads = load_plan_and_inputs(plan, inputs, model, ranks, placement)
    if against == "stored-gain" and plan.evidence is None:
        raise InputError(f"the plan stores no gain, as `placer solve` did not write it. {_INSTEAD}")
    other = baseline
    if isinstance(other, str | Path):
        other = read_any_plan(other, find_model(model or plan.model, workloads), getattr(plan, "num_ranks", None))
    if isinstance(plan, Plan):
        if isinstance(other, ReplicaPlan) or isinstance(hardware, Cluster) or isinstance(options, ReplicaOptions):
            raise _mixed("shards", "replicas", isinstance(other, ReplicaPlan))
        trial = shard_trial(plan, other, against, workloads, model, hardware, options, workers)
    else:
        if isinstance(other, Plan) or isinstance(hardware, Hardware) or isinstance(options, Options):
            raise _mixed("replicas", "shards", isinstance(other, Plan))
        plan = load_replica_plan(plan, model, ranks)
        trial = replica_trial(plan, other, against, workloads, model, hardware, options, workers)
    stored = _stored(plan, trial)
    if against == "stored-gain":
        if stored is None:
            raise InputError(f"the plan's evidence does not match the rest of it. {_INSTEAD}")
        if trial.changed:
            raise InputError(f"the plan's stored gain is for another {trial.changed[0].replace('_', ' ')}. {_INSTEAD}")

    known = [source.sha256 for source in plan.inputs]
    owns = [known.index(digest) if (digest := each.digest()) in known else None for each in workloads]
    with workers.one_thread_each():
        observations: list[Observation] = []
        for probe, own in zip(trial.probes(), owns, strict=True):
            workers.report("Scoring", len(observations), len(owns))
            repeat = against == "stored-gain" and own is not None and trial.same_batches
            observations.append(Observation.of(probe, len(owns), stored, own, repeat))
        obstacle = _obstacle(observations, stored if against == "stored-gain" else None)
        comparison = compare(observations, stored if against == "stored-gain" and not obstacle else None)
    labels = {"stored-gain": trial.reference_label, "baseline": "Baseline plan", "resolve": "Fresh solve"}
    return conclude(
        comparison, observations, drift(observations, stored) if stored else None, trial,
        kind="shards" if isinstance(plan, Plan) else "replicas", against=against, rival_label=labels[against],
        limit=max_regression, obstacle=obstacle, problems=trial.problems + _lost_layers(plan, other, options),
    )  # fmt: skip


def _mixed(kind: str, other_kind: str, by_baseline: bool) -> InputError:
    if by_baseline:
        return InputError(f"the plan places {kind}, and the baseline {other_kind}. Compare plans of one kind")
    return InputError(f"the plan places {kind}, but a setting is for {other_kind}")


def _stored(plan: Plan | ReplicaPlan, trial: Trial) -> Stored | None:
    """The plan's evidence, if it is about the layers to check."""
    evidence, wanted = plan.evidence, [trial.names[layer] for layer in trial.layers]
    if evidence is None or (evidence.num_experts, len(evidence.workloads)) != (trial.num_experts, len(plan.inputs)):
        return None
    reference = "default" if isinstance(plan, ReplicaPlan) and plan.cluster else "tp"
    if evidence.reference != reference or not set(wanted) <= set(evidence.layers):
        return None
    return Stored(evidence, np.array([evidence.layers.index(layer) for layer in wanted]))


def _lost_layers(
    plan: Plan | ReplicaPlan, other: Plan | ReplicaPlan | None, options: Options | ReplicaOptions | None
) -> list[str]:
    """A plan must not pass by leaving out layers, unless the caller picks them."""
    if options and options.layers != plan.options.layers:
        return []
    if other and other.model == plan.model and len(lost := set(other.layers) - set(plan.layers)):
        return [f"It does not place layer {min(lost)}, as the baseline does. To check fewer layers, give --layers."]
    lost = set(plan.evidence.layers if plan.evidence else ()) - set(plan.layers)
    return [f"It does not place layer {min(lost)}, which it was solved for."] if lost else []


def _obstacle(observations: Sequence[Observation], stored: Stored | None) -> str | None:
    """Why no regression can be told, whatever the figures."""
    if stored and stored.evidence.cost_model != COST_MODEL:
        return (
            f"The plan's gain is from version {stored.evidence.cost_model} of the cost model, and this is version "
            f"{COST_MODEL}. Solve again, or use --baseline or --resolve."
        )
    for each in (each for each in observations if not each.own):
        probe = each.probe
        if not stored and probe.basis == "in-sample" and probe.unit != "totals":
            return (
                f"{probe.name} is too small to hold any of it out"
                + ", or shaped a plan with another --skip-steps" * (probe.unit == "steps")
                + ", which favours the plan's rival. Record more."
            )
        for workload, _ in stored.parts(each.blend) if stored and each.blend is not None else ():
            if workload.unit != probe.unit:
                return (
                    f"The plan's gain was measured on {workload.unit}, and {probe.name} holds {probe.unit}. "
                    "Use --baseline or --resolve."
                )
            if workload.basis == "in-sample" and workload.unit != "totals":
                return (
                    "The plan's own input was too small to hold any of it out, so its gain promises nothing. "
                    "Solve on more, or use --baseline or --resolve."
                )
    return None
