"""A batch of small generated traces, against the sum of their solve times divided by the cores.

    python benchmarks/batch.py [--kind shards|replicas] [--traces 200]

The sum is measured in this process, on one thread, after a first solve has paid for imports and compilation.
"""

import argparse
import tempfile
import time
from pathlib import Path

from generated import generate_trace
from harness import PLACER, print_header, print_row, run

import placer
from placer.core.parallel import Workers

LIMIT = 1.2
TOKENS = 8000
# For each kind: the model's experts and layers, the command's flags, and the same as a recipe.
CASES = {
    "shards": (
        8, 1, "--topology mesh:2x4 --effort quick",
        placer.Recipe(hardware=placer.Hardware(topology="mesh:2x4"), options=placer.Options(effort="quick")),
    ),
    "replicas": (64, 4, "--ranks 16 --slots 80", placer.Recipe(ranks=16, slots=80)),
}  # fmt: skip


def measure(kind, count, scratch):
    experts, layers, flags, recipe = CASES[kind]
    model = placer.Model(
        name="small", hidden=2048, width=1024, num_experts=experts, top_k=2, num_layers=layers,
        moe_layers=tuple(range(layers)),
    )  # fmt: skip
    traces, output = scratch / "traces", scratch / "out"
    traces.mkdir()
    paths = [traces / f"{seed}.npz" for seed in range(count)]
    for seed, path in enumerate(paths):
        placer.write_trace(generate_trace(model, TOKENS, seed), path)

    recipe.solve(paths[0], jobs=1)
    start = time.perf_counter()
    plans = [recipe.solve(path, jobs=1).plan for path in paths]
    summed = time.perf_counter() - start

    command = (PLACER, "batch", traces, "-o", output, *flags.split(), "--json")
    first, again = run(*command), run(*command)
    if again.json["reused"] != count:
        raise SystemExit("the second run solved jobs again")
    for path, plan in zip(paths, plans, strict=True):
        placer.write_plan(plan, scratch / "alone.json")
        if (scratch / "alone.json").read_bytes() != (output / "plans" / f"{path.name}.plan.json").read_bytes():
            raise SystemExit(f"the batch's plan for {path.name} is not the one solved alone")
    cores = Workers().count
    ratio = first.seconds / (summed / cores)
    print_row(kind, count, summed, cores, first.seconds, f"{ratio:.2f}", again.seconds)
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", choices=CASES)
    parser.add_argument("--traces", type=int, default=200)
    arguments = parser.parse_args()
    print_header("Kind", "Traces", "Summed solves, s", "Cores", "Batch, s", f"Ratio (limit {LIMIT})", "Run again, s")
    ratios = []
    for kind in [arguments.kind] if arguments.kind else CASES:
        with tempfile.TemporaryDirectory() as scratch:
            ratios.append(measure(kind, arguments.traces, Path(scratch)))
    if max(ratios) > LIMIT:
        raise SystemExit(f"over the limit of {LIMIT}")


if __name__ == "__main__":
    main()
