"""Every command and its API call, on small and large generated inputs, with peak memory. See docs/speed.md.

python benchmarks/commands.py                    Everything.
python benchmarks/commands.py report small       The cases whose names have one of these words.
python benchmarks/commands.py --keep DIR report  Keep inputs and plans there, for the next run or a profiler.
"""

import argparse
import compileall
import os
import shutil
import tempfile
import time
import traceback
from contextlib import chdir
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from commands_cases import CASES
from commands_inputs import INPUTS, NEED_TORCH
from harness import PLACER, print_header, print_row, run

_WRITERS = {case.output: case for case in CASES}
_API_OUTPUT, _ERRORS = "from-api", "errors.txt"


def provide(case):
    """Make the files that a case reads, unless an earlier case has."""
    for word in case.line.split():
        if word == case.output or Path(word).exists():
            continue
        if word in INPUTS:
            INPUTS[word](Path(word))
        elif word in _WRITERS:
            provide(_WRITERS[word])
            run_command(_WRITERS[word])


def remove(path):
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def time_call(case):
    output = Path(_API_OUTPUT).with_suffix(Path(case.output).suffix)
    start = time.perf_counter()
    case.call(**({"output": output} if case.output else {}))
    seconds = time.perf_counter() - start
    remove(output)
    return seconds


def run_command(case):
    """Standard error is shown only on failure, since a batch writes a line there for each job."""
    if case.output:
        remove(Path(case.output))
    try:
        return run("sh", "-c", f'exec "$@" 2>{_ERRORS}', "sh", PLACER, *case.line.split())
    except SystemExit:
        raise RuntimeError(f"placer {case.line}\n{Path(_ERRORS).read_text()}") from None


def children_cpu_seconds():
    return sum(os.times()[2:4])


def megabytes(path):
    return sum(each.stat().st_size for each in (path, *path.rglob("*")) if each.is_file()) / 1e6


@cache
def warm_up(group):
    """The group's small case pays for this process's imports, and for any compilation."""
    small = next(case for case in CASES if case.group == group)
    provide(small)
    time_call(small)


def measure(case):
    """The case's cells in the table."""
    if NEED_TORCH & set(case.line.split()) and not (find_spec("torch") and find_spec("transformers")):
        return ["skipped: needs the torch extra"]
    warm_up(case.group)
    provide(case)
    call_seconds, before = time_call(case), children_cpu_seconds()
    result = run_command(case)
    written = f"{megabytes(Path(case.output)):,.2f}" if case.output else ""
    cpu_seconds = children_cpu_seconds() - before
    return [result.seconds, cpu_seconds, f"{1000 * result.peak_gb:,.0f}", f"{call_seconds:.2f}", written]


def print_table(cases):
    """Returns whether every case ran."""
    print_header("Case", "`placer ...`", "Command, s", "CPU, s", "Peak, MB", "API, s", "Writes, MB")
    failed = False
    for case in cases:
        try:
            cells = measure(case)
        except Exception:  # The other cases are still worth their time.
            traceback.print_exc()
            cells, failed = ["FAILED"], True
        print_row(case.name, f"`{case.line.partition(' -o ')[0]}`", *cells)
    return not failed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--keep", type=Path, metavar="DIR")
    arguments = parser.parse_args()
    for word in arguments.words:
        if not any(word in case.name for case in CASES):
            parser.error(f"no case has {word!r} in its name. They are: {', '.join(case.name for case in CASES)}")
    cases = [case for case in CASES if any(word in case.name for word in arguments.words or [""])]
    for package in ("placer", "placer_cli"):  # As pip does, which an editable install may not have.
        compileall.compile_dir(Path(find_spec(package).origin).parent, quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        with chdir(folder):
            if not print_table(cases):
                raise SystemExit("some cases failed")


if __name__ == "__main__":
    main()
