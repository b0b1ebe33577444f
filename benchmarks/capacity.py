"""Capacity limits: the time to evaluate a GShard-sized layer, and what solving for a limit gains on real traces.

python benchmarks/capacity.py [DATA], where DATA holds deepseek-v2-lite/{intent,law}-{fit,test}.npz.
"""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from cases import DEEPSEEK
from generated import generate_trace
from harness import PLACER, print_header, print_row, run

import placer
from placer.core.shards import Shards

# One layer of the largest model in the GShard paper, with an expert on each device.
DEVICES = 2048
GSHARD = placer.Model(
    name="gshard", hidden=1024, width=8192, num_experts=DEVICES, top_k=2, num_layers=1, moe_layers=(0,)
)
TOKENS = 1 << 21


def write_inputs(trace, replicas, shards):
    placer.write_trace(generate_trace(GSHARD, TOKENS), trace)
    experts = np.arange(DEVICES)
    placer.write_plan(placer.ReplicaPlan({0: experts[:, None]}, GSHARD), replicas)
    whole = Shards(experts, experts, np.zeros(DEVICES, int), np.full(DEVICES, GSHARD.width))
    placer.write_plan(placer.Plan({0: whole}, GSHARD), shards)


def gshard_layer(folder):
    trace, replicas, shards = folder / "trace.npz", folder / "replicas.json", folder / "shards.json"
    # In a process of its own, or the commands would inherit its peak memory.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write_inputs, trace, replicas, shards).result()

    print_header("Plan", "Options", "Tokens a step", "Seconds", "Peak GB")
    for plan, options in [
        (replicas, "--hardware h100-cluster"),
        (replicas, "--hardware h100-cluster --group-size 2048"),
        (shards, "--topology torus:32x64 --batch 2048 --group-size 1024"),
    ]:
        result = run(PLACER, "evaluate", plan, trace, "--capacity-factor", 1, *options.split(), "--json")
        batch = f"{result.json['options']['batch']:,}"
        print_row(plan.stem, f"`{options}`", batch, result.seconds, f"{result.peak_gb:.2f}")


def gain(data, folder):
    case, plan = DEEPSEEK[0], folder / "plan.json"
    print_header("Ranks, slots", "Factor", "Dropped", "Default layout", "Solved without the limit", "Solved with it")
    for ranks, slots, factor in [(8, 64, 1.25), (8, 64, 2), (16, 80, 1.25)]:
        balances, steps = [], ("--phase", "prefill", "--batch", 1024 * ranks)
        for limit in ((), ("--capacity-factor", factor)):
            shape = ("--model", case.model, "--ranks", ranks, "--slots", slots)
            run(PLACER, "solve", *case.fit(data), *shape, *steps, *limit, "-o", plan)
            scored = run(PLACER, "evaluate", plan, *case.test(data), "--capacity-factor", factor, "--json").json
            balances.append(scored["plan"]["balance"])
        default = next(row["balance"] for row in scored["baselines"] if row["name"] == "default")
        dropped = f"{scored['capacity']['losses']['dropped']:.1%}"
        print_row(f"{ranks}, {slots}", f"{factor:g}", dropped, *(f"{each:.3f}" for each in (default, *balances)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        gshard_layer(Path(name))
        if len(sys.argv) > 1:
            gain(Path(sys.argv[1]), Path(name))
