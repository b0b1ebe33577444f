import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from placer import Hardware, InputError, Trace
from placer.core.shards import Shards
from placer.cost.batches import Batches, Draw, Workload
from placer.cost.prices import Prices
from placer.cost.timing import Timer
from placer.cost.traffic import link_loads
from placer.online.balance import balance
from placer.online.prebroadcast import choose_copies, counts_that_fit
from placer.online.prediction import Predictor
from placer.online.transfers import Transfers

LINE = {"topology": "mesh:1x3", "tflops": 1, "link_bandwidth": 1, "hop_latency": 0}
# Experts 0 to 3 are whole, on nodes 0, 1, 2 and 2.
WHOLE = Shards(np.arange(4), np.array([0, 1, 2, 2]), np.zeros(4, int), np.full(4, 500))


def one_batch(*tokens):
    experts = np.array([tokens], np.int16)
    return Batches(experts, np.zeros((1, len(tokens)), np.int32), experts[..., 0], np.ones(1))


@pytest.mark.parametrize(
    ("topology", "hops"), [("mesh:4x8", 10), ("torus:4x8", 6), ("fat-tree:4", 6), ("fat-tree:1", 4), ("mesh:1x1", 0)]
)
def test_a_broadcast_crosses_the_networks_real_diameter(make_model, topology, hops):
    assert Transfers.of(make_model(), Hardware(topology=topology)).diameter == hops


def test_broadcast_time_follows_the_alpha_beta_model(make_model):
    # An expert is 3 MB, so 3,000 us at 1 GB/s. Two hops of 15 us: 3000 + 30 + 2 * sqrt(2 * 3000 * 15).
    transfers = Transfers.of(make_model(), Hardware(**LINE | {"hop_latency": 15_000}))
    assert transfers.broadcast_us(np.array([0, 1, 4])) == pytest.approx([0, 3630, 12_000 + 30 + 1200])
    assert counts_that_fit(np.array([3629, 3630, 13_229, 1e9]), transfers, 5).tolist() == [0, 1, 3, 5]


def test_an_expert_is_one_chunk_where_latency_dominates(make_model):
    # Two hops and one chunk of 10,000 us latency, and 3,000 us for each of three link times.
    transfers = Transfers.of(make_model(), Hardware(**LINE | {"hop_latency": 1e7}))
    assert transfers.broadcast_us(np.array([1])) == pytest.approx([39_000])


def test_the_slowest_link_and_the_accounting_set_the_stream(make_model):
    tree = Hardware(topology="fat-tree:2", link_bandwidth=1, hop_latency=0, oversubscription=4)
    assert Transfers.of(make_model(), tree).broadcast_us(np.array([1])) == pytest.approx([12_000])
    assert Transfers.of(make_model(), tree, "hd-moe").broadcast_us(np.array([1])) == pytest.approx([4000])


def test_copies_come_from_the_busiest_node_and_never_twice(make_model):
    prices = Prices.of(make_model(), Hardware(**LINE), "hd-moe")
    # Node 2 has 5 + 4, so expert 2 goes before the hotter expert 0. Nobody is predicted to choose expert 1.
    predicted = np.array([[8.0, 0, 5, 4]] * 2)
    copies = choose_copies(predicted, WHOLE.columns(3) / 500, np.array([4, 1]), prices)
    assert copies.tolist() == [[2, 0, 3, -1], [2, -1, -1, -1]]


def test_tokens_go_to_the_least_loaded_node_that_they_visit_anyway(make_model):
    prices = Prices.of(make_model(), Hardware(**LINE), "hd-moe")
    # Node 2 is idle, but no token goes there.
    assert balance(one_batch(*[[0, 1]] * 3), WHOLE, np.array([[0]]), prices).node_us.tolist() == [[3, 3, 0]]
    # Without expert 0, loads are 0, 4 and 1. Only the third token may use node 2, when node 0 already has two.
    balanced = balance(one_batch([0, 1], [0, 1], [0, 2], [0, 1], [0, 1]), WHOLE, np.array([[0]]), prices)
    assert balanced.batches.experts[0, :, 0].tolist() == [4, 4, 6, 4, 4]
    assert (balanced.node_us.tolist(), balanced.used.tolist()) == ([[4, 4, 2]], [1])


def test_each_copy_pays_for_its_weight_reads(make_model):
    # A token takes 3 us and a read 6 us. Node 0 has 6 tokens, and nodes 1 and 2 have 3 each.
    prices = Prices.of(make_model(), Hardware(**LINE, memory_bandwidth=500))
    batches = one_batch(*[[0, 1]] * 3, *[[0, 2]] * 3)
    # Node 0 takes five tokens, to 15 us. The sixth costs a whole read on node 2: 9 + 6, not 9 + 3.
    assert balance(batches, WHOLE, np.array([[0]]), prices).node_us.tolist() == [[15, 9, 15]]


def test_copies_that_would_slow_the_busiest_node_are_left_unused(make_model):
    # TP runs one token of each expert in 2/3 us. Whole, a token takes 1 us.
    prices = Prices.of(make_model(num_experts=2, width=600), Hardware(**LINE | {"tflops": 1.2}), "hd-moe")
    balanced = balance(one_batch([0, 1]), prices.cut(np.full((2, 3), 200), np.zeros(2, int)), np.array([[0]]), prices)
    assert balanced.node_us.max() == pytest.approx(2 / 3)
    assert balanced.used.tolist() == [0]


@given(
    seed=st.integers(0, 999),
    topology=st.sampled_from(["mesh:2x3", "torus:3x3", "fat-tree:1", "mesh:1x1"]),
    accounting=st.sampled_from(["physical", "hd-moe"]),
    memory_bandwidth=st.sampled_from([100, 1e6]),
    count=st.integers(0, 6),
    batch=st.integers(1, 40),
)
def test_balance_conserves_work_and_adds_no_message(
    make_model, make_trace, seed, topology, accounting, memory_bandwidth, count, batch
):
    model, rng = make_model(num_experts=6, top_k=3, width=512), np.random.default_rng(seed)
    prices = Prices.of(model, Hardware(topology=topology, tflops=1, memory_bandwidth=memory_bandwidth), accounting)
    nodes = prices.num_nodes
    tiles = np.array([rng.multinomial(prices.num_tiles, rng.dirichlet([0.1] * nodes)) for _ in range(6)])
    shards = prices.cut(tiles, tiles.argmax(axis=1))
    batches = Draw.of([Workload(make_trace(model, 200, 1.5, seed), np.arange(200))], 3, batch, nodes, rng).layer(0)
    balanced = balance(batches, shards, rng.random((3, 6)).argsort(axis=1)[:, :count], prices)

    # Every choice runs once: where it did, or on one copy. Each node's time is that of what it runs.
    ran, expected_us = balanced.batches.experts, np.zeros((3, nodes))
    assert ((ran == batches.experts) | (ran >= 6)).all()
    for index, expert in np.ndindex(3, 6):
        places = ran[index][batches.experts[index] == expert]
        expected_us[index] += prices.expert_us((places == expert).sum()) * tiles[expert] / prices.num_tiles
        expected_us[index] += prices.expert_us(np.bincount(places[places >= 6] - 6, minlength=nodes))
    assert balanced.node_us == pytest.approx(expected_us)
    if prices.read_us <= prices.token_us:
        assert balanced.node_us.sum(axis=1) == pytest.approx([batch * 3 * prices.token_us] * 3)

    timer, peak_us = Timer(batches, prices), balanced.simulate(prices).compute_us
    assert (timer.floor().compute_us <= peak_us + 1e-9).all()
    assert (peak_us <= timer.simulate(shards).compute_us + 1e-9).all()
    before, _ = link_loads(tiles > 0, shards.leaders, batches, prices)
    assert (link_loads(balanced.holds, shards.leaders, balanced.batches, prices)[0] <= before).all()


def forecast(trace, num_experts, batches=8):
    draw = Draw.of([Workload(trace, np.arange(trace.num_tokens))], batches, 64, 4, np.random.default_rng(0))
    return Predictor([trace], num_experts).forecast(draw, 0, 1), draw.layer(1).counts(num_experts)


def test_a_fitted_predictor_learns_how_layers_follow_each_other(make_model, make_trace):
    first = make_trace(make_model(num_experts=16, num_layers=1), 4000, skew=0).topk_ids
    result, counts = forecast(Trace(np.hstack([first, (first + 5) % 16])), 16)
    assert (result.accuracy == 1).all()
    assert np.rint(result.counts) == pytest.approx(counts)
    assert result.blind_accuracy.mean() == pytest.approx(2 / 16, abs=0.03)


@pytest.mark.parametrize("sequence_ids", [None, np.arange(400) // 100])
def test_a_token_never_shapes_its_own_prediction(sequence_ids):
    # Each quarter has its own expert in both layers, which no other quarter could tell.
    ids = (np.arange(400) // 100)[:, None, None].repeat(2, axis=1)
    result, _ = forecast(Trace(ids, sequence_ids=sequence_ids), 4)
    assert (result.accuracy == 0).all()


def test_recorded_predictions_are_used_as_they_are():
    # One of each token's two experts is predicted, and the other prediction is missing.
    ids = np.tile([[0, 1], [2, 3]], (10, 1, 1))
    result, _ = forecast(Trace(ids, predicted_ids=np.tile([[-1, -1], [3, -1]], (10, 1, 1))), 4, batches=1)
    assert (result.counts.tolist(), result.accuracy.tolist()) == ([[0, 0, 0, 64]], [0.5])
    with pytest.raises(InputError, match="predicted_ids names expert 4, of 4"):
        Predictor([Trace(ids, predicted_ids=ids + 1)], 4)
