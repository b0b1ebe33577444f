"""Shards for the HD-MoE authors' simulator, where an expert's leader is its lowest-numbered holder."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from ...core.arrays import Ints
from ...core.choices import Basis
from ...core.errors import InputError
from ...core.hardware import Hardware
from ...core.loads import Loads
from ...core.model import Model
from ...core.parallel import Workers
from ...core.plan import Plan, Source
from ...core.replicas import ReplicaPlan
from ...core.shards import Shards
from ...core.topology import parse_topology
from ...core.topology.mesh import Mesh
from ...core.trace import Trace
from ...formats.folders import new_folder
from ...formats.plans.hd_moe import encode_layer, speeds
from ...formats.workloads import read_workload
from ...solve.baselines import build, expert_parallel
from ...solve.numbering import keeping_leaders, led_by_lowest, number_nodes
from ...solve.pipeline import Candidates, Found
from ..inputs import load_hardware
from ..study import Evaluation, Study
from .outcome import Export, Figure, Request, input_names, solve_command

_RULE = "each expert's lowest-numbered holder leads it"


def export_shards(
    request: Request, plan: Plan | ReplicaPlan, workloads: Sequence[Trace | Loads], workers: Workers
) -> Export:
    if not isinstance(plan, Plan):
        solve = solve_command(plan, *["--model", "MODEL"] * (plan.model is None), "--accounting", "hd-moe")
        raise request.refusal(f"it places whole replicas, and hd-moe loads shards. Make such a plan with\n  {solve}")
    if (model := plan.model) is None:
        raise request.refusal("it does not name its model. Give --model")
    hardware = msgspec.structs.replace(load_hardware(plan.hardware), routing="row-first")
    mesh = "mesh:{}x{}".format(*hardware.network.shape)
    solve = solve_command(
        plan, "--accounting", "hd-moe", "--topology", mesh, "--tflops", f"{hardware.tflops:g}",
        "--link-bandwidth", f"{hardware.link_bandwidth:g}", "--batch", plan.options.batch,
    )  # fmt: skip
    if type(parse_topology(hardware.topology)) is not Mesh:
        raise request.refusal(f"it is for {hardware.topology}, and hd-moe's files are for a mesh. Use\n  {solve}")
    limits = _limits(plan, model, hardware)
    figures: list[Figure] = []
    basis = None
    with new_folder(request.output, 0) as write, workers.one_thread_each():
        if workloads := workloads or _own_inputs(request, plan):
            orders, evaluation = _number_and_score(plan, model, hardware, workloads, workers)
            figures, basis = [_figure(evaluation)], _weakest_basis(evaluation)
            request.require_gain(figures, _RULE, solve)
            limits.append("They have no default layout, so contiguous EP stands for one.")
            if (own_us := evaluation.stages[0].total_us) != figures[0].plan:
                limits.insert(0, f"No numbering keeps all the plan's leaders, with which it takes {own_us:.4g} us.")
        else:
            orders = {layer: keeping_leaders(shards, hardware.num_nodes) for layer, shards in plan.layers.items()}
        for layer, shards in plan.layers.items():
            name, content = encode_layer(shards, orders[layer], layer, model, hardware)
            write(Path(name), [content])
    return Export("hd-moe", str(request.output), _RULE, figures, basis, [], None, limits)


def _own_inputs(request: Request, plan: Plan) -> list[Trace | Loads]:
    """The plan's inputs, if they lie beside it or in the working folder."""
    found = [each for source in plan.inputs if (each := _find(source, Path(request.name).parent, plan.model))]
    if len(found) == len(plan.inputs):
        return found
    if request.force:
        return []
    words = ["placer", "export", request.name, *input_names(plan), "--to", "hd-moe", "-o", str(request.output)]
    raise request.refusal(
        f"choosing hd-moe's leaders needs its inputs, which are not beside it. Add their paths:\n  {shlex.join(words)}"
    )


def _find(source: Source, folder: Path, model: Model | None) -> Trace | Loads | None:
    name = Path(source.name).name
    for path in (folder / name, Path(name)):
        # A pipe or device of that name is not an input, and could block.
        if path.is_file() or path.is_dir() or not path.exists():
            with suppress(InputError):
                if (workload := read_workload(path, model)).digest() == source.sha256:
                    return workload
    return None


def _number_and_score(
    plan: Plan, model: Model, hardware: Hardware, workloads: Sequence[Trace | Loads], workers: Workers
) -> tuple[dict[int, Ints], Evaluation]:
    """Each layer's order of nodes, chosen on the fit tokens, and what it gives on the test tokens."""
    digests, own = [each.digest() for each in workloads], [source.sha256 for source in plan.inputs]
    options = msgspec.structs.replace(
        plan.options, accounting="hd-moe", memory_cap=None, weights=plan.options.weights if digests == own else None,
        capacity_factor=None, group_size=None, overflow=None,
    )  # fmt: skip
    unlimited = msgspec.structs.replace(hardware, memory_capacity=None)
    # The numbering is fitted to every workload, so each is split.
    study = Study(workloads, [True] * len(workloads), list(plan.layers), model, unlimited, options)
    (contiguous,) = expert_parallel.contiguous_variants(study.prices)

    def number(index: int) -> tuple[Ints, Shards]:
        layer = study.problem.layer(index)
        order = number_nodes(plan.layers[index], layer.check.batches, study.prices, layer.rng)
        # In EP a node holds whole experts or a part of one, so any leaders can be kept.
        return order, layer.cut(build(contiguous, layer))

    numbered = dict(zip(plan.layers, workers.map(number, list(plan.layers), "Numbering"), strict=True))
    orders = {layer: order for layer, (order, _) in numbered.items()}
    as_run = {layer: led_by_lowest(shards, orders[layer]) for layer, shards in plan.layers.items()}
    default = Found({layer: Candidates({"ep": ep}) for layer, (_, ep) in numbered.items()}, {"ep": contiguous.label})
    return orders, study.compare(as_run, default, workers, {"own leaders": plan.layers})


def _figure(evaluation: Evaluation) -> Figure:
    plan, (default,) = evaluation.plan, evaluation.baselines
    measure = "modelled us per layer, hd-moe accounting"
    return Figure(measure, plan.total_us, default.total_us, default.over_plan_error * plan.total_us)


def _weakest_basis(evaluation: Evaluation) -> Basis:
    return "in-sample" if any(tokens.basis == "in-sample" for tokens in evaluation.workloads) else "held-out"


def _limits(plan: Plan, model: Model, hardware: Hardware) -> list[str]:
    rows, columns = hardware.network.shape
    limits = [
        "The authors' scripts look for the folder at "
        f"results/DATASET_MODEL_{speeds(hardware)}_for_{rows}*{columns}_mesh_{plan.options.batch}_batches",
    ]
    if len(plan.layers) < len(model.moe_layers):
        limits.append(f"It has files for only {len(plan.layers)} of the {len(model.moe_layers)} MoE layers.")
    return limits
