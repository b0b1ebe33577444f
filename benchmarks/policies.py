"""How long it takes to evaluate a plan with all run-time policies, on the sample and on a large generated trace."""

import argparse
import tempfile
import time
from pathlib import Path

from generated import generate_trace
from harness import PLACER, print_header, print_row, run
from msgspec.structs import replace

import placer
from placer.online.gating import UNTUNED

LOSSLESS = ("--prebroadcast", "auto", "--migrate", "--context", 1024)


def report(title, plan, trace, gating):
    command = (PLACER, "evaluate", plan, trace, *LOSSLESS, *["--gating"] * bool(gating))
    whole = min((run(*command) for _ in range(2)), key=lambda each: each.seconds)  # The first may compile.
    policies, start = placer.Policies(prebroadcast="auto", migrate=True, gating=gating), time.perf_counter()
    placer.evaluate_policies(plan, trace, policies, context=1024)
    print_row(title, whole.seconds, f"{whole.peak_gb:.2f}", time.perf_counter() - start)


def main(args, folder):
    plan = args.plan or folder / "plan.json"
    if not args.plan:
        run(PLACER, "solve", "sample", "--hardware", "paper-2.5-75", "--effort", "quick", "-o", plan)
    print_header("Input", "placer evaluate, s", "Peak GB", "evaluate_policies, s")
    report("`sample-scores`, all policies", plan, "sample-scores", UNTUNED)
    report("`sample`, without gating", plan, "sample", None)

    model = replace(placer.read_model("deepseek-v3"), moe_layers=(3, 4, 5, 6), num_layers=7)
    trace, hardware = generate_trace(model, 1_000_000), placer.Hardware(topology="mesh:16x16", link_bandwidth=400)
    solution = placer.solve(trace, hardware=hardware, options=placer.Options(strategy="ep"))
    placer.write_plan(solution.plan, folder / "large.json")
    placer.write_trace(trace, folder / "large.npz")
    title = "Generated: 4 layers, 256 experts, 16x16, a million tokens, without gating"
    report(title, folder / "large.json", folder / "large.npz", None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plan", type=Path, help="a plan for the sample, instead of solving one")
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), Path(scratch))
