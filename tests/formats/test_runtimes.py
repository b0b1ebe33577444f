"""The placement files of GPU servers."""

import io
import json
from dataclasses import replace

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from placer import InputError, read_workload, write_plan
from placer.core.replicas import ReplicaOptions, ReplicaPlan
from placer.formats.runtimes import FORMATS, read_runtime_plan

SERVERS = {name: each for name, each in FORMATS.items() if each.COPIES != "one"}
# Layer 0 is dense, and layer 3 predicts further tokens.
LAYERS = {1: [[0, 1, 2], [0, 1, 3]], 2: [[2, 3, 0], [2, 3, 1]]}
SGLANG = {"physical_to_logical_map": [[0, 1, 2, 3, 0, 1], [0, 1, 2, 0, 1, 3], [2, 3, 0, 2, 3, 1]]}
TENSORRT = {
    "num_slots": 6,
    "layer_updates_per_iter": 0,
    "initial_global_assignments": {1: [0, 1, 2, 0, 1, 3], 2: [2, 3, 0, 2, 3, 1], 3: [0, 1, 2, 2, 3, 0]},
}
ASCEND = {
    "moe_layer_count": 2,
    "layer_list": [
        {
            "layer_id": position,
            "device_count": 2,
            "device_list": [{"device_id": rank, "device_expert": experts} for rank, experts in enumerate(ranks)],
        }
        for position, ranks in enumerate(LAYERS.values())
    ],
}


@pytest.fixture(scope="module")
def model(make_model):
    return make_model(num_layers=3, moe_layers=(1, 2), num_mtp_layers=1)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("runtimes") / "map"

    def read(content, model=None, ranks=2):
        text = json.dumps(content) if isinstance(content, dict) else content
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return read_runtime_plan(path, model, ranks)

    return read


def plan_of(layers=LAYERS, model=None, runtime=None):
    arrays = {layer: np.array(ranks) for layer, ranks in layers.items()}
    return ReplicaPlan(arrays, model, options=ReplicaOptions(runtime=runtime))


def listed(plan):
    return {layer: ranks.tolist() for layer, ranks in plan.layers.items()}


def test_sglang_has_dense_rows_and_nothing_else(model):
    assert json.loads(FORMATS["sglang"].encode(plan_of(model=model))) == SGLANG


def test_tensorrt_llm_has_the_mtp_layer(model):
    assert yaml.safe_load(FORMATS["tensorrt-llm"].encode(plan_of(model=model))) == TENSORRT


@pytest.mark.parametrize(
    ("layers", "runtime", "keys"), [((1, 2), None, [1, 2, 3]), ((0, 1), "sglang", [0, 1, 2]), ((0, 1), None, [0, 1])]
)
def test_without_a_model_a_spare_key_is_written_only_if_it_cannot_hide_a_shift(layers, runtime, keys):
    plan = plan_of(dict(zip(layers, LAYERS.values(), strict=True)), runtime=runtime)
    assert list(yaml.safe_load(FORMATS["tensorrt-llm"].encode(plan))["initial_global_assignments"]) == keys


def test_vllm_names_its_layers(model):
    with np.load(io.BytesIO(FORMATS["vllm"].encode(plan_of(model=model)))) as arrays:
        assert {name: array.tolist() for name, array in arrays.items()} == {
            "phys2log": SGLANG["physical_to_logical_map"][1:],
            "layer_ids": [1, 2],
            "world_size": 2,
        }


def test_vllm_ascend_counts_moe_layers_and_lays_out_one_mtp_layer_itself(model, make_model):
    assert json.loads(FORMATS["vllm-ascend"].encode(plan_of(model=model))) == ASCEND
    deeper = make_model(num_layers=3, moe_layers=(1, 2), num_mtp_layers=3)
    assert json.loads(FORMATS["vllm-ascend"].encode(plan_of(model=deeper)))["moe_layer_count"] == 4


def test_an_mtp_layers_own_row_goes_only_where_it_is_loaded(read, model):
    plan = read(yaml.safe_dump(TENSORRT), model)
    depths = {runtime: max(read(each.encode(plan), model).layers) for runtime, each in SERVERS.items()}
    assert depths == {"sglang": 2, "tensorrt-llm": 3, "vllm": 2, "vllm-ascend": 3}


def test_tensorrt_llms_file_is_written_back_as_it_was(read):
    assert yaml.safe_load(FORMATS["tensorrt-llm"].encode(read(yaml.safe_dump(TENSORRT)))) == TENSORRT


@given(st.sampled_from(sorted(SERVERS)), st.lists(st.permutations([0, 1, 2, 3, 0, 1]), min_size=2, max_size=2))
def test_what_is_written_is_read_back(read, model, runtime, rows):
    layers = {layer: [row[:3], row[3:]] for layer, row in zip((1, 2), rows, strict=True)}
    plan = read(FORMATS[runtime].encode(plan_of(layers, model)), model)
    assert ({layer: listed(plan)[layer] for layer in (1, 2)}, plan.options.runtime) == (
        layers,
        SERVERS[runtime].RUNS_AS,
    )
    assert 0 not in plan.layers


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff# By hand\r\n" + yaml.safe_dump(TENSORRT).replace("\n", "\r\n"),
        json.dumps(TENSORRT),
        yaml.safe_dump({"enable_attention_dp": True, "moe_config": {"load_balancer": TENSORRT}}),
    ],
)
def test_tensorrt_llms_file_as_people_save_it(read, text):
    assert listed(read(text))[2] == LAYERS[2]


def test_ranks_come_from_the_file_or_the_caller(read):
    assert read(ASCEND, ranks=None).num_ranks == 2
    assert listed(read(SGLANG, ranks=3))[1] == [[0, 1], [2, 0], [1, 3]]
    for content, ranks, message in [
        (ASCEND, 3, "it is for 2 ranks, not 3"),
        (SGLANG, None, "Give --ranks"),
        (SGLANG, 4, "6 slots of layer 0 do not divide among 4 ranks"),
    ]:
        with pytest.raises(InputError, match=message):
            read(content, ranks=ranks)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"physical_to_logical_map": [[0, 1, 2, 3]] * 2}, "it has 2 rows, and SGLang needs one for each of 3"),
        ({"physical_to_logical_map": [[0, 1, 2, -1]] * 3}, r"physical_to_logical_map\[0\]\[3\]: expected `int` >= 0"),
        ({"physical_to_logical_map": [[0, 1, 3, 3]] * 3}, "layer 1 has no slot for expert 2"),
        ({"physical_to_logical_map": []}, "is empty"),
        ("num_slots: 6\nlayer_updates_per_iter: 2\n", "the server places experts as it runs"),
        (yaml.safe_dump(TENSORRT | {"num_slots": 8}), "layer 1 lists 6 slots, but num_slots is 8"),
        ("num_slots: 6\ninitial_global_assignments: [\n", "not valid YAML"),
        ("num_slots: !!python/name:os.getcwd\n", "not valid YAML"),
        ("num_slots: " + "[" * 50 + "]" * 50, "far too long, nested or repeated"),
        (ASCEND | {"moe_layer_count": 3}, "it lists 2 layers, but moe_layer_count is 3"),
        ({"moe_layer_count": 1, "layer_list": ASCEND["layer_list"][:1]}, "it has 1 MoE layers, and the model 2"),
    ],
)
def test_bad_files(read, model, content, message):
    with pytest.raises(InputError, match=f"map: .*{message}"):
        read(content, model)


def test_placements_and_workloads_are_told_apart(tmp_path, model):
    write_plan(plan := plan_of(model=model), path := tmp_path / "file")
    assert read_runtime_plan(path) is None
    for content in (path.read_bytes(), *(each.encode(plan) for each in FORMATS.values())):
        path.write_bytes(content)
        with pytest.raises(InputError, match="it is a placement, not a trace or loads"):
            read_workload(path)


@pytest.mark.parametrize(("runtime", "family"), [("sglang", "mixtral"), ("tensorrt-llm", "olmoe")])
def test_a_model_that_the_runtime_does_not_place_is_named(make_model, runtime, family):
    plan = plan_of(model=make_model(num_layers=3, moe_layers=(1, 2), family=family))
    assert f"{family} models" in FORMATS[runtime].launch(plan, "map.json").limits[0]
    known = replace(plan, model=make_model(num_layers=3, moe_layers=(1, 2), family="qwen3_moe"))
    assert "qwen3_moe" not in str(FORMATS[runtime].launch(known, "map.json").limits)
