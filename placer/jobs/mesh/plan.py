"""From a model and a cluster to its meshes, ranked."""

from collections.abc import Iterator

from msgspec import Struct

from ...core.cluster import Cluster
from ...core.errors import InputError
from ...core.parallel import Progress, Workers
from ...formats.hardware import read_cluster
from ...training.mesh import Mesh, parse_mesh
from ...training.options import MeshOptions
from ...training.ranking import Candidate, rank, require_valid, valid_meshes
from ...training.run import Run
from ..inputs import Inputs, ModelLike, find_model, load_workloads, require_model
from ..replicas.setting import ClusterLike
from .order import Order, order_experts


class MeshPlan(Struct, frozen=True, kw_only=True):
    """`meshes` has those that fit first, each part fastest first. Times and memory are modelled.

    `chosen` is the mesh that was asked for, or else the fastest that fits, if any does. `order` is for its EP size.
    """

    run: Run
    meshes: list[Candidate]
    chosen: Candidate | None
    order: Order | None
    notes: list[str]


def plan_mesh(
    model: ModelLike | None,
    ranks: int,
    cluster: ClusterLike = "h100-cluster",
    inputs: Inputs = (),
    options: MeshOptions | None = None,
    *,
    mesh: Mesh | str | None = None,
    jobs: int | None = None,
    on_progress: Progress | None = None,
) -> MeshPlan:
    """Rank the valid (dp_replicate, fsdp, tp, ep) meshes of `ranks` GPUs by their modelled step time.

    With `inputs`, traces or loads, every EP size is priced at its busiest rank under the best expert order, and
    `model` may be None if they name it. A `mesh` is chosen instead of the fastest, or refused if it is not valid.
    """
    options, workers, model = options or MeshOptions(), Workers(jobs, on_progress), find_model(model, [])
    mesh = parse_mesh(mesh) if isinstance(mesh, str) else mesh
    if not inputs and model is None:
        raise InputError("give --model, a preset such as qwen3-30b-a3b or a config.json, or a trace that names it")
    if not inputs and {options.effort, options.seed, options.skip_steps, jobs} != {None}:
        raise InputError("--effort, --seed, --skip-steps and --jobs are for the expert order, which needs a trace")
    workloads = load_workloads(inputs, model) if inputs else []
    cluster = cluster if isinstance(cluster, Cluster) else read_cluster(cluster)
    run = Run.of(require_model(model, workloads), cluster, ranks, options)
    workloads = [each.for_model(run.model) for each in workloads]
    if mesh:
        require_valid(mesh, run)
    meshes = valid_meshes(run)

    sizes = sorted({each.ep for each in meshes} - {1}) if workloads else []
    orders = order_experts(workloads, sizes, run, workers)
    ranked = rank(meshes, run, {ep: order.balance for ep, order in orders.items()})
    chosen = next((each for each in ranked if (each.mesh == mesh if mesh else each.fits)), None)
    order = orders.get(chosen.mesh.ep) if chosen else None
    notes = [*_notes(run, chosen, order, bool(workloads)), *(order.notes if order else [])]
    return MeshPlan(run=run, meshes=ranked, chosen=chosen, order=order, notes=notes)


def _notes(run: Run, chosen: Candidate | None, order: Order | None, has_inputs: bool) -> Iterator[str]:
    if not has_inputs:
        yield "Tokens are taken to spread evenly over the experts. Give a trace to price the busiest rank."
    if run.model.num_mtp_layers:
        yield "Multi-token-prediction layers are left out."
    if chosen is None:
        return
    if has_inputs and order is None:
        yield "The chosen mesh has no expert parallelism, so the order of the experts does not matter."
    if not chosen.fits:
        yield f"The chosen mesh needs {chosen.memory_gb.total:,.1f} GB of {run.usable_gb:g}: expect it to run out."
    if chosen.mesh.dp_size == 1 and run.options.precision == "mixed" and not run.as_torchtitan:
        yield "With no data parallelism Transformers applies no FSDP, so its mixed precision comes from autocast."
    if order and order.scored_tokens and order.scored_tokens < chosen.mesh.ep * run.options.sequence_length:
        yield (
            f"Balance was scored on {order.scored_tokens:,} tokens, fewer than an EP group runs at once. "
            "Real passes mix more sequences, so they may be more even."
        )
