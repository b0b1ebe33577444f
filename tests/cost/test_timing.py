from itertools import product

import numpy as np
import pytest

from placer import Hardware
from placer.core.shards import Shards
from placer.cost.batches import Batches, Draw, Workload
from placer.cost.prices import Prices
from placer.cost.timing import Timer
from placer.cost.traffic import link_loads

# Three tokens on a line of three nodes. Expert 0 is on node 0, expert 1 is halved over nodes 1 and 2 and
# led from 2, expert 2 is on node 2, and expert 3, which nobody chooses, on node 1.
SHARDS = Shards(*np.array([[0, 0, 0, 500], [1, 2, 0, 250], [1, 1, 250, 500], [2, 2, 0, 500], [3, 1, 0, 500]]).T)
BATCH = Batches(
    experts=np.array([[[0, 1], [0, 1], [1, 2]]], np.int16),
    homes=np.array([[0, 1, 2]], np.int32),
    picked=np.array([[0, 0, 1]]),
    weights=np.ones(1),
)
LINE = {"topology": "mesh:1x3", "tflops": 1, "link_bandwidth": 1, "hop_latency": 0}


def test_hd_moe_accounting(make_model):
    timer = Timer(BATCH, Prices.of(make_model(), Hardware(**LINE), "hd-moe"))
    # Node 2 runs half of 3 tokens and all of 1. Link 1-0 carries two results for each of two tokens, both ways.
    timing = timer.simulate(SHARDS)
    assert (timing.compute_us[0], timing.traffic_us[0]) == pytest.approx((2.5, 8))
    assert timer.floor().total_us[0] == pytest.approx(6 / 3)


def test_physical_accounting_charges_weight_reads_of_chosen_experts_only(make_model):
    # A token takes 3 us, and reading 3 MB takes 7.5 us: the experts take 7.5, 9, 7.5 and 0.
    timer = Timer(BATCH, Prices.of(make_model(), Hardware(**LINE, memory_bandwidth=400)))
    assert timer.simulate(SHARDS).compute_us[0] == pytest.approx(4.5 + 7.5)
    assert timer.floor().total_us[0] == pytest.approx(24 / 3)


def test_dispatch_has_its_own_bytes(make_model):
    # The first token's sum needs two hops; nothing else delays it.
    prices = Prices.of(make_model(), Hardware(**LINE, dispatch_bytes=1, combine_bytes=4))
    assert Timer(BATCH, prices).simulate(SHARDS).traffic_us[0] == pytest.approx(2 * 1 + 2 * 4)


@pytest.mark.parametrize(
    ("meeting", "reduction", "expected"),
    [
        ("leader", "unicast", {(1, 0): 4, (2, 1): 2, (1, 2): 1}),
        ("leader", "tree", {(1, 0): 2, (2, 1): 2, (1, 2): 1}),
        ("home", "unicast", {(1, 0): 2, (2, 1): 2, (0, 1): 1, (1, 2): 1}),
        ("home", "tree", {(1, 0): 1, (2, 1): 2, (0, 1): 1, (1, 2): 1}),
    ],
)
def test_link_loads(make_model, meeting, reduction, expected):
    prices = Prices.of(make_model(), Hardware(**LINE, meeting=meeting, reduction=reduction))
    (loads,), (depth,) = link_loads(SHARDS.columns(3) > 0, SHARDS.leaders, BATCH, prices)
    links = zip(prices.network.tail.tolist(), prices.network.head.tolist(), strict=True)
    assert {link: load for link, load in zip(links, loads.tolist(), strict=True) if load} == expected
    assert depth == 2


@pytest.mark.parametrize("reduction", ["unicast", "tree"])
def test_analytic_model_is_exact_for_a_lone_message(make_model, reduction):
    hardware = Hardware(topology="mesh:3x4", link_bandwidth=1, hop_latency=250, reduction=reduction)
    lone = Batches(np.zeros((1, 1, 1), np.int16), np.array([[11]], np.int32), np.zeros((1, 1), int), np.ones(1))
    timer = Timer(lone, Prices.of(make_model(num_experts=1, top_k=1), hardware))
    # Five hops of 2 us and 0.25 us, out and back.
    assert timer.estimate(Shards(*np.array([[0, 0, 0, 500]]).T)).traffic_us[0] == pytest.approx(22.5)


def test_analytic_time_is_near_the_simulators(make_model, make_trace):
    model, rng, errors = make_model(num_experts=16, top_k=4), np.random.default_rng(0), []
    workloads = [Workload(make_trace(model), np.arange(1000))]
    for topology in ("mesh:4x4", "torus:4x4", "fat-tree:2"):
        for reduction in ("unicast", "tree"):
            prices = Prices.of(model, Hardware(topology=topology, reduction=reduction, link_bandwidth=10))
            for batch, span in product((16, 128, 512), (1, 2, 8)):
                together = np.arange(16)[:, None] // span == np.arange(16) // span
                shards = prices.cut(together * prices.num_tiles // span, np.arange(16))
                timer = Timer(Draw.of(workloads, 8, batch, 16, rng).layer(0), prices)
                errors.append(timer.estimate(shards).total_us.mean() / timer.simulate(shards).total_us.mean() - 1)
    assert np.abs(errors).mean() < 0.05


def test_calibration_takes_out_the_analytic_models_error(make_model):
    prices = Prices.of(make_model(), Hardware(**LINE, tile=10, memory_bandwidth=1000))
    timer = Timer(BATCH, prices)
    # Node 2 runs 2.5 tokens of 3 us, and the first token's sum takes two hops of 2 us each way.
    assert timer.calibrated_us(SHARDS) == pytest.approx(7.5 + 8)
    assert timer.judge_us(SHARDS) != pytest.approx(7.5 + 8)
