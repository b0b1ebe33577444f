"""What a shard solve loses without each stage, on real traces that it was not fitted to."""

import argparse
import time
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
from cases import DEEPSEEK, MIXTRAL
from harness import print_header, print_row

import placer
from placer.cost.timing import Timer
from placer.jobs.evaluate import study_plan
from placer.solve.link_balance import _all_layouts, _ladder

CASES = [MIXTRAL[2], MIXTRAL[4], DEEPSEEK[1], DEEPSEEK[2]]


def plain_layouts(problem, *_):
    """Rectangles side by side, from one region to one for each node."""
    layouts = _all_layouts(problem.prices)
    return [layouts[index] for index in _ladder(layouts)]


def middle_layout(problem, *_):
    ladder = plain_layouts(problem)
    return [ladder[len(ladder) // 2]]


def propose_at_random(proposer, tried):
    untried = np.setdiff1d(np.arange(len(proposer._points)), list(tried))
    return int(np.random.default_rng(len(tried)).choice(untried))


VARIANTS = {
    "All stages": nullcontext(),
    "No LP: its greedy first guess": patch("placer.solve.node_balance._ROUNDS", 0),
    "No Link Balance: one plain layout": patch("placer.solve.pipeline.link_balance", middle_layout),
    "No Link Balance: six plain layouts, raced on every layer": patch(
        "placer.solve.pipeline.link_balance", plain_layouts
    ),
    "Link Balance by random search": patch("placer.solve.gaussian_process.Proposer.propose", propose_at_random),
    "No refinement": patch("placer.solve.pipeline.refine", lambda layer, starts, *_: layer.fastest(starts)[0]),
}


def measure(case, data, num_layers):
    """Modelled microseconds per layer, and CPU seconds."""
    layers = placer.read_model(case.model).moe_layers
    options = placer.Options(accounting=case.accounting, layers=layers[:: -(-len(layers) // num_layers)])
    traces, start = [placer.read_trace(path) for path in case.fit(data)], time.process_time()
    plan = placer.solve(traces, case.model, case.hardware, options, jobs=1).plan
    seconds = time.process_time() - start
    study = study_plan(plan, case.test(data))[1]
    timings = (Timer(study.test.layer(layer), study.prices).simulate(each) for layer, each in plan.layers.items())
    return np.mean([timing.total_us @ study.test.weights for timing in timings]), seconds


def main(args):
    measure(MIXTRAL[0], args.data, 1)  # Loads the compiled code.
    print_header("Modelled us per layer (CPU seconds)", *(f"{case.model}, {case.label}" for case in CASES))
    for name, change in VARIANTS.items():
        with change:
            results = [measure(case, args.data, args.layers) for case in CASES]
        print_row(name, *(f"{time_us:.1f} ({seconds:.0f})" for time_us, seconds in results))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real traces; see docs/benchmarks.md")
    parser.add_argument("--layers", type=int, default=8, help="how many, evenly spaced, at most")
    main(parser.parse_args())
