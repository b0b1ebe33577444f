"""Shard placements on real traces, beside the HD-MoE authors' published ones, with whole-process solve times."""

import argparse
import sys
import tempfile
from pathlib import Path

from cases import DEEPSEEK, MIXTRAL, PHYSICAL
from harness import PLACER, print_header, print_row, run

import placer


def solve(case, args, plan, *flags):
    return run(PLACER, "solve", *case.fit(args.data), *case.flags, "--effort", args.effort, "-o", plan, *flags).seconds


def evaluate(case, args, plan):
    return run(PLACER, "evaluate", plan, *case.test(args.data), *case.flags, "--json").json


def score(case, args, plan):
    """The plan's and the floor's modelled microseconds per layer on the test traces."""
    if not args.referee:
        evaluation = evaluate(case, args, plan)
        return evaluation["plan"]["total_us"], evaluation["floor"]["total_us"]
    model = placer.read_model(case.model)
    result = run(
        sys.executable, args.referee, "mesh", plan, *case.test(args.data), "--mesh", case.mesh, "--tflops", case.tflops,
        "--link-bandwidth", case.link_bandwidth, "--hidden", model.hidden, "--width", model.width,
    ).json  # fmt: skip
    return result["total_us"], result["floor_us"]


def baseline(case, args, plan, strategy):
    solve(case, args, plan, "--strategy", strategy)
    return score(case, args, plan)[0]


def main(args, plan):
    solve(MIXTRAL[0], args, plan, "--layers", "0")  # Fills numba's cache.
    for cases, peer in ((MIXTRAL, "HD-MoE, published"), (DEEPSEEK, "EP, contiguous")):
        print_header("Mesh, TFLOPS, GB/s", "Floor", peer, "TP", "Hybrid", "placer", "Solve, s")
        for case in cases:
            seconds = solve(case, args, plan)
            ours, floor = score(case, args, plan)
            published = case.published(args.data)
            theirs = score(case, args, published)[0] if cases is MIXTRAL else baseline(case, args, plan, "ep")
            others = [baseline(case, args, plan, strategy) for strategy in ("tp", "hybrid")]
            print_row(case.label, floor, theirs, *others, ours, seconds)

    print_header("Mesh, TFLOPS, GB/s", "Floor", "TP", "Best EP", "Hybrid", "placer", "Gain over TP and EP", "Solve, s")
    for case in PHYSICAL:
        seconds = solve(case, args, plan)
        evaluation = evaluate(case, args, plan)
        times = {
            row["name"]: row["total_us"] for row in (evaluation["plan"], evaluation["floor"], *evaluation["baselines"])
        }
        best_ep = min(times["ep"], times["balanced-ep"])
        gain = f"{min(times['tp'], best_ep) / times['plan']:.2f}x"
        print_row(case.label, times["floor"], times["tp"], best_ep, times["hybrid"], times["plan"], gain, seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real traces; see docs/benchmarks.md")
    parser.add_argument("--referee", type=Path, help="an independent scoring script, instead of `placer evaluate`")
    parser.add_argument("--effort", default="normal")
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args(), Path(folder, "plan.json"))
