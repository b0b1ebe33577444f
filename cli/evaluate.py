"""`placer evaluate`: score a placement."""

from pathlib import Path
from typing import Any

import click

import placer

from . import options


@click.command("evaluate")
@click.argument("plan_path", metavar="PLAN", type=click.Path(path_type=Path))
@options.inputs
@options.setting
def command(plan_path: Path, inputs: tuple[Path, ...], jobs: int | None, as_json: bool, **given: Any) -> None:
    """Score a placement beside the baselines.

    PLAN is a placement file, a runtime's own file (SGLang's and TensorRT-LLM's need --ranks), or a folder of the
    HD-MoE authors' .npz files. What it was made for is the default for every option.

    \b
    Examples:
      placer evaluate plan.json new-traffic.npz --batch 64
      placer evaluate expert-location.json dump.pt --ranks 32 --servers 4
    """
    from placer.jobs.inputs import find_model, load_workloads
    from placer.jobs.replicas.setting import read_any_plan

    from . import replica_table, shard_table
    from .output import console, print_json, progress_bar

    model = find_model(given["model"], [])
    # A plan's model helps to decode dumps, but HD-MoE's folders name none, and need that of the traces.
    plan = None if plan_path.is_dir() else read_any_plan(plan_path, model, given["ranks"])
    traces = load_workloads(inputs, model or (plan.model if plan else None), given["placement"])
    plan = plan or placer.read_plan(plan_path, find_model(model, traces))
    replicas = isinstance(plan, placer.ReplicaPlan)
    options.refuse_others(given, replicas, f"{plan_path} places {'replicas' if replicas else 'shards'}")
    with progress_bar() as show:
        if isinstance(plan, placer.ReplicaPlan):
            evaluation: Any = placer.evaluate_replicas(
                plan, traces, options.replica_model_from(given, traces, plan.model),
                options.cluster_from(given, plan.cluster), options.replica_options_from(given, plan.options),
                ranks=given["ranks"], jobs=jobs, on_progress=show,
            )  # fmt: skip
        else:
            evaluation = placer.evaluate(
                plan, traces, options.model_from(given, traces, plan.model),
                options.hardware_from(given, plan.hardware), options.options_from(given, plan.options),
                jobs=jobs, on_progress=show,
            )  # fmt: skip
    if as_json:
        print_json(evaluation)
        return
    out = console()
    (replica_table if replicas else shard_table).print_evaluation(out, evaluation)
    if any(each.basis == "unseen" for each in evaluation.workloads):
        out.print("The baselines were fitted to the tokens that score them, which favours them.")
        if not plan.inputs:
            out.print("The placement lists no inputs. If it was fitted to these, its figures are in-sample.")
