"""Writing one page of pictures, for a plan or for a batch's output folder."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ...core.cluster import Cluster
from ...core.errors import InputError
from ...core.hardware import Hardware
from ...core.options import Options
from ...core.parallel import Progress, Workers
from ...core.plan import Plan
from ...core.replicas import ReplicaOptions, ReplicaPlan
from ...formats.files import write_whole
from ...formats.outputs import require_output
from ...formats.summary import JSON_NAME, Summary, read_summary
from ...report.page import render
from ...report.sweep import sweep_page
from ..inputs import Inputs, ModelLike

if TYPE_CHECKING:
    from ..replicas.results import ReplicaEvaluation
    from ..study import Evaluation

Source = Plan | ReplicaPlan | str | Path


def write_report(
    source: Source,
    inputs: Inputs = (),
    model: ModelLike | None = None,
    hardware: Hardware | Cluster | str | Path | None = None,
    options: Options | ReplicaOptions | None = None,
    *,
    output: str | Path,
    before: str | None = None,
    ranks: int | None = None,
    placement: ReplicaPlan | str | Path | None = None,
    jobs: int | None = None,
    on_progress: Progress | None = None,
) -> "Evaluation | ReplicaEvaluation | Summary":
    """Write a self-contained HTML page, and return the figures that it shows.

    `source` is a plan of either kind, which is scored on `inputs` exactly as `evaluate` or `evaluate_replicas` would,
    or a batch's output folder, which needs nothing else. `before` names the baseline whose loads are drawn beside
    the plan's: by default the best one.
    """
    listed = list(inputs) if isinstance(inputs, Sequence) and not isinstance(inputs, str) else [inputs]
    require_page(output, source, listed, [model, hardware, options, before, ranks, placement])
    if folder := batch_folder(source):
        summary = read_summary(folder)
        write_whole(output, render(sweep_page(summary, folder.resolve().name)))
        return summary

    # Scoring brings in numba and the solvers, which take longer to import than a sweep does to draw.
    from ..evaluate import study_plan as study_shards
    from ..plans import load_plan_and_inputs
    from ..replicas.evaluate import study_plan as study_replicas
    from .replicas import replicas_page
    from .shards import shards_page

    workers = Workers(jobs, on_progress)
    plan, workloads = load_plan_and_inputs(source, inputs, model, ranks, placement)
    evaluation: Evaluation | ReplicaEvaluation
    with workers.one_thread_each():
        if isinstance(plan, ReplicaPlan):
            if isinstance(hardware, Hardware) or isinstance(options, Options):
                raise InputError("the plan places replicas, which take a Cluster and ReplicaOptions")
            studied = study_replicas(plan, workloads, model, hardware, options, ranks=ranks)
            page, evaluation = replicas_page(*studied, before, workers)
        else:
            if isinstance(hardware, Cluster) or isinstance(options, ReplicaOptions) or ranks is not None:
                raise InputError("the plan places shards, which take Hardware and Options, and no ranks")
            page, evaluation = shards_page(*study_shards(plan, workloads, model, hardware, options), before, workers)
    write_whole(output, render(page))
    return evaluation


def batch_folder(source: Source) -> Path | None:
    """The output folder of a batch, if `source` is one or its summary."""
    if not isinstance(source, str | Path):
        return None
    folder = Path(source).parent if Path(source).name == JSON_NAME else Path(source)
    return folder if os.path.isfile(folder / JSON_NAME) else None  # noqa: PTH113, since a name may be too long.


def require_page(output: str | Path, source: Source, inputs: Sequence[object], settings: Sequence[object]) -> None:
    """Fail before the work if these cannot make a page at `output`. `settings` are None unless they were given."""
    require_output(output, [source, *inputs, *settings])
    if Path(output).suffix.lower() not in ("", ".html", ".htm"):
        raise InputError(f"{output}: a report is a web page, whose buttons save PNG and SVG. End its name in .html")
    if batch_folder(source):
        if inputs or any(each is not None for each in settings):
            raise InputError(
                f"{source}: a batch's summary is drawn as it is. Give no inputs, and no options for scoring"
            )
    elif not inputs:
        name = source if isinstance(source, str | Path) else "the plan"
        raise InputError(
            f"{name}: it is not a batch's output folder, which has a {JSON_NAME}. For a plan, add the INPUT to score "
            "it on, as in: placer report plan.json trace.npz -o report.html"
        )
