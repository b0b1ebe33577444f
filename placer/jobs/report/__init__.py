"""Writing one page of pictures, for a plan or for a batch's output folder."""

from collections.abc import Sequence
from pathlib import Path

from ...core.cluster import Cluster
from ...core.errors import InputError
from ...core.hardware import Hardware
from ...core.options import Options
from ...core.parallel import Progress, Workers
from ...core.plan import Plan
from ...core.replicas import ReplicaOptions, ReplicaPlan
from ...formats.files import require_distinct, require_writable, write_whole
from ...formats.summary import JSON_NAME, Summary, read_summary
from ...report.page import render
from ...report.sweep import sweep_page
from ..evaluate import study_plan
from ..inputs import Inputs, ModelLike
from ..plans import load_plan_and_inputs
from ..replicas.evaluate import study_plan as study_replicas
from ..replicas.results import ReplicaEvaluation
from ..replicas.setting import ReplicaPlanLike
from ..study import Evaluation
from .replicas import replicas_page
from .shards import shards_page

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
    placement: ReplicaPlanLike | None = None,
    jobs: int | None = None,
    on_progress: Progress | None = None,
) -> Evaluation | ReplicaEvaluation | Summary:
    """Write a self-contained HTML page, and return the figures that it shows.

    `source` is a plan of either kind, which is scored on `inputs` exactly as `evaluate` or `evaluate_replicas` would,
    or a batch's output folder, which needs nothing else. `before` names the baseline whose loads are drawn beside
    the plan's: by default the best one.
    """
    listed = list(inputs) if isinstance(inputs, Sequence) and not isinstance(inputs, str) else [inputs]
    require_page(output, [source, *listed, model, hardware, placement])
    if isinstance(source, str | Path) and is_batch(source):
        if listed or any(each is not None for each in (model, hardware, options, before, ranks, placement)):
            raise InputError(f"{source}: a batch's summary is drawn as it is. Give no inputs or settings")
        return _write_sweep(Path(source), output)

    if not listed:
        raise InputError(f"give the traces to score the plan on, or a batch's output folder, which has a {JSON_NAME}")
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
            page, evaluation = shards_page(*study_plan(plan, workloads, model, hardware, options), before, workers)
    write_whole(output, render(page))
    return evaluation


def is_batch(source: str | Path) -> bool:
    return Path(source).name == JSON_NAME or Path(source, JSON_NAME).is_file()


def require_page(output: str | Path, sources: Sequence[object]) -> None:
    """Fail before the work if `output` cannot be the page. Those of `sources` that are paths must survive."""
    require_distinct(output, [each for each in sources if isinstance(each, str | Path)])
    if Path(output).suffix.lower() not in ("", ".html", ".htm"):
        raise InputError(f"{output}: a report is a web page, whose buttons save PNG and SVG. End its name in .html")
    require_writable(output)


def _write_sweep(source: Path, output: str | Path) -> Summary:
    summary, folder = read_summary(source), source if source.is_dir() else source.parent
    write_whole(output, render(sweep_page(summary, folder.resolve().name)))
    return summary
