from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from placer import Hardware
from placer.core.compiled import kernel
from placer.cost.batches import Batches, Draw, Workload
from placer.cost.prices import Prices
from placer.cost.timing import Timer
from placer.cost.traffic import link_loads
from placer.solve.assignment import Assignment
from placer.solve.problem import Layer
from placer.solve.regions import Regions
from placer.solve.search.peak import empty_peak, keep, open_row, trial_value
from placer.solve.search.searcher import BATCHES, TRAFFIC_WEIGHT, Schedule


def mean_link_loads(holds, leaders, batches, prices):
    """[batches, links], where tokens that meet at home take every home in turn."""
    homes = range(prices.num_nodes if prices.meeting == "home" else 1)
    turns = (replace(batches, homes=np.full_like(batches.homes, home)) for home in homes)
    return np.mean([link_loads(holds, leaders, each, prices)[0] for each in turns], axis=0)


@given(
    topology=st.sampled_from(["mesh:2x3", "mesh:3x4", "torus:4x4", "torus:3x2", "fat-tree:2x2x2"]),
    meeting=st.sampled_from(["home", "leader"]),
    reduction=st.sampled_from(["unicast", "tree"]),
    routing=st.sampled_from(["row-first", "column-first"]),
    cuts=st.tuples(st.integers(1, 2), st.integers(1, 2)) | st.none(),
    top_k=st.integers(1, 5),
    batch=st.sampled_from([1, 20, 70, 256]),
    pages=st.integers(1, 2),
    seed=st.integers(0, 99),
)
def test_incremental_cost_equals_a_full_evaluation(
    make_model, make_trace, topology, meeting, reduction, routing, cuts, top_k, batch, pages, seed
):
    """After thousands of kept and undone moves of every kind, the running cost is that of the final state."""
    model, rng = make_model(num_experts=6, top_k=top_k), np.random.default_rng(seed)
    hardware = Hardware(
        topology=topology, meeting=meeting, reduction=reduction, routing=routing, tile=5, oversubscription=2
    )
    prices = Prices.of(model, hardware)
    count = pages * BATCHES
    batches = Draw.of([Workload(make_trace(model), np.arange(1000))], count, batch, prices.num_nodes, rng).layer(0)
    regions = Regions.grid(prices.network.shape, cuts or prices.network.shape)
    start = Assignment.led_in_turn(regions, (np.arange(6)[:, None] % len(regions) == np.arange(len(regions))) * 100)
    budget = np.full(prices.num_nodes, 150)
    layer = Layer(prices, budget, batches, Timer(batches, prices), rng)
    schedule = Schedule(3000, first_heat=0.05, last_heat=0.005, scenarios=count, pages=pages)
    schedule = replace(schedule, compute_sharpness=5000, traffic_sharpness=5000)

    end, running_us = layer.searcher.run(start, schedule)

    assert (end.tiles.sum(axis=1) == 100).all() and (end.tiles >= 0).all()
    assert (end.tiles.sum(axis=0) <= regions.total(budget)).all()
    holds = end.tiles[:, regions.of_node] > 0
    assert holds[np.arange(6), end.leaders].all()
    work_us = layer.expert_us @ (end.tiles / 100 / regions.sizes)
    loads = mean_link_loads(holds, end.leaders, batches, prices) * prices.network.slowdown
    busiest = loads.max(axis=1, initial=meeting == "home").mean()
    full_us = work_us.max(axis=1).mean() + TRAFFIC_WEIGHT * prices.round_trip_us * busiest
    assert running_us == pytest.approx(full_us, rel=2e-3, abs=1e-5)


@kernel
def value_after(peak, scratch, loads, row, new_loads):
    for each in range(len(loads)):
        open_row(peak, each)
        for scenario in range(loads.shape[1]):
            peak.trial[each, scenario] = loads[each, scenario]
    keep(peak, scratch, 0)
    open_row(peak, row)
    for scenario in range(loads.shape[1]):
        peak.trial[row, scenario] = new_loads[scenario]
    return trial_value(peak, scratch)


@pytest.mark.parametrize(
    ("new_load", "expected"),
    [
        (100, 101),  # At a sharpness of 100, each doubling of the tied loads adds 1.
        (101, 101 + np.log2(1.5)),  # One that is smaller by 1 counts half.
        (0, 100),
        (1000, 1000),  # Beyond what a float's power can show.
    ],
)
def test_soft_maximum_feels_loads_near_the_largest(new_load, expected):
    loads, scratch = np.full((2, 64), 100, np.float32), np.empty(64, np.float32)
    value = value_after(empty_peak(2, 64, 100), scratch, loads, 1, np.full(64, new_load, np.float32))
    assert value == pytest.approx(expected, abs=0.02)


def test_search_puts_experts_that_are_chosen_together_on_one_node(make_model):
    pairs = np.tile(np.array([[0, 3], [1, 2]], np.int16), (BATCHES, 4, 1))
    batches = Batches(pairs, np.zeros(pairs.shape[:2], np.int32), pairs[..., 0], np.full(BATCHES, 1 / BATCHES))
    prices = Prices.of(make_model(), Hardware(topology="mesh:1x2", tflops=1, link_bandwidth=1), "hd-moe")
    layer = Layer(prices, np.array([2000, 2000]), batches, Timer(batches, prices), np.random.default_rng(0))
    start = Assignment.led_in_turn(Regions.single_nodes(2), np.array([[500, 0], [500, 0], [0, 500], [0, 500]]))
    # Each node then runs 4 tokens through 2 experts, and sends nothing.
    assert layer.time_us(layer.searcher.improve(start, Schedule(5000))) == pytest.approx(8)
