"""How long `placer report` takes beside `placer evaluate`, and how large its page is.

The deepseek-v3 trace is generated. Its shards are the hybrid baseline's, which is quick to make and as dear to draw.
"""

import tempfile
import time
from pathlib import Path

from generated import generate_trace
from harness import PLACER, print_header, print_row, run
from msgspec.structs import replace

import placer

CASES = [
    ("sample", "--hardware paper-10-25 --effort quick"),
    ("sample", "--ranks 8 --slots 40 --effort quick"),
    ("deepseek-v3", "--topology mesh:16x16 --strategy hybrid"),
    ("deepseek-v3", "--ranks 32 --slots 288 --hardware h100-cluster --strategy eplb"),
]
TOKENS = 50_000


def main(folder):
    generated, plan, page = folder / "trace.npz", folder / "plan.json", folder / "report.html"
    placer.write_trace(generate_trace(placer.read_model("deepseek-v3"), TOKENS), generated)
    print_header("Input", "Solved with", "`evaluate`, s", "`report`, s", "`write_report`, s", "Page, MB")
    for name, options in CASES:
        trace = "sample" if name == "sample" else generated
        run(PLACER, "solve", trace, *options.split(), "-o", plan)
        placer.write_report(plan, trace, output=page, options=_one_layer(plan))  # Loads the kernels.
        scored, drawn = run(PLACER, "evaluate", plan, trace), run(PLACER, "report", plan, trace, "-o", page)
        start = time.perf_counter()
        placer.write_report(plan, trace, output=page)
        seconds = (scored.seconds, drawn.seconds, time.perf_counter() - start)
        print_row(name, f"`{options}`", *seconds, page.stat().st_size / 1e6)


def _one_layer(path):
    plan = placer.read_plan(path)
    return replace(plan.options, layers=(min(plan.layers),))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
