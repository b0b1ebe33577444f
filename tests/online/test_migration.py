from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from placer import Hardware, Trace
from placer.cost.batches import Batches, Workload
from placer.cost.prices import Prices
from placer.online.migration import Migration, migrate
from placer.online.replay import Timed, replay
from placer.online.transfers import Transfers

UNLIMITED = np.full(2, np.inf)


def steps_of(experts):
    """Top-1 batches from `experts` [steps, batch], with every token at home on node 0."""
    experts = np.array(experts, np.int16)
    return Batches(experts[..., None], np.zeros(experts.shape, np.int32), experts, np.full(len(experts), 1.0))


@pytest.fixture
def follow(make_model):
    """Two experts of two tiles, one on each of two nodes. A token takes 3 us, and a tile is 1.5 MB."""

    def run(experts, link_bandwidth, room=UNLIMITED):
        model = make_model(num_experts=2, top_k=1)
        hardware = Hardware(
            topology="mesh:1x2", tflops=1, link_bandwidth=link_bandwidth, memory_bandwidth=1e6, hop_latency=0, tile=250
        )
        # Messages are free, so that only the transfer is priced.
        prices = replace(Prices.of(model, hardware), dispatch_us=0.0, combine_us=0.0)
        shards = prices.cut(2 * np.eye(2, dtype=int), np.arange(2))
        return migrate(steps_of(experts), shards, room, prices, Transfers.of(model, hardware))

    return run


@pytest.mark.parametrize(("link_bandwidth", "step"), [(30, 4), (15, 8), (10, 12)])
def test_a_shard_moves_once_the_saving_outweighs_the_transfer(follow, link_bandwidth, step):
    # Halving expert 0 saves 15 us a step, so 60, 120 and 180 us by each review. It costs 50, 100 or 150 us.
    migration = follow([[0] * 10] * 16, link_bandwidth)
    assert [steps for steps, _ in migration.spells] == [slice(0, step), slice(step, 16)]
    assert migration.spells[1][1].columns(2).tolist() == [[250, 250], [0, 500]]
    assert migration.transfer_us.sum() == migration.transfer_us[step] == pytest.approx(1500 / link_bandwidth)
    assert (migration.moves, migration.moved, migration.growth.tolist()) == (1, 0.5, [0, 0.5])


def test_nothing_moves_if_it_is_too_dear_or_has_no_room_or_is_noise(follow):
    assert follow([[0] * 10] * 100, link_bandwidth=3).moves == 0  # 32 steps save 480 us, against 500.
    assert follow([[0] * 10] * 16, 30, room=np.full(2, 0.49)).moves == 0
    assert follow([[0] * 10, [0, 1] * 5] * 8, link_bandwidth=1000).moves == 0  # Odd steps would lose.


def test_a_move_that_adds_more_traffic_than_it_saves_is_not_made(make_model):
    model = make_model(num_experts=2, top_k=1)
    hardware = Hardware(topology="mesh:1x2", tflops=1, link_bandwidth=1, hop_latency=0, tile=250)
    prices, free = Prices.of(model, hardware), replace(Transfers.of(model, hardware), expert_us=0.0)
    # Halving saves 15 us, and sends 10 tokens out and back at 2 us each way.
    shards = prices.cut(2 * np.eye(2, dtype=int), np.arange(2))
    assert migrate(steps_of([[0] * 10] * 8), shards, UNLIMITED, prices, free).moves == 0


def test_transfers_at_once_take_the_busiest_links_time(make_model):
    transfers = Transfers.of(make_model(), Hardware(topology="mesh:1x4", link_bandwidth=1000, hop_latency=500))
    # An expert takes 3 us. The second move has a link to itself; the third shares one with each of the others.
    times_us = transfers.moves_us(np.array([0, 2, 0]), np.array([1, 3, 3]), np.array([1, 0.5, 1]))
    assert times_us == pytest.approx([3 + 0.5, 3 + 0.5, 6 + 1.5])


@given(seed=st.integers(0, 999), room=st.sampled_from([0.2, 1, np.inf]), meeting=st.sampled_from(["home", "leader"]))
def test_migration_keeps_every_column_and_its_room_and_never_sees_ahead(make_model, seed, room, meeting):
    model, rng = make_model(num_experts=6, top_k=1), np.random.default_rng(seed)
    hardware = Hardware(topology="mesh:2x2", tflops=0.1, link_bandwidth=500, meeting=meeting)
    prices, transfers = Prices.of(model, hardware), Transfers.of(model, hardware)
    tiles = np.eye(4, dtype=int)[rng.integers(4, size=6)] * prices.num_tiles
    shards = prices.cut(tiles, tiles.argmax(axis=1))
    experts = np.vstack([rng.choice(6, (12, 32), p=rng.dirichlet([0.5] * 6)) for _ in range(2)])
    whole, start = (
        migrate(steps_of(each), shards, np.full(4, room), prices, transfers) for each in (experts, experts[:13])
    )
    assert [step for steps, _ in whole.spells for step in range(24)[steps]] == list(range(24))
    for _, placed in whole.spells:
        assert (placed.columns(4).sum(axis=1) == 500).all()
        assert (placed.columns(4).sum(axis=0) - shards.columns(4).sum(axis=0) <= room * 500).all()
    assert (start.transfer_us == whole.transfer_us[:13]).all()
    assert (whole.transfer_us > 0).sum() == len(whole.spells) - 1


def workload(tokens, **fields):
    return Workload(Trace(np.zeros((tokens, 1, 1), int)), np.arange(tokens), **fields)


def test_a_replay_runs_workloads_in_turn_and_no_token_twice():
    draw = replay([workload(1000, weight=3), workload(205)], 10, 4, np.random.default_rng(0), "decode")
    assert draw.workload.tolist() == [0] * 100 + [1] * 20
    assert sorted(draw.tokens[:100].ravel()) == list(range(1000))
    assert np.abs(draw.tokens[:100] - np.arange(1000).reshape(100, 10)).max() <= 80
    assert draw.weights[:100].sum() == pytest.approx(0.75)


def test_a_long_replay_is_thinned_evenly_and_prefill_keeps_its_runs():
    draw = replay([workload(1 << 17)], 1024, 4, np.random.default_rng(0), "prefill")
    assert (draw.tokens == np.arange(32)[:, None] * 4096 + np.arange(1024)).all()


def test_on_a_large_network_one_step_stands_for_each_stretch_and_bears_its_transfers():
    rng = np.random.default_rng(0)
    draw = replay([workload(128 * 32, weight=3), workload(128 * 3)], 128, 1024, rng, "decode")
    assert Timed.of(draw, 64, rng).steps.tolist() == list(range(35))
    # 32,768 tokens over 16 make 16 steps, of which each workload may have 8.
    timed = Timed.of(draw, 1024, rng)
    assert timed.starts.tolist() == [*range(0, 32, 4), 32, 33, 34]
    assert (timed.steps[:8] // 4 == np.arange(8)).all() and (timed.draw.tokens == draw.tokens[timed.steps]).all()
    assert timed.draw.weights == pytest.approx([0.75 / 8] * 8 + [0.25 / 3] * 3)

    timed = replace(timed, steps=np.array([*range(3, 32, 4), 32, 33, 34]))
    transfer_us = np.zeros(35)
    transfer_us[[4, 6]] = 10, 2
    spells = [(slice(0, 4), "first"), (slice(4, 6), "brief"), (slice(6, 35), "last")]
    seen = Migration(spells, transfer_us, 2, 1.0, np.zeros(4)).at(timed)
    assert seen.spells == [(slice(0, 1), "first"), (slice(1, 11), "last")]
    assert seen.transfer_us.tolist() == [0, 12 / 4] + [0] * 9
