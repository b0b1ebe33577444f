"""What `placer mesh` prints."""

from pathlib import Path

from msgspec.structs import asdict
from rich.console import Console

from placer.core.wording import counted
from placer.formats.meshes import SCALING
from placer.jobs.mesh.order import Order
from placer.jobs.mesh.plan import MeshPlan
from placer.jobs.mesh.write import advice
from placer.training.ranking import Candidate
from placer.training.run import Run

from .output import new_table

_SHOWN, _SHOWN_TOO_LARGE = 8, 3
_NAMES = {"transformers": "Transformers", "torchtitan": "torchtitan"}


def as_document(plan: MeshPlan, written: list[Path]) -> dict[str, object]:
    run = plan.run
    order = {name: value for name, value in asdict(plan.order).items() if name != "plan"} if plan.order else None
    return {
        "model": run.model, "hardware": run.cluster, "options": run.options, "num_ranks": run.num_ranks,
        "usable_gb": run.usable_gb, "chosen": plan.chosen, "order": order, "scaling": SCALING, "notes": plan.notes,
        "written": list(map(str, written)), "meshes": plan.meshes,
    }  # fmt: skip


def print_plan(out: Console, plan: MeshPlan, written: list[Path], show_all: bool) -> None:
    run, options = plan.run, plan.run.options
    out.print(
        f"{run.model.name} on {counted(run.num_ranks, 'GPU')} in {counted(options.servers or 1, 'server')} "
        f"({run.cluster.name}), for {' and '.join(_NAMES[each] for each in options.frameworks)}. A step is "
        f"{counted(run.global_batch, 'sequence')} of {counted(options.sequence_length, 'token')}, in "
        f"{options.precision} precision at {options.efficiency:.0%} of peak FLOPS. Times and memory are modelled.\n"
    )
    _print_meshes(out, plan, show_all)
    if plan.chosen:
        _print_chosen(out, plan.chosen, run)
    else:
        out.print(f"\n{advice(plan)}.")
    if plan.order:
        _print_order(out, plan.order)
    if plan.notes:
        out.print("\n" + "\n".join(plan.notes))
    if written:
        out.print(f"\nWrote {written[0].parent}: {', '.join(path.name for path in written)}", soft_wrap=True)
    elif plan.chosen:
        out.print("\nAdd -o DIR to write its rank groups and the frameworks' settings.")


def _print_meshes(out: Console, plan: MeshPlan, show_all: bool) -> None:
    fitting = [each for each in plan.meshes if each.fits]
    first_few = fitting[:_SHOWN] + plan.meshes[len(fitting) :][:_SHOWN_TOO_LARGE]
    shown = [each for each in plan.meshes if show_all or each in first_few or each is plan.chosen]
    table = new_table("Mesh", "Passes", "Step s", "Weights", "Grads", "Optim", "Activ", "Buffers", "GB", "")
    for each in shown:
        total, *parts = map(_gigabytes, asdict(each.memory_gb).values())
        passes = f"{each.accumulation}x{each.micro_batch}{'r' if each.recompute == 'full' else ' '}"
        mark = "!" * (not each.fits) + "<" * (each is plan.chosen)
        style = "bold" if each is plan.chosen else None if each.fits else "dim"
        table.add_row(str(each.mesh), passes, _seconds(each.seconds.total), *parts, total, mark, style=style)
    out.print(table)
    out.print(
        "\nMesh is dp_replicate,fsdp,tp,ep. Passes is accumulation steps x micro-batch, and r recomputes activations. "
        f"Memory is GB on a GPU, and ! does not fit in {plan.run.usable_gb:g} of its {plan.run.cluster.gpu_memory:g}. "
        f"Valid meshes: {len(plan.meshes):,}, of which {len(fitting):,} fit."
        + " --all lists them."
        * (len(shown) < len(plan.meshes))
    )


def _print_chosen(out: Console, chosen: Candidate, run: Run) -> None:
    mesh, seconds = chosen.mesh, chosen.seconds
    rate = run.global_batch * run.options.sequence_length / seconds.total / run.num_ranks
    out.print(
        f"\nChosen: dp_replicate {mesh.dp_replicate}, fsdp {mesh.fsdp}, tp {mesh.tp}, ep {mesh.ep}. "
        f"{rate:,.0f} tokens a second on each GPU.\n"
    )
    table = new_table("Step", "Seconds", "Share", "Hidden by compute")
    for label, exposed, whole in (
        ("Compute", seconds.compute, None),
        ("Waiting for the busiest rank", seconds.imbalance, None),
        ("Token all-to-all", seconds.all_to_all, None),
        ("Tensor-parallel all-reduce", seconds.tensor_parallel, None),
        ("FSDP all-gather and reduce-scatter", seconds.fsdp, seconds.all_gather + seconds.reduce_scatter),
        ("All-reduce across replicas", seconds.replicas, seconds.replica_all_reduce),
        ("Copies, accumulation and optimiser", seconds.update, None),
    ):
        if exposed:
            hidden = _seconds(round(whole - exposed, 9) + 0.0) if whole else ""
            table.add_row(label, _seconds(exposed), f"{exposed / seconds.total:.0%}", hidden)
    out.print(table)
    if mesh.ep > 1:
        size = mesh.dp_replicate * mesh.efsdp
        out.print(
            f"\nExpert gradients are summed over (dp_replicate {mesh.dp_replicate}, efsdp {mesh.efsdp}) and divided "
            f"by dp_size, {mesh.dp_size}" + f", not by that mesh's size, {size}" * (size != mesh.dp_size) + "."
        )
        for version, rule in SCALING.items():
            if version.lower().startswith(run.options.frameworks):
                out.print(f"  {version}: {rule}.")


def _print_order(out: Console, order: Order) -> None:
    basis = "IN-SAMPLE" if order.basis == "in-sample" else "held-out"
    busiest = f"\nThe busiest rank gets {order.balance.mean:.3f} times the mean rank's tokens"
    if order.plan:
        out.print(
            f"{busiest} with the experts reordered, and {order.unordered:.3f} as they are ({basis}). "
            "The step time assumes the new order: apply expert-order.json with `placer permute`."
        )
    else:
        out.print(f"{busiest} ({basis}). At this EP size the experts keep their order.")


def _gigabytes(size: float) -> str:
    return f"{size:.1f}" if size < 999 else f"{size:.0f}"


def _seconds(seconds: float) -> str:
    if 0 < seconds < 0.0005:
        return "<0.001"
    return f"{seconds:.3f}" if seconds < 10 else f"{seconds:.2f}" if seconds < 1000 else f"{seconds:.0f}"
