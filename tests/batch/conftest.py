import json
from pathlib import Path

import pytest

import placer


@pytest.fixture
def model(make_model):
    return make_model(num_experts=8, hidden=512, width=256)


@pytest.fixture
def put(tmp_path, monkeypatch, model, make_trace):
    """Write a file below `traces`, in an empty working folder. A number is the seed of a generated trace."""
    monkeypatch.chdir(tmp_path)

    def write(name, content=0):
        path = Path("traces", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, int):
            placer.write_trace(make_trace(model, seed=content), path)
        elif isinstance(content, bytes):
            path.write_bytes(content)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    return write


@pytest.fixture
def alone(tmp_path):
    """The bytes of the plan for one input, solved without a batch."""

    def solve(path, ranks=4, slots=12):
        solution = placer.solve_replicas(path, ranks, slots, options=placer.ReplicaOptions(effort="quick"), jobs=1)
        placer.write_plan(solution.plan, tmp_path / "alone.json")
        return (tmp_path / "alone.json").read_bytes()

    return solve
