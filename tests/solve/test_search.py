import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from placer import Hardware
from placer.cost.batches import Batches, Draw, Workload
from placer.cost.prices import Prices
from placer.cost.timing import Timer
from placer.cost.traffic import link_loads
from placer.solve.assignment import Assignment
from placer.solve.problem import Layer
from placer.solve.regions import Regions
from placer.solve.search.searcher import BATCHES, Schedule


def p_norm(loads, squarings):
    """The mean over batches of the smoothed largest of `loads` [batches, rows]."""
    peak = np.maximum(loads.max(axis=1), 1e-9)
    return np.mean(peak * np.linalg.norm(loads / peak[:, None], 2**squarings, axis=1))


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

    end, running_us = layer.searcher.run(start, schedule)

    assert (end.tiles.sum(axis=1) == 100).all() and (end.tiles >= 0).all()
    assert (end.tiles.sum(axis=0) <= regions.total(budget)).all()
    holds = end.tiles[:, regions.of_node] > 0
    assert holds[np.arange(6), end.leaders].all()
    work_us = layer.expert_us @ (end.tiles / 100 / regions.sizes)
    link_us = link_loads(holds, end.leaders, batches, prices)[0] * prices.network.slowdown * prices.round_trip_us
    full_us = p_norm(work_us, schedule.compute_squarings) + p_norm(link_us, schedule.traffic_squarings)
    assert running_us == pytest.approx(full_us, rel=1e-3, abs=1e-6)


def test_search_puts_experts_that_are_chosen_together_on_one_node(make_model):
    pairs = np.tile(np.array([[0, 3], [1, 2]], np.int16), (BATCHES, 4, 1))
    batches = Batches(pairs, np.zeros(pairs.shape[:2], np.int32), pairs[..., 0], np.full(BATCHES, 1 / BATCHES))
    prices = Prices.of(make_model(), Hardware(topology="mesh:1x2", tflops=1, link_bandwidth=1), "hd-moe")
    layer = Layer(prices, np.array([2000, 2000]), batches, Timer(batches, prices), np.random.default_rng(0))
    start = Assignment.led_in_turn(Regions.single_nodes(2), np.array([[500, 0], [500, 0], [0, 500], [0, 500]]))
    # Each node then runs 4 tokens through 2 experts, and sends nothing.
    assert layer.time_us(layer.searcher.improve(start, Schedule(5000))) == pytest.approx(8)
