"""`placer evaluate`: score a placement."""

from pathlib import Path
from typing import Any, Literal

import click

import placer

from . import options


def parse_prebroadcast(text: str) -> Literal["auto"] | int:
    if text.lower() == "auto":
        return "auto"
    if not text.isdecimal():
        raise ValueError(f"{text!r} is neither auto nor a number of experts")
    return int(text)


@click.command("evaluate")
@click.argument("plan_path", metavar="PLAN", type=options.PATH)
@options.inputs
@options.setting
@click.option(
    "--prebroadcast",
    type=parse_prebroadcast,
    metavar="auto|N",
    help="Shards: copy predicted hot experts to every node, N of them or as many as time and memory allow.",
)
@click.option(
    "--migrate", is_flag=True, default=None, help="Shards: replay INPUT in order, moving shards as it drifts."
)
@click.option(
    "--gating", is_flag=True, default=None, help="Shards: steer tokens to cheaper experts. Changes the model's output."
)
@click.option("--context", type=int, help="Tokens in each sequence: adds the time between tokens, for the whole model.")
def command(
    plan_path: Path, inputs: tuple[Path, ...], context: int | None, jobs: int | None, as_json: bool, **given: Any
) -> None:
    """Score a placement beside the baselines.

    PLAN is a placement file, a runtime's own file (SGLang's and TensorRT-LLM's need --ranks), or a folder of the
    HD-MoE authors' .npz files. What it was made for is the default for every option, but a run-time policy is on
    only if it is asked for.

    \b
    Examples:
      placer evaluate plan.json new-traffic.npz --batch 64
      placer evaluate plan.json sample --prebroadcast auto --migrate
      placer evaluate expert-location.json dump.pt --ranks 32 --servers 4
    """
    from msgspec.structs import asdict

    from placer.core.parallel import Workers
    from placer.jobs.end_to_end import require_timeable
    from placer.jobs.evaluate import score_plan, study_plan
    from placer.jobs.policies.evaluate import score_policies
    from placer.online.gating import gating_of

    from . import replica_table, scored_plan, shard_table
    from .end_to_end_table import print_end_to_end
    from .output import console, print_json, progress_bar
    from .policy_table import print_policies

    plan, traces, setting = scored_plan.load(plan_path, inputs, given)
    if context is not None:
        require_timeable(context, setting[0], setting[1], setting[2].phase)
    with_policies, tuned = None, False
    with progress_bar() as show:
        if isinstance(plan, placer.ReplicaPlan):
            evaluation: Any = placer.evaluate_replicas(
                plan, traces, *setting, ranks=given["ranks"], jobs=jobs, on_progress=show
            )
        else:
            workers, (plan, study) = Workers(jobs, show), study_plan(plan, traces, *setting)
            if asked := options.those_set(given, "prebroadcast", "migrate", "gating"):
                tuned = bool(plan.policies and plan.policies.gating)
                asked["gating"] = gating_of(plan.policies) if given["gating"] else None
                with_policies = score_policies(plan, study, placer.Policies(**asked), context, workers)
            evaluation = score_plan(plan, study, workers)
    others = with_policies.times_us(evaluation.plan.total_us) if with_policies else None
    whole = None if context is None else placer.end_to_end(evaluation, context, others)
    if as_json:
        print_json(asdict(evaluation) | {"policies": with_policies, "end_to_end": whole})
        return
    out = console()
    (replica_table if isinstance(plan, placer.ReplicaPlan) else shard_table).print_evaluation(out, evaluation)
    if any(each.basis == "unseen" for each in evaluation.workloads):
        out.print("The baselines were fitted to the tokens that score them, which favours them.")
        if not plan.inputs:
            out.print("The placement lists no inputs. If it was fitted to these, its figures are in-sample.")
    if with_policies:
        print_policies(out, with_policies, evaluation.plan, tuned)
    if whole:
        print_end_to_end(out, whole)
