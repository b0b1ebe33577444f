from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

import placer
from placer import Hardware, InputError, Options, Plan, Policies, Trace
from placer.core.loads import Loads
from placer.core.policies import Gating
from placer.cost.prices import Prices

# Under `hd-moe` a token takes 1 us, and an expert is 1 MB: 40 us at 25 GB/s.
PAIR = Hardware(topology="mesh:1x2", tflops=1, link_bandwidth=25, hop_latency=0)
BY_PAPER = Options(accounting="hd-moe", batch=32)


def whole_experts(model, hardware, options, nodes):
    prices = Prices.of(model, hardware, options.accounting)
    shards = prices.cut(np.eye(hardware.num_nodes, dtype=int)[nodes] * prices.num_tiles, np.array(nodes))
    return Plan(dict.fromkeys(model.moe_layers, shards), model, hardware, options)


@pytest.fixture
def lopsided(make_model):
    """Every token chooses experts 0 and 1, both on node 0, and its home is node 0 or 1."""
    model = make_model(num_layers=3)
    hardware = Hardware(topology="mesh:1x2", tflops=3, link_bandwidth=75, memory_bandwidth=1e6, hop_latency=0)
    return whole_experts(model, hardware, Options(batch=32), [0, 0, 1, 1]), Trace(np.tile([0, 1], (256, 3, 1)))


def rows_of(*arguments, **keywords):
    return {row.name: row for row in placer.evaluate_policies(*arguments, **keywords).rows}


def test_auto_sends_what_fits_behind_the_previous_layer_as_it_really_ran(lopsided):
    # A token takes 1 us and an expert 40 us. Layer 0 has no prediction, and computes for 64 us: one expert fits.
    # Layer 1 moves expert 0's 16 tokens from node 1 back home, and so takes 48 us, in which one fits again.
    result = placer.evaluate_policies(*lopsided, Policies(prebroadcast="auto"))
    static, policy = result.rows
    assert (static.compute_us, policy.compute_us, policy.weights_us) == pytest.approx((64, (64 + 48 + 48) / 3, 0))
    assert (result.broadcasts.sent, result.broadcasts.window_us) == pytest.approx((1, (64 + 48) / 2))
    assert [(each.predictor, each.accuracy) for each in result.broadcasts.predictions] == [("fitted", 1)]


def test_a_broadcast_that_outlasts_the_previous_layer_is_charged(lopsided):
    # Two experts take 80 us, behind 64 us and then behind 32 us.
    policy = rows_of(*lopsided, Policies(prebroadcast=2))["prebroadcast"]
    assert (policy.compute_us, policy.weights_us) == pytest.approx(((64 + 32 + 32) / 3, (0 + 16 + 48) / 3))


def test_a_layer_that_is_not_scored_predicts_the_next_and_lasts_its_floor(lopsided):
    result = placer.evaluate_policies(*lopsided, Policies(prebroadcast=1), options=Options(batch=32, layers=(2,)))
    assert (result.broadcasts.window_us, result.rows[1].weights_us) == pytest.approx((32, 8))


@pytest.mark.parametrize(("experts", "sent"), [(7.9, 0), (8, 1)])
def test_copies_need_room_for_two_layers_at_once(lopsided, experts, sent):
    # Each node holds two experts of 3 MB in each of three layers.
    plan, trace = lopsided
    plan = replace(plan, hardware=structs.replace(plan.hardware, memory_capacity=experts * 3e-3))
    broadcasts = placer.evaluate_policies(plan, trace, Policies(prebroadcast="auto")).broadcasts
    assert (broadcasts.room, broadcasts.sent) == pytest.approx((sent, sent))
    with pytest.raises(InputError, match=f"needs room for 4 experts .* has room for {experts - 6:.2f}"):
        placer.evaluate_policies(plan, trace, Policies(prebroadcast=2))


def test_migration_follows_a_change_of_workload_and_pays_for_it(make_model):
    model = make_model(num_layers=1, top_k=1)
    plan = whole_experts(model, PAIR, BY_PAPER, [0, 0, 1, 1])
    before, after = (Trace(np.tile(ids, 320).reshape(-1, 1, 1)) for ids in ([0, 2], [0, 1]))
    assert placer.evaluate_policies(plan, before, Policies(migrate=True)).migrations.moves == 0
    result = placer.evaluate_policies(plan, [before, after], Policies(migrate=True))
    assert result.rows[1].speedup > 1.1
    # Every byte that moved was charged at 25 GB/s, on one of the two links, over 40 steps.
    one_link_us = result.migrations.moved_gb / 3 / 25 * 1e6
    assert one_link_us / 2 <= result.rows[1].weights_us * 40 <= one_link_us + 1e-9


def scored_trace(model, seed, tokens=320):
    rng = np.random.default_rng(seed)
    appeal = rng.normal(size=(2, 1, model.num_layers, model.num_experts)).repeat(tokens // 2, axis=1)
    scores = np.exp(appeal.reshape(tokens, *appeal.shape[2:]) + rng.normal(size=(tokens, *appeal.shape[2:])))
    scores /= scores.sum(axis=2, keepdims=True)
    return Trace(np.argsort(-scores, axis=2)[..., : model.top_k], scores=scores)


@settings(max_examples=15)
@given(
    seed=st.integers(0, 999),
    topology=st.sampled_from(["mesh:2x2", "torus:2x3", "fat-tree:1"]),
    accounting=st.sampled_from(["physical", "hd-moe"]),
    prebroadcast=st.sampled_from(["auto", 3]),
)
def test_no_policy_goes_below_the_floor_or_changes_the_work(make_model, seed, topology, accounting, prebroadcast):
    model = make_model(num_experts=8, top_k=3)
    hardware = Hardware(topology=topology, tflops=0.5, link_bandwidth=200, memory_bandwidth=1e6)
    nodes = np.random.default_rng(seed).integers(4, size=8)
    plan = whole_experts(model, hardware, Options(accounting=accounting, batch=16), nodes)
    policies = Policies(prebroadcast=prebroadcast, migrate=True, gating=Gating(compute=1, traffic=1))
    rows = rows_of(plan, scored_trace(model, seed), policies, jobs=1)
    assert list(rows) == ["static", "prebroadcast", "migrate", "gating", "all"]
    work_us = 16 * 3 * Prices.of(model, hardware, accounting).token_us
    for name, row in rows.items():
        assert row.floor_us * hardware.num_nodes == pytest.approx(work_us)
        assert row.total_us >= row.compute_us >= row.floor_us - 1e-9
        assert (row.fidelity is not None) == (name in ("gating", "all"))
    assert rows["prebroadcast"].compute_us <= rows["static"].compute_us + 1e-9
    assert prebroadcast == 3 or rows["prebroadcast"].weights_us == 0


def test_policies_that_do_nothing_give_the_static_figures_whatever_the_jobs(make_model):
    model = make_model(num_experts=8)
    plan, trace = whole_experts(model, PAIR, BY_PAPER, [0, 1] * 4), scored_trace(model, 0)
    # At 1 GB/s no expert arrives in time.
    plan = replace(plan, hardware=structs.replace(PAIR, link_bandwidth=1))
    rows = rows_of(plan, trace, Policies(prebroadcast="auto", gating=Gating(compute=0, traffic=0)))
    assert [row.total_us for row in rows.values()] == pytest.approx([placer.evaluate(plan, trace).plan.total_us] * 4)
    assert rows["all"].fidelity.unchanged == 1
    everything = Policies(prebroadcast=2, migrate=True, gating=Gating(compute=1, traffic=1))
    assert rows_of(plan, trace, everything, jobs=1) == rows_of(plan, trace, everything, jobs=2)


@pytest.mark.parametrize(
    ("policies", "options", "message"),
    [
        (Policies(), {}, "no policy is on"),
        (Policies(prebroadcast=5), {}, "tiny has 4 experts"),
        (Policies(prebroadcast=1), {"layers": (0,)}, "MoE layer before it"),
        (Policies(prebroadcast=1), {"capacity_factor": 1.0}, "cannot be combined with --capacity-factor"),
        (Policies(migrate=True), {"batch": 64}, "256 scored tokens are too few"),
        (Policies(gating=Gating(compute=1, traffic=0)), {}, "placer record"),
    ],
)
def test_what_cannot_work_is_refused(lopsided, policies, options, message):
    with pytest.raises(InputError, match=message):
        placer.evaluate_policies(*lopsided, policies, options=Options(**options))


def test_loads_are_refused(lopsided):
    with pytest.raises(InputError, match="only loads"):
        placer.evaluate_policies(lopsided[0], Loads(np.full((1, 3, 4), 100)), Policies(prebroadcast="auto"))
