"""Our gating beside the paper's rule on Granite: what each costs the model at the same modelled gain.

    python benchmarks/gating.py            # the real model; needs the torch extra and a download of 2.7 GB
    python benchmarks/gating.py --scores   # from recorded scores alone
    python benchmarks/gating.py --speed

Penalties are matched on `sample-scores`. The model then reads `granite.txt`, which shares no document with it.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import PLACER, print_header, print_row, run
from msgspec.structs import replace

import placer
from placer import Gating, Options
from placer.core.parallel import Workers
from placer.cost.batches import Draw
from placer.jobs.evaluate import study_plan
from placer.jobs.tune import Trials

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
TEXT = Path(__file__).parents[1] / "data/samples/granite.txt"
# Hardware, placement and the gain to reach. Whole experts leave the most imbalance, which suits the paper's rule.
CASES = {"solved": ("paper-10-25", "placer", 1.04), "whole-experts": ("paper-5-50", "balanced-ep", 1.5)}
PAPER = [
    Gating(rule=rule, compute=1, traffic=traffic) for rule in ("paper", "paper-streaming") for traffic in (0, 1e-3)
]
RULES = {
    "Ours": [Gating(compute=1, traffic=1)],
    "Paper's, with our protections": PAPER,
    "Paper's": [replace(each, protect=0, skip_first=0) for each in PAPER],
}


def solve(hardware, **options):
    return placer.solve("sample", hardware=hardware, options=Options(**options)).plan


def weakest_to_reach(gain, shape, trials):
    """Bisection on the compute penalty, which our traffic penalty follows."""
    low, high, found = 0.003, 10, None
    for _ in range(9):
        middle = float(f"{(low * high) ** 0.5:.3g}")
        traffic = middle if shape.rule == "placer" else shape.traffic
        point = trials.measure(replace(shape, compute=middle, traffic=traffic))
        low, high, found = (low, middle, point) if point.speedup >= gain else (middle, high, found)
    return found


def matched(plan, gain):
    """For each rule that can reach `gain`, the setting that does so with the most router mass."""
    _, study = study_plan(plan, "sample-scores")
    draw = Draw.of(study.workloads("test"), 12, study.options.batch, study.prices.num_nodes, np.random.default_rng(0))
    trials, settings = Trials(plan, study, draw, Workers()), {}
    for label, shapes in RULES.items():
        if points := [point for shape in shapes if (point := weakest_to_reach(gain, shape, trials))]:
            settings[label] = min(points, key=lambda point: point.mass_lost).gating
        else:
            print(f"{label}: no setting reaches {gain}x", file=sys.stderr)
    return settings


def on_the_model(cases, max_tokens):
    print_header("Plan", "Rule", "Penalties", "Speed-up", "Mass kept", "Perplexity ratio", "KL", "Agreement")
    for case in cases:
        hardware, strategy, gain = CASES[case]
        plan = solve(hardware, strategy=strategy)
        settings = matched(plan, gain)
        settings["`tune`'s default"] = placer.tune(plan, "sample-scores").plan.policies.gating
        result = placer.fidelity(plan, GRANITE, TEXT, list(settings.values()), max_tokens=max_tokens, float32=True)
        for label, effect in zip(settings, result.effects, strict=True):
            print_row(
                case, label, f"{effect.gating.rule} {effect.gating.compute:g}, {effect.gating.traffic:g}",
                f"{effect.speedup:.3f}", f"{effect.fidelity.mass_kept:.1%}",
                f"{effect.perplexity_ratio:.3f} +-{effect.perplexity_ratio_error:.3f}", f"{effect.kl:.4f}",
                f"{effect.agreement:.1%}",
            )  # fmt: skip
        print_row(case, "No gating", "", f"{result.ungated_us:.1f} us", "", f"{result.perplexity:.3f}", "", "")


def from_scores():
    print_header("Hardware", "Accounting", "Batch", "Ours", "Paper's", "Paper's, streaming")
    for hardware, accounting, batch in [
        ("paper-2.5-75", "physical", 128), ("paper-10-25", "hd-moe", 128), ("paper-5-50", "physical", 16),
    ]:  # fmt: skip
        plan = solve(hardware, accounting=accounting, batch=batch, effort="quick")
        chosen = [
            placer.tune(plan, "sample-scores", rule=rule).tradeoff.chosen
            for rule in ("placer", "paper", "paper-streaming")
        ]
        cells = [f"{each.speedup:.3f} ({each.fidelity.mass_kept:.1%})" if each else "no gain" for each in chosen]
        print_row(hardware, accounting, batch, *cells)


def generated_scores(model, tokens):
    """Routing from random logits, in which some experts are favoured."""
    rng, shape = np.random.default_rng(0), (len(model.moe_layers), model.num_experts)
    scores = np.exp(rng.standard_normal((tokens, *shape), np.float32) + 0.4 * rng.standard_normal(shape, np.float32))
    scores /= scores.sum(axis=2, keepdims=True)
    ids = np.argsort(-scores, axis=2)[..., : model.top_k]
    return placer.Trace(ids, model.moe_layers, scores=scores.astype(np.float16), model=model)


def speed():
    print_header("Trace", "placer tune, s", "Peak GB", "placer.tune, s")
    with tempfile.TemporaryDirectory() as folder:
        plan, large = Path(folder, "plan.json"), Path(folder, "large.npz")
        placer.write_trace(generated_scores(placer.read_model("qwen3.5-35b-a3b"), 4096), large)
        for label, trace, flags in [
            ("sample-scores on 4x8", "sample-scores", ["--effort", "quick"]),
            ("generated, 40 layers of 256 experts, on 8x8", large, ["--topology", "mesh:8x8", "--strategy", "tp"]),
        ]:
            run(PLACER, "solve", trace, *flags, "-o", plan)
            whole, start = run(PLACER, "tune", plan, trace), time.perf_counter()
            placer.tune(plan, trace)
            print_row(label, whole.seconds, f"{whole.peak_gb:.2f}", time.perf_counter() - start)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scores", action="store_true")
    parser.add_argument("--speed", action="store_true")
    parser.add_argument("--case", choices=CASES, action="append")
    parser.add_argument("--max-tokens", type=int, default=3072)
    arguments = parser.parse_args()
    if arguments.speed:
        speed()
    elif arguments.scores:
        from_scores()
    else:
        on_the_model(arguments.case or CASES, arguments.max_tokens)
