"""How long `placer mesh` takes, and its modelled steps beside published training runs. The trace is generated."""

import tempfile
import time
from pathlib import Path
from statistics import median

from generated import generate_trace
from harness import PLACER, print_header, print_row, run

import placer

LIMIT_SECONDS = 5
CASES = [("deepseek-v3", 2048), ("olmoe-1b-7b", 8), ("gpt-oss-120b", 10_080), ("deepseek-v3", 131_072)]

# NVIDIA's runs on DGX H100 in bfloat16, with sequences of 4,096 tokens and even routing: those without pipelining in
# docs/performance-summary.md of github.com/NVIDIA-NeMo/Automodel at 01926a5. EP sizes and recomputation are from its
# examples/benchmark/configs. Each is the model, GPUs, global and micro-batch, recomputation, and seconds a step.
PUBLISHED = [
    ("qwen3-30b-a3b", 8, 512, 4, "full", 21.773),
    ("gpt-oss-20b", 8, 256, 2, "none", 10.04),
    ("gpt-oss-120b", 64, 512, 2, "none", 4.30),
]


def compare_with_published():
    print_header("Model", "Mesh", "Published s", "Modelled s", "Difference", "Modelled GB")
    for model, ranks, global_batch, micro_batch, recompute, seconds in PUBLISHED:
        options = placer.MeshOptions(
            framework="torchtitan", global_batch=global_batch, micro_batch=micro_batch, recompute=recompute,
            precision="bf16",
        )  # fmt: skip
        chosen = placer.plan_mesh(model, ranks, options=options, mesh=placer.Mesh(fsdp=ranks, ep=ranks)).chosen
        step = chosen.seconds.total
        print_row(
            model, chosen.mesh, f"{seconds:.2f}", f"{step:.2f}", f"{step / seconds - 1:+.0%}", chosen.memory_gb.total
        )


def time_planning(folder):
    """Returns the first case's seconds."""
    print_header("Model", "GPUs", "Trace", "Valid meshes", "Command s", "API s", "Peak GB")
    times = []
    for model, ranks in CASES:
        command = (PLACER, "mesh", "--model", model, "--ranks", ranks, "--json", "-o")
        runs = [run(*command, folder / f"{ranks}-{repeat}") for repeat in range(3)]
        times.append(median(each.seconds for each in runs))
        start = time.perf_counter()
        meshes = placer.plan_mesh(model, ranks).meshes
        api = time.perf_counter() - start
        print_row(model, f"{ranks:,}", "none", len(meshes), f"{times[-1]:.2f}", f"{api:.2f}", f"{runs[0].peak_gb:.2f}")
    placer.write_trace(generate_trace(placer.read_model("deepseek-v3"), 100_000), folder / "trace.npz")
    traced = run(PLACER, "mesh", folder / "trace.npz", "--ranks", 2048, "--json")
    meshes = traced.json["meshes"]
    print_row("deepseek-v3", "2,048", "100,000 tokens", len(meshes), traced.seconds, "", f"{traced.peak_gb:.2f}")
    return times[0]


if __name__ == "__main__":
    compare_with_published()
    with tempfile.TemporaryDirectory() as name:
        if time_planning(Path(name)) > LIMIT_SECONDS:
            raise SystemExit(f"planning took more than {LIMIT_SECONDS} s")
