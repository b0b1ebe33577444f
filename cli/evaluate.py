"""`placer evaluate`: score a placement."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

import placer

from . import options

if TYPE_CHECKING:
    from placer.jobs.policies.results import PolicyEvaluation

_POLICIES = ("prebroadcast", "migrate", "gating")


def parse_prebroadcast(text: str) -> Literal["auto"] | int:
    if text.lower() == "auto":
        return "auto"
    if not text.isdecimal():
        raise ValueError(f"{text!r} is neither auto nor a number of experts")
    return int(text)


@click.command("evaluate")
@click.argument("plan_path", metavar="PLAN", type=click.Path(path_type=Path))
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

    from placer.online.gating import gating_of

    from . import replica_table, scored_plan, shard_table
    from .end_to_end_table import print_end_to_end
    from .output import console, print_json, progress_bar
    from .policy_table import print_policies

    plan, traces, setting = scored_plan.load(plan_path, inputs, given)
    replicas = isinstance(plan, placer.ReplicaPlan)
    asked, with_policies, tuned = [name for name in _POLICIES if given[name] is not None], None, False
    with progress_bar() as show:
        if isinstance(plan, placer.ReplicaPlan):
            evaluation: Any = placer.evaluate_replicas(
                plan, traces, *setting, ranks=given["ranks"], jobs=jobs, on_progress=show
            )
        else:
            if asked:
                tuned = bool(plan.policies and plan.policies.gating)
                gating = gating_of(plan.policies) if given["gating"] else None
                policies = placer.Policies(
                    gating=gating, prebroadcast=given["prebroadcast"], migrate="migrate" in asked
                )
                with_policies = placer.evaluate_policies(
                    plan, traces, policies, *setting, context=context, jobs=jobs, on_progress=show
                )
            evaluation = placer.evaluate(plan, traces, *setting, jobs=jobs, on_progress=show)
    whole = None if context is None else placer.end_to_end(evaluation, context, _times_us(evaluation, with_policies))
    if as_json:
        print_json(asdict(evaluation) | {"policies": with_policies, "end_to_end": whole})
        return
    out = console()
    (replica_table if replicas else shard_table).print_evaluation(out, evaluation)
    if any(each.basis == "unseen" for each in evaluation.workloads):
        out.print("The baselines were fitted to the tokens that score them, which favours them.")
        if not plan.inputs:
            out.print("The placement lists no inputs. If it was fitted to these, its figures are in-sample.")
    if with_policies:
        print_policies(out, with_policies, evaluation.plan, tuned)
    if whole:
        print_end_to_end(out, whole)


def _times_us(evaluation: Any, with_policies: "PolicyEvaluation | None") -> dict[str, float]:
    """Each policy's time for a layer by label, scaled to the batches of the plan's own, as a replay has others."""
    from .policy_table import label

    rows = with_policies.rows[1:] if with_policies else []
    return {label(row): evaluation.plan.total_us / row.speedup for row in rows}
