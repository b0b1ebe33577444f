import gzip
import json
from importlib.resources import files

import jsonschema
import numpy as np
import pytest

from placer.core.errors import InputError
from placer.core.hardware import Hardware
from placer.core.model import Model
from placer.core.options import Options
from placer.core.plan import Plan, Source
from placer.core.shards import Shards
from placer.formats.plans import read_plan, write_plan
from placer.formats.plans.schema import json_schema

MODEL = Model(name="tiny", hidden=4, width=10, num_experts=2, top_k=1, num_layers=3, moe_layers=(1, 2))
SHARDS = Shards(*np.array([[0, 0, 1], [5, 4, 0], [0, 6, 0], [6, 10, 10]]))
PLAN = Plan(
    {2: SHARDS, 1: SHARDS},
    MODEL,
    Hardware(name="café", topology="torus:2x3"),
    Options(seed=7, weights=(1.0, 2.5)),
    (Source("chat.npz", "ab" * 32, 100),),
    "9.9",
)
FIRST_EXPERT = '[{"node": 5, "start": 0, "stop": 6}, {"node": 4, "start": 6, "stop": 10}]'
LAYER = f'{{"layer": 1, "experts": [{FIRST_EXPERT}, [{{"node": 0, "start": 0, "stop": 10}}]]}}'
MINIMAL = f'{{"format": "placer-placement", "version": 1, "kind": "shards", "layers": [{LAYER}]}}'
SCHEMA = json.loads(files("placer_data").joinpath("placement.schema.json").read_text())


def as_lists(shards):
    return [column.tolist() for column in (shards.expert, shards.node, shards.start, shards.stop)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "plan.json"


def test_a_plan_survives_writing_byte_for_byte(path):
    write_plan(PLAN, path)
    written, plan = path.read_bytes(), read_plan(path)
    assert list(plan.layers) == [1, 2]
    assert as_lists(plan.layers[2]) == as_lists(SHARDS)
    assert vars(plan) | {"layers": None} == vars(PLAN) | {"layers": None}
    write_plan(plan, path)
    assert path.read_bytes() == written
    assert f"\n      {FIRST_EXPERT},\n".encode() in written


@pytest.mark.parametrize(
    "content",
    [
        MINIMAL.encode(),
        gzip.compress(MINIMAL.encode("utf-8-sig"), mtime=0),
        json.dumps(json.loads(MINIMAL, parse_int=float), indent=1, sort_keys=True).encode(),
    ],
    ids=["plain", "gzip", "floats"],
)
def test_a_plan_needs_no_model_or_hardware(path, content):
    path.write_bytes(content)
    plan = read_plan(path)
    assert (as_lists(plan.layers[1]), plan.model, plan.hardware) == (as_lists(SHARDS), None, None)
    assert read_plan(path, MODEL).model == MODEL


def test_the_published_schema_is_current():
    assert json.loads(json_schema()) == SCHEMA, (
        "Run: python -m placer.formats.plans.schema > data/placement.schema.json"
    )


def test_the_schema_accepts_what_is_written_and_refuses_a_bad_shard(path):
    for plan in (PLAN, Plan({0: SHARDS})):
        write_plan(plan, path)
        jsonschema.validate(json.loads(path.read_bytes()), SCHEMA)
    with pytest.raises(jsonschema.ValidationError, match="less than the minimum"):
        jsonschema.validate(json.loads(MINIMAL.replace('"node": 5', '"node": -5')), SCHEMA)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 1', '"version": 2, "new_field": 0', "version 2 placement.*Upgrade"),
        ('"format": "placer-placement",', "", "not a placement"),
        ('"shards"', '"columns"', "its kind is 'columns'"),
        ('"kind"', '"hardwre": {}, "kind"', "unknown field `hardwre`"),
        ('"kind"', '"hardware": {"tflops": 0}, "kind"', "hardware: tflops is 0.0, but"),
        ('"kind"', '"hardware": {"topology": "mesh:2x2"}, "kind"', "uses node 5"),
        ('"start": 6', '"start": 7', "layer 1: the shards of expert 0 must cover"),
        ('"node": 4', '"node": 4294967300', r"layers\[0\]: experts\[0\]\[1\].node"),
        (FIRST_EXPERT, "[]", r"experts\[0\]: expected `array` of length >= 1"),
        (LAYER, f"{LAYER}, {LAYER}", "layer 1: it is listed twice"),
        (LAYER, "", "at least one layer"),
        ("]]}]}", "", "ends too soon"),
    ],
)
def test_a_fault_is_reported_with_its_place(path, old, new, cause):
    path.write_text(MINIMAL.replace(old, new))
    with pytest.raises(InputError, match=f"plan.json: .*{cause}"):
        read_plan(path)


def save_published(folder, position, shares, places=(5, 4, 3, 2, 1, 0), tflops=2.5):
    """Save a layer as the HD-MoE authors do, with logical node i at places[i] of a 2x3 mesh."""
    all_shares = np.zeros((2, *np.shape(shares)))
    all_shares[position] = shares
    mapping = np.eye(6, dtype=int)[list(places)].reshape(6, 2, 3)
    np.savez(folder / f"arrays_{tflops}_TFLOPS_75.0_GBPS_in_layer_{position}.npz", arr1=all_shares, arr2=mapping)


THIRDS = [[0, 1 / 3, 1 / 3, 1 / 3, 0, 0]] * 2


def test_published_placements_keep_every_holder_and_leader(tmp_path):
    save_published(tmp_path, 0, [[1e-12, 1e-6, 0.72, 0.28, 0, 0], [0, 0, 0, 0, 0, 1]])
    save_published(tmp_path, 1, THIRDS)
    plan = read_plan(tmp_path, MODEL)
    # 1e-12 is noise. 1e-6 keeps a column, taken from 2.8, which rounding raised; 7.2 stays at 7.
    assert plan.layers[1].columns(6).tolist() == [[0, 0, 2, 7, 1, 0], [10, 0, 0, 0, 0, 0]]
    assert plan.layers[1].leaders.tolist() == [4, 0]
    assert sorted(plan.layers[2].columns(6)[0]) == [0, 0, 0, 3, 3, 4]
    assert plan.hardware == Hardware(name="hd-moe", topology="mesh:2x3", tflops=2.5, link_bandwidth=75)
    assert plan.options.accounting == "hd-moe"


@pytest.mark.parametrize(
    ("second_layer", "cause"),
    [
        ({"shares": THIRDS, "tflops": 5.0}, "mixes several placements"),
        ({"shares": THIRDS, "places": [0] * 6}, "every node its own place"),
        ({"shares": THIRDS * 2}, "Check --model"),
        ({"shares": np.zeros((2, 6))}, "expert 0's shares add up to 0"),
    ],
)
def test_a_faulty_published_layer_is_named(tmp_path, second_layer, cause):
    save_published(tmp_path, 0, THIRDS)
    save_published(tmp_path, 1, **second_layer)
    with pytest.raises(InputError, match=f"layer_1.npz: .*{cause}"):
        read_plan(tmp_path, MODEL)


def test_a_folder_needs_placements_and_a_model(tmp_path):
    with pytest.raises(InputError, match="no files named like"):
        read_plan(tmp_path, MODEL)
    save_published(tmp_path, 0, THIRDS)
    with pytest.raises(InputError, match="Give --model"):
        read_plan(tmp_path)
