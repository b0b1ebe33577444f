"""What the benchmarks share: running the command as a user does, and printing Markdown tables."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

PLACER = Path(sys.executable).with_name("placer")

# A child's peak memory starts at its parent's, so commands are started from a small process.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print("", time.perf_counter() - start, usage.ru_maxrss, sep=chr(0))
sys.exit(status != 0)
"""


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_gb: float
    output: str

    @property
    def json(self):
        return json.loads(self.output)


def run(*command, environment=None):
    """Wall time and peak memory of a whole process, which must succeed."""
    launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    process = subprocess.run(launch, stdout=subprocess.PIPE, text=True, env=environment)
    if process.returncode:
        raise SystemExit(f"failed: {' '.join(map(str, command))}")
    output, seconds, peak_kb = process.stdout.rsplit("\0", 2)
    return Run(float(seconds), int(peak_kb) / 1e6, output)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_row(*cells):
    print(
        "| " + " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )
