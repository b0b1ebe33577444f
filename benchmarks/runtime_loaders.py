"""Check placer's files against the runtimes' own code, run on a CPU from their published wheels.

    pip download --no-deps --only-binary :all: -d WHEELS sglang==1.0.1 vllm==0.36.0 vllm-ascend==0.23.0
    python benchmarks/runtime_loaders.py WHEELS [--nvidia moe_load_balancer.yaml]

Needs the torch extra. Each module is run as published; the rest of its package, which needs an accelerator, is
replaced by stand-ins that hold the settings of the printed launch flags. The loads are generated.
"""

import argparse
import json
import os
import re
import shlex
import sys
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest.mock import MagicMock, patch
from zipfile import ZipFile

import numpy as np
import torch
import yaml

import placer
from placer.core.arrays import Floats, Ints
from placer.core.choices import Runtime
from placer.core.loads import Loads
from placer.core.replicas import ReplicaOptions, ReplicaPlan, default_layout

MODEL = placer.read_model("deepseek-v3")
RANKS, SLOTS, SERVERS = 32, 288, 4
TOTALS = np.rint(1000 * np.random.default_rng(0).lognormal(0, 0.8, (len(MODEL.moe_layers), 256))).astype(int)

_PACKAGE_IMPORT = re.compile(r"^\s*(?:from|import) ((?:sglang|vllm|einops)[\w.]*)", re.MULTILINE)


def require(holds: object, claim: str) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {claim}")


def load_module(wheel: Path, member: str) -> ModuleType:
    """Run one module of a wheel, with mocks for the modules of its package that are not loaded yet."""
    with ZipFile(wheel) as archive:
        source = archive.read(member).decode()
    for name in _PACKAGE_IMPORT.findall(source):
        sys.modules.setdefault(name, MagicMock())
    module = ModuleType(member.removesuffix(".py").replace("/", "."))
    module.__file__, sys.modules[module.__name__] = f"{wheel}/{member}", module
    exec(compile(source, module.__file__, "exec"), vars(module))
    return module


def exported(runtime: Runtime, path: Path) -> tuple[ReplicaPlan, dict[str, str], float]:
    """A plan solved for the runtime, its launch flags, and the figure that export prints."""
    options = ReplicaOptions(runtime=runtime, servers=SERVERS, effort="quick")
    plan = placer.solve_replicas(Loads(TOTALS[None]), RANKS, SLOTS, MODEL, options=options).plan
    export = placer.export(plan, runtime, path)
    return plan, {words[0]: words[-1] for words in map(shlex.split, export.flags)}, export.figures[0].plan


def balance(dispatch: Sequence[Ints]) -> float:
    """The busiest rank over the mean. Each source rank has [layers, experts, slots to share evenly, then -1]."""
    loads: Floats = np.zeros((len(TOTALS), RANKS))
    for slots in dispatch:
        layer, expert, place = np.nonzero(slots >= 0)
        shares = TOTALS / (slots >= 0).sum(axis=2)
        np.add.at(loads, (layer, slots[layer, expert, place] // (SLOTS // RANKS)), shares[layer, expert])
    return float((loads.max(axis=1) / loads.mean(axis=1)).mean())


def sglang_settings(flags: dict[str, str]) -> SimpleNamespace:
    """Stand in for SGLang's runtime context and model loader. Returns its MoE settings."""
    moe = SimpleNamespace(
        init_expert_location=flags["--init-expert-location"],
        ep_num_redundant_experts=int(flags["--ep-num-redundant-experts"]),
        moe_a2a_backend=flags["--moe-a2a-backend"],
        ep_dispatch_algorithm=flags["--ep-dispatch-algorithm"],
        is_ep_offset_joiner=False,
        deepep_mode="normal",
        expert_distribution_recorder_buffer_size=5,
    )
    context = sys.modules["sglang.srt.runtime_context"]
    context.get_exec.return_value = SimpleNamespace(moe=moe, overlap=SimpleNamespace(enable_two_batch_overlap=False))
    context.get_device.return_value.device = "cpu"
    context.get_parallel.return_value = SimpleNamespace(
        ep_size=int(flags["--ep-size"]), nnodes=int(flags["--nnodes"]), elastic_ep_initial_size=None
    )
    context.get_schedule.return_value.chunked_prefill_size = 8
    context.reports_expert_balancedness.return_value = False
    sys.modules["sglang.srt.elastic_ep.elastic_ep"].elastic_expanded_world_enabled.return_value = False
    sizes = SimpleNamespace(num_layers=MODEL.num_layers, num_logical_experts=MODEL.num_experts)
    architecture = SimpleNamespace(get_model_config_for_expert_location=lambda config: sizes)
    sys.modules["sglang.srt.model_loader"].get_model_architecture.return_value = (architecture, "")
    return moe


def check_sglang(wheel: Path, folder: Path) -> None:
    plan, flags, figure = exported("sglang", folder / "sglang.json")
    location = load_module(wheel, "sglang/srt/eplb/expert_location.py")
    moe = sglang_settings(flags)
    loaded = [location.compute_initial_expert_location_metadata(MagicMock(), rank) for rank in range(RANKS)]
    slots = loaded[0].physical_to_logical_map.numpy()
    require(slots.shape == (MODEL.num_layers, SLOTS), "SGLang has a row for every decoder layer")
    require(all((slots[layer] == ranks.ravel()).all() for layer, ranks in plan.layers.items()), "SGLang has the plan")
    trivial = location.ExpertLocationMetadata.init_trivial(MagicMock(), 0).physical_to_logical_map
    require(np.array_equal(slots[0], trivial[0]), "dense rows have SGLang's default layout")
    require(moe.ep_dispatch_algorithm == "dynamic", "the flags ask for the dispatch that is checked here")
    rows = list(plan.layers)
    report_figure(wheel, figure, balance([each.logical_to_all_physical_map[rows].numpy() for each in loaded]))
    moe.ep_dispatch_algorithm = "static"
    loaded = [location.compute_initial_expert_location_metadata(MagicMock(), rank) for rank in range(RANKS)]
    fixed = [each.logical_to_rank_dispatch_physical_map[rows].numpy()[..., None] for each in loaded]
    report(wheel, "the same with static dispatch, against the printed flags", figure, balance(fixed))
    for mode in ("stat", "per_pass", "per_token"):
        moe.expert_distribution_recorder_mode = mode
        check_recorder(wheel, loaded[0], folder / mode)
        report(wheel, f"placer reads what its recorder writes in {mode} mode")


def check_recorder(wheel: Path, metadata: object, folder: Path) -> None:
    """Record three passes, after three whose dump is thrown away, so that the ring buffer wraps."""
    recorder = load_module(wheel, "sglang/srt/eplb/expert_distribution.py")
    recorder.get_device, recorder.get_platform().is_npu = lambda: "cpu", False
    gatherer, accumulator = (
        kind.init_new(metadata, 0) for kind in (recorder._SinglePassGatherer, recorder._Accumulator)
    )
    experts = np.random.default_rng(0).random((6, 4, len(MODEL.moe_layers), 256)).argsort()[..., : MODEL.top_k]
    for step, tokens in enumerate(experts):
        gatherer.reset()
        padded = torch.zeros(len(tokens) + 1, dtype=torch.int64)
        gatherer.on_forward_pass_start(
            SimpleNamespace(
                input_ids=padded, positions=padded, extend_seq_lens_cpu=None, forward_mode=SimpleNamespace(value=2)
            )
        )
        for row, layer in enumerate(MODEL.moe_layers):
            slots = metadata.logical_to_rank_dispatch_physical_map[layer][torch.from_numpy(tokens[:, row])]
            gatherer.on_select_experts(layer, torch.cat([slots, torch.full((1, MODEL.top_k), -1)]))
        accumulator.append(step, "primary", gatherer.collect(), {})
        if step % 3 == 2:
            recorder.envs.SGLANG_EXPERT_DISTRIBUTION_RECORDER_DIR.get.return_value = folder / str(step)
            with patch("torch.distributed.all_reduce"), patch("torch.cpu.empty_cache", create=True):
                accumulator.dump("file")
            accumulator.reset()
    read = placer.read_workload(folder / "5").for_model(MODEL)
    if isinstance(read, Loads):
        expected = (experts[3:, ..., None] == np.arange(256)).sum(axis=(1, 3))
        require(np.array_equal(read.counts, expected), f"the counts of {folder.name}, in order")
    else:
        require(np.array_equal(read.topk_ids, np.concatenate(experts[3:])), "the tokens of per_token")


def check_vllm(wheel: Path, folder: Path) -> None:
    plan, flags, _ = exported("vllm", folder / "vllm.npz")
    loader = load_module(wheel, "vllm/distributed/eplb/initial_placement.py")
    loaded = loader.load(loader.resolve(json.loads(flags["--eplb-config"])["initial_placement"]))
    world = int(flags["--data-parallel-size"])
    require(loaded.num_redundant_experts(256, world) == SLOTS - 256, "vLLM counts the redundant experts")
    for layer, ranks in plan.layers.items():
        require((loaded.row(layer, 256, SLOTS, world) == ranks.ravel()).all(), f"vLLM has layer {layer}")
    report(wheel, "loads the export")
    with ZipFile(wheel) as archive:
        shipped = archive.extract(next(name for name in archive.namelist() if "/eplb/plans/" in name), folder)
    placer.export(shipped, "vllm", folder / "again.npz")
    before, after = loader.load(shipped), loader.load(os.fspath(folder / "again.npz"))
    np.testing.assert_equal((before.world, before.layers), (after.world, after.layers))
    report(wheel, "its shipped plan reads and writes back to the same slots")


def check_vllm_ascend(wheel: Path, folder: Path) -> None:
    plan, flags, figure = exported("vllm-ascend", folder / "ascend.json")
    loader = load_module(wheel, "vllm_ascend/eplb/core/eplb_utils.py")
    settings = SimpleNamespace(**json.loads(flags["--additional-config"])["eplb_config"], dynamic_eplb=False)
    moe = SimpleNamespace(num_experts=256, ep_size=int(flags["--data-parallel-size"]), ep_rank=0)
    dispatch = []
    with patch.object(torch.Tensor, "npu", lambda tensor: tensor, create=True):
        for position, ranks in enumerate(plan.layers.values()):
            local_slots, _, _, redundant = loader.init_eplb_config(settings, position, moe)
            in_order = np.take_along_axis(local_slots.numpy(), ranks, axis=1) == np.arange(ranks.shape[1])
            require(in_order.all() and redundant == SLOTS - 256, f"vllm-ascend has MoE layer {position}")
            dispatch.append([loader.generate_log2phy_map(local_slots, rank).numpy() for rank in range(RANKS)])
        require(loader.init_eplb_config(settings, len(plan.layers), moe)[3] == SLOTS - 256, "the MTP layer's slots")
    for count in (RANKS, 72):
        theirs = loader.generate_global_placement(256, count, SLOTS - 256, 0)
        require(np.array_equal(theirs, default_layout(256, count, SLOTS, "vllm-ascend")), "the default layouts agree")
    report_figure(wheel, figure, balance(list(np.swapaxes(dispatch, 0, 1)[..., None])))


def check_nvidia(path: Path, ranks: int, folder: Path) -> None:
    placer.export(path, "tensorrt-llm", again := folder / "again.yaml", ranks=ranks)
    require(yaml.safe_load(again.read_text()) == yaml.safe_load(path.read_text()), "NVIDIA's file is unchanged")
    same = "bytes" if again.read_bytes() == path.read_bytes() else "content"
    print(f"| TensorRT-LLM | {path.name} reads and writes back to the same {same} | | |")


def report_figure(wheel: Path, printed: float, actual: float) -> None:
    report(wheel, "loads the export", printed, actual)
    require(abs(printed - actual) < 0.005, "the printed figure is the one that the runtime's dispatch gives")


def report(wheel: Path, check: str, printed: float | None = None, actual: float | None = None) -> None:
    figures = ("" if figure is None else f"{figure:.4f}" for figure in (printed, actual))
    print("|", " | ".join([" ".join(wheel.name.split("-")[:2]), check, *figures]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("wheels", type=Path, help="the folder that holds the three wheels")
    parser.add_argument("--nvidia", type=Path, help="a TensorRT-LLM load balancer file, to read and write back")
    parser.add_argument("--nvidia-ranks", type=int, default=16)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "Creating a tensor from a list")
    print("| Runtime | Check | Busiest rank, printed | By the runtime's own dispatch tables |\n" + "| --- " * 4 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for package, check in {"sglang": check_sglang, "vllm": check_vllm, "vllm_ascend": check_vllm_ascend}.items():
            wheels = sorted(args.wheels.glob(f"{package}-*.whl"))
            require(len(wheels) == 1, f"{args.wheels} holds one {package} wheel")
            check(wheels[0], Path(folder))
        if args.nvidia:
            check_nvidia(args.nvidia, args.nvidia_ranks, Path(folder))


if __name__ == "__main__":
    main()
