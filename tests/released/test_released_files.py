"""The placements and traces that a release wrote open, whole, in every later one."""

import json
from pathlib import Path

import msgspec
import numpy as np
import pytest

import placer

HERE = Path(__file__).parent
PLANS, TRACES = (sorted(str(path.relative_to(HERE)) for path in HERE.glob(f"*/*.{end}")) for end in ("json", "npz"))


def assert_kept(old, new):
    """Later releases may add fields, but lose or change none."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_kept(value, new[key])
    elif isinstance(old, list):
        for pair in zip(old, new, strict=True):
            assert_kept(*pair)
    else:
        assert new == old


def test_the_files_are_there():
    assert len(PLANS) >= 6 and len(TRACES) >= 3


@pytest.mark.parametrize("name", PLANS)
def test_a_plan_keeps_every_field(name, tmp_path):
    placer.write_plan(placer.read_plan(HERE / name), tmp_path / "again.json")
    old = json.loads((HERE / name).read_bytes())
    del old["version"]  # A migration would raise it.
    assert_kept(old, json.loads((tmp_path / "again.json").read_bytes()))


@pytest.mark.parametrize("name", TRACES)
def test_a_trace_keeps_every_array(name):
    trace = placer.read_trace(HERE / name)
    with np.load(HERE / name) as arrays:
        for field, array in arrays.items():
            if field == "model":
                assert_kept(json.loads(array.item()), json.loads(msgspec.json.encode(trace.model)))
            else:
                np.testing.assert_array_equal(getattr(trace, field), array)


@pytest.mark.parametrize("name", PLANS)
def test_a_plan_still_knows_its_inputs_and_is_scored_on_them(name, placer_command):
    sources = placer.read_plan(HERE / name).inputs
    inputs = [(HERE / name).with_name(source.name) for source in sources]
    assert [placer.read_trace(path).digest() for path in inputs] == [source.sha256 for source in sources]
    scored = json.loads(placer_command("evaluate", HERE / name, *inputs, "--json").stdout)["plan"]
    assert scored.get("total_us") or scored["balance"] >= 1
