import json
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import placer
from placer import Hardware, InputError, Options, Plan, Trace
from placer.core.shards import Shards
from placer.jobs.inputs import source_of
from placer.solve.numbering import keeping_leaders, led_by_lowest

OPTIONS = Options(accounting="hd-moe", batch=8)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def make_plan(make_model):
    """On a row of nodes, where a whole expert takes 1 us for a token and a message 1 us for a hop."""

    def make(columns, leaders, link_bandwidth=1.0):
        shards = Shards.from_tiles(np.array(columns), np.array(leaders), 1, 500)
        model = make_model(num_experts=len(columns), top_k=1, moe_layers=(1,))
        hardware = Hardware(topology=f"mesh:1x{len(columns[0])}", tflops=1, link_bandwidth=link_bandwidth)
        return Plan({1: shards}, model, hardware, OPTIONS)

    return make


def only_expert_0():
    return Trace(np.zeros((16, 1, 1), int))


@given(st.lists(st.sets(st.integers(0, 3), min_size=1), min_size=1, max_size=5), st.data())
def test_leaders_are_kept_whenever_any_order_keeps_them(holders, data):
    leaders = np.array([data.draw(st.sampled_from(sorted(nodes))) for nodes in holders])
    tiles = np.array([[12 // len(nodes) * (node in nodes) for node in range(4)] for nodes in holders])
    shards = Shards.from_tiles(tiles, leaders, 1, 12)

    def keeps(order):
        return [min(nodes, key=list(order).index) for nodes in holders] == leaders.tolist()

    order = keeping_leaders(shards, 4)
    assert keeps(order) == any(map(keeps, permutations(range(4))))
    assert keeps(order) == np.array_equal(led_by_lowest(shards, order).leaders, leaders)


def test_the_files_number_nodes_so_that_leaders_come_first(make_plan):
    plan = make_plan([[100, 400, 0], [0, 250, 250]], leaders=[1, 2])
    placer.export(plan, "hd-moe", "out")
    with np.load("out/arrays_1.0_TFLOPS_1.0_GBPS_in_layer_0.npz") as arrays:
        assert arrays["arr2"].tolist() == [[[0, 0, 1]], [[0, 1, 0]], [[1, 0, 0]]]
        assert arrays["arr1"].tolist() == [[[0, 0.8, 0.2], [0.5, 0.5, 0]]]
    read = placer.read_plan("out", plan.model).layers[1]
    assert (read.columns(3).tolist(), read.leaders.tolist()) == ([[100, 400, 0], [0, 250, 250]], [1, 2])


def test_where_one_node_must_lead_all_the_best_is_found(make_plan):
    plan = make_plan([[200, 100, 200]] * 3, leaders=[0, 0, 2], link_bandwidth=10)
    export = placer.export(plan, "hd-moe", "out", only_expert_0())
    assert placer.read_plan("out", plan.model).layers[1].leaders.tolist() == [1, 1, 1]
    # 8 tokens on 0.4 of an expert, and 8 messages of 0.1 us on each link, both ways. EP runs all 8 on one node.
    assert (export.figures[0].plan, export.figures[0].default) == pytest.approx((3.2 + 1.6, 8))
    assert "with which it takes 6.4 us" in export.limits[0]


def test_a_plan_that_is_worse_than_ep_there_is_refused(make_plan):
    plan = make_plan([[200, 100, 200]] * 3, leaders=[1, 1, 1])
    with pytest.raises(InputError, match=r"19\.2 against 8\.0(.|\n)*--accounting hd-moe --topology mesh:1x3"):
        placer.export(plan, "hd-moe", "out", only_expert_0())
    assert not list(Path().iterdir())


def test_only_meshes_and_new_folders(make_plan):
    plan = make_plan([[500, 0], [0, 500]], leaders=[0, 1])
    with pytest.raises(InputError, match=r"for torus:1x2(.|\n)*--topology mesh:1x2"):
        placer.export(replace(plan, hardware=Hardware(topology="torus:1x2")), "hd-moe", "out")
    placer.export(plan, "hd-moe", "out")
    with pytest.raises(InputError, match="already exists"):
        placer.export(plan, "hd-moe", "out")


def test_inputs_are_found_beside_the_plan_by_their_content(placer_command, make_plan):
    Path("runs").mkdir()
    trace = replace(only_expert_0(), name="my trace.npz")
    plan = replace(make_plan([[250, 250]] * 2, [0, 1], link_bandwidth=10), inputs=(source_of(trace),))
    placer.write_plan(plan, "runs/plan.json")
    export = ("export", "runs/plan.json", "--to", "hd-moe", "-o")

    placer.write_trace(Trace(trace.topk_ids + 1), "runs/my trace.npz")
    refusal = placer_command(*export, "out", status=2).stderr
    assert "placer export runs/plan.json 'my trace.npz' --to hd-moe -o out" in refusal
    assert "Not scored" in placer_command(*export, "forced", "--force").stdout

    placer.write_trace(trace, "runs/my trace.npz")
    assert json.loads(placer_command(*export, "out", "--json").stdout)["figures"][0]["plan"] == pytest.approx(4 + 1.6)
