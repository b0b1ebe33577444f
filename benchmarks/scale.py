"""Start-up, compilation, and solve time and memory on large and unusual inputs. The traces are generated."""

import os
import tempfile
from pathlib import Path
from statistics import median

from generated import generate_trace
from harness import PLACER, print_header, print_row, run

import placer

CASES = [
    ("deepseek-v3", 100_000, "--topology mesh:16x16"),
    ("deepseek-v3", 1_000_000, "--topology mesh:16x16"),
    ("olmoe-1b-7b", 50_000, "--topology mesh:5x7 --batch 1"),
    ("olmoe-1b-7b", 50_000, "--topology torus:8x8 --batch 4096 --memory-cap 1.1"),
    ("gpt-oss-20b", 50_000, "--topology fat-tree:16"),
    ("gpt-oss-120b", 50_000, "--topology mesh:32x32"),
]


def main(folder):
    trace, plan = folder / "trace.npz", folder / "plan.json"
    print(f"placer --help: {median(run(PLACER, '--help').seconds for _ in range(9)):.2f} s")
    empty_cache = os.environ | {"NUMBA_CACHE_DIR": str(folder / "numba")}
    cold, warm = (run(PLACER, "solve", "sample", "--layers", 0, "-o", plan, environment=empty_cache) for _ in range(2))
    print(f"First run's compilation: {cold.seconds - warm.seconds:.1f} s")

    print_header("Model", "Tokens", "Options", "Seconds", "Peak GB", "Gain over the best baseline")
    for model, tokens, options in CASES:
        placer.write_trace(generate_trace(placer.read_model(model), tokens), trace)
        result = run(PLACER, "solve", trace, *options.split(), "-o", plan, "--json")
        gain = min(row["over_plan"] for row in result.json["baselines"] if row["fits"])
        print_row(model, f"{tokens:,}", f"`{options}`", result.seconds, f"{result.peak_gb:.2f}", f"{gain:.2f}x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
