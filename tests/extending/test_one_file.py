"""A topology, a trace format and an export target each take one new file, and no other change."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import placer

HERE = Path(__file__).parent
RELEASED = HERE.parent / "released" / "0.1.0"
FOLDER_OF = {"star.py": "core/topology", "token_lines.py": "formats/traces", "toy_server.py": "formats/runtimes"}


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    """A folder with a copy of the package, which has the three examples in it. Compiled code comes along."""
    folder = tmp_path_factory.mktemp("extended")
    package = shutil.copytree(Path(placer.__file__).parent, folder / "placer")
    for name, family in FOLDER_OF.items():
        shutil.copy(HERE / "examples" / name, package / family)
    return folder


def run(copy, *arguments):
    """With `-c`, Python looks in the working folder first."""
    command = [sys.executable, "-c", "from placer_cli.main import run; run()", *map(str, arguments)]
    done = subprocess.run(command, cwd=copy, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_topology_is_solved_for_and_drawn(copy):
    trace = RELEASED / "trace.npz"
    run(copy, "solve", trace, "--topology", "star:5", "--effort", "quick", "--layers", 1, "-o", "star.json")
    (layer,) = json.loads((copy / "star.json").read_text())["layers"]
    assert {shard["node"] for shards in layer["experts"] for shard in shards} == set(range(5))
    run(copy, "report", "star.json", trace, "-o", "star.html")
    assert "on star:5" in (copy / "star.html").read_text()


def test_a_trace_format_is_read(copy):
    """Its rows of numbers could also be a table of loads, so this shows that it is tried first."""
    trace = placer.read_trace(RELEASED / "bare-trace.npz")
    np.savetxt(copy / "trace.txt", trace.topk_ids.reshape(-1, 4), "%d", header="ROUTING 2", comments="")
    run(copy, "solve", "trace.txt", "--ranks", 2, "--slots", 8, "--strategy", "default", "-o", "plan.json")
    assert placer.read_plan(copy / "plan.json").inputs[0].sha256 == trace.digest()


def test_an_export_target_is_listed_written_and_read_back(copy):
    assert "toy-server" in run(copy, "export", "--help")
    plan = placer.read_plan(path := RELEASED / "replicas.json")
    export = json.loads(run(copy, "export", path, "--to", "toy-server", "-o", "toy.json", "--json"))
    assert export["flags"] == ["--gpus 4", "--experts toy.json"]
    assert export["figures"][0]["plan"] == plan.scores["sglang"].plan
    run(copy, "export", "toy.json", "--ranks", 4, "--to", "sglang", "-o", "sglang.json")
    rows = json.loads((copy / "sglang.json").read_text())["physical_to_logical_map"]
    assert rows == [ranks.ravel().tolist() for ranks in plan.layers.values()]
