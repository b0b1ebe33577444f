from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import placer
from placer import Hardware, InputError, Options, Trace
from placer.cost.batches import Draw, Workload
from placer.cost.prices import Prices
from placer.cost.split import Split
from placer.cost.timing import Timer

SMALL = Hardware(topology="mesh:2x3", tflops=1, link_bandwidth=1)
QUICK = Options(effort="quick", batch=32)


def columns(plan):
    return [shards.columns(plan.hardware.num_nodes).tolist() for shards in plan.layers.values()]


def all_placements(prices):
    ways = [
        way for way in product(range(prices.num_tiles + 1), repeat=prices.num_nodes) if sum(way) == prices.num_tiles
    ]
    for tiles in map(np.array, product(ways, repeat=prices.num_experts)):
        holders = [np.flatnonzero(row)[: None if prices.meeting == "leader" else 1] for row in tiles]
        yield from (prices.cut(tiles, np.array(leaders)) for leaders in product(*holders))


@pytest.mark.parametrize("link_bandwidth", [0.3, 2, 10])
@pytest.mark.parametrize(
    ("topology", "experts", "tile", "meeting", "reduction"),
    [
        ("mesh:1x3", 3, 250, "leader", "unicast"),
        ("mesh:2x2", 3, 250, "home", "tree"),
        ("mesh:1x2", 4, 125, "home", "unicast"),
        ("torus:1x3", 5, 500, "leader", "tree"),
        ("mesh:2x3", 4, 500, "leader", "unicast"),
        ("mesh:2x3", 4, 500, "home", "tree"),
    ],
)
def test_solve_is_within_one_percent_of_the_enumerated_optimum(
    make_model, make_trace, topology, experts, tile, meeting, reduction, link_bandwidth
):
    model = make_model(num_experts=experts, num_layers=1)
    trace = make_trace(model, 50_000, skew=1.2)
    hardware = Hardware(
        topology=topology, tflops=1, link_bandwidth=link_bandwidth, tile=tile, meeting=meeting, reduction=reduction
    )
    prices, rng = Prices.of(model, hardware), np.random.default_rng(7)
    rough, fine = (
        Timer(Draw.of([Workload(trace, np.arange(50_000))], count, 16, prices.num_nodes, rng).layer(0), prices)
        for count in (48, 2000)
    )

    def simulated_us(shards, timer=fine):
        return timer.simulate(shards).total_us.mean()

    optimum = min(map(simulated_us, sorted(all_placements(prices), key=lambda each: simulated_us(each, rough))[:40]))
    plan = placer.solve(trace, model, hardware, Options(batch=16)).plan
    assert simulated_us(plan.layers[0]) <= 1.01 * optimum


@settings(max_examples=30)
@given(
    topology=st.sampled_from(["mesh:1x1", "mesh:1x2", "mesh:3x5", "torus:2x4", "fat-tree:1", "fat-tree:3x1x2"]),
    experts=st.sampled_from([1, 2, 5, 20]),
    tile=st.sampled_from([1, 25, 64, 500, 4000]),
    meeting=st.sampled_from(["home", "leader"]),
    batch=st.sampled_from([1, 8, 300]),
    memory_cap=st.sampled_from([None, 1.0, 1.3]),
    tokens=st.sampled_from([1, 600]),
)
def test_any_small_problem_gives_a_valid_plan_or_a_memory_error(
    make_model, make_trace, topology, experts, tile, meeting, batch, memory_cap, tokens
):
    model = make_model(num_experts=experts, top_k=min(experts, 2))
    hardware = Hardware(topology=topology, tile=tile, meeting=meeting, link_bandwidth=5)
    options = Options(effort="quick", batch=batch, memory_cap=memory_cap)
    fewest_columns = -(-2 * experts * -(-500 // tile) // hardware.num_nodes) * min(tile, 500)
    limit = (memory_cap or np.inf) * 2 * experts * 500 / hardware.num_nodes
    if fewest_columns > limit + 1e-6:
        with pytest.raises(InputError, match="--memory-cap"):
            placer.solve(make_trace(model, tokens), hardware=hardware, options=options)
        return
    solution = placer.solve(make_trace(model, tokens), hardware=hardware, options=options)
    assert np.sum(columns(solution.plan), axis=(0, 1)).max() <= limit + 1e-6
    assert all((shards.start % tile == 0).all() for shards in solution.plan.layers.values())
    assert solution.evaluation.plan.total_us >= solution.evaluation.floor.total_us * (1 - 1e-9) > 0


def test_test_tokens_play_no_part(make_model, make_trace):
    trace = make_trace(make_model(num_experts=8))
    scrambled = trace.topk_ids.copy()
    scrambled[Split.of(trace).test] = [6, 7]
    first, second = (
        placer.solve(each, hardware=SMALL, options=QUICK) for each in (trace, replace(trace, topk_ids=scrambled))
    )
    assert columns(first.plan) == columns(second.plan)
    assert second.evaluation.plan.compute_us > 1.2 * first.evaluation.plan.compute_us


def test_a_baseline_that_is_better_on_validation_tokens_is_returned(make_model):
    """The fit tokens load all experts evenly, which EP suits. The others choose expert 0 alone, which needs TP."""
    model = make_model(num_experts=4, top_k=1, num_layers=1, width=512)
    ids = np.zeros((2000, 1, 1), int)
    fit = Split.of(Trace(ids)).fit
    ids[fit, 0, 0] = np.arange(len(fit)) % 4
    hardware = Hardware(topology="mesh:2x2", tflops=1, link_bandwidth=1.5)
    solution = placer.solve(Trace(ids), model, hardware, Options(effort="quick", batch=256))
    assert solution.chosen == {0: "tp"}
    assert columns(solution.plan) == [[[128] * 4] * 4]


def test_the_plan_serves_every_workload(make_model):
    """On average all four experts are equal, but each workload uses two. So each node needs one of each pair."""
    model = make_model(num_layers=1)
    traces = [Trace(np.tile(pair, (600, 1, 1))) for pair in ([0, 1], [2, 3])]
    solution = placer.solve(traces, model, Hardware(topology="mesh:1x2", tflops=1, tile=500), QUICK)
    # 32 tokens through one expert at 3 us.
    assert solution.evaluation.plan.compute_us == pytest.approx(96)


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ("tp", [[128] * 4] * 8),
        ("ep", [[512 * (node == expert // 2) for node in range(4)] for expert in range(8)]),
    ],
)
def test_strategy_writes_the_baseline(make_model, make_trace, strategy, expected):
    trace = make_trace(make_model(num_experts=8, width=512, num_layers=1))
    plan = placer.solve(trace, hardware=Hardware(topology="mesh:2x2"), options=Options(strategy=strategy)).plan
    assert columns(plan) == [expected]


def test_tp_spans_only_as_many_nodes_as_there_are_tiles(make_model, make_trace):
    trace = make_trace(make_model(num_experts=3, width=256, num_layers=1), skew=0)
    solution = placer.solve(trace, hardware=SMALL, options=Options(strategy="tp"))
    (held,) = np.array(columns(solution.plan)) // 64
    assert (held.sum(axis=0).tolist(), held.max()) == ([2] * 6, 1)
    assert solution.evaluation.baselines[0].label == "TP, degree 4"


@pytest.mark.parametrize("strategy", ["balanced-ep", "hybrid", "paper"])
def test_balancing_baselines_beat_contiguous_ep_on_skewed_loads(make_model, make_trace, strategy):
    trace = make_trace(make_model(num_experts=8, num_layers=1), skew=1)
    options = Options(strategy=strategy, effort="quick", accounting="hd-moe")
    evaluation = placer.solve(trace, hardware=Hardware(topology="mesh:2x2", tflops=1), options=options).evaluation
    rows = {row.name: row for row in evaluation.baselines}
    assert evaluation.plan.total_us == rows[strategy].total_us < 0.8 * rows["ep"].total_us


def test_a_baseline_that_breaks_the_memory_limit_is_marked_and_refused(make_model, make_trace):
    # Whole experts put two of the four on one of three nodes: 1.5 times the mean.
    trace, line = make_trace(make_model()), Hardware(topology="mesh:1x3", tile=1)
    evaluation = placer.solve(trace, hardware=line, options=Options(effort="quick", memory_cap=1.1)).evaluation
    assert [row.fits for row in evaluation.baselines if row.name in ("tp", "ep")] == [True, False]
    with pytest.raises(InputError, match="does not fit"):
        placer.solve(trace, hardware=line, options=Options(strategy="ep", memory_cap=1.1))


def test_a_time_limit_that_has_already_passed_still_gives_a_plan(make_model, make_trace):
    solution = placer.solve(make_trace(make_model()), hardware=SMALL, options=Options(effort="best", time_limit=0.001))
    assert list(solution.plan.layers) == [0, 1]


def test_evaluate_repeats_solves_figures_on_its_trace_and_uses_all_of_another(make_model, make_trace):
    trace = make_trace(make_model())
    solution = placer.solve(trace, hardware=SMALL, options=QUICK)
    again = placer.evaluate(solution.plan, trace)
    assert (again.plan, again.baselines) == (solution.evaluation.plan, solution.evaluation.baselines)
    assert (again.workloads[0].basis, again.workloads[0].scored) == ("held-out", 150)
    (other,) = placer.evaluate(solution.plan, make_trace(make_model(), seed=1)).workloads
    assert (other.basis, other.scored) == ("unseen", 1000)
