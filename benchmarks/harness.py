"""What the benchmarks share: running the command as a user does, and printing Markdown tables."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

PLACER = Path(sys.executable).with_name("placer")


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
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, env=environment)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(map(str, command))}")
    return Run(time.perf_counter() - start, usage.ru_maxrss / 1e6, output)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_row(*cells):
    print(
        "| " + " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )
