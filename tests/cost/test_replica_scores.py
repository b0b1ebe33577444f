from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from placer import Cluster
from placer.core.choices import Dispatch
from placer.cost.replicas.counting import tally
from placer.cost.replicas.demand import Sample, Steps
from placer.cost.replicas.dispatch import Fleet, Replicas
from placer.cost.replicas.moments import step_moments, token_moments
from placer.cost.replicas.score import Exam
from placer.cost.replicas.timing import ClusterPrices, Flows


def figures(ranks, counts, dispatch="even", servers=1):
    ranks, counts = np.array(ranks), np.array(counts)
    sample = Sample(lambda layer: Steps(counts), np.arange(len(counts)), None)
    scorer = Exam([sample], np.ones(1), 1, False, None).layer(0)
    return scorer.figures(ranks, Fleet.of(len(ranks), ranks.size, servers, dispatch))


@pytest.mark.parametrize(
    ("dispatch", "servers", "shares", "leaving"),
    [
        ("even", 2, [1 / 3, 1 / 3, 1 / 3], 1 / 2),
        # Source ranks 0 to 3 use replicas 0, 1, 2, 0, and only rank 3 goes to the other server.
        ("by-rank", 2, [1 / 2, 1 / 4, 1 / 4], 1 / 4),
        # Ranks 0 to 2 use their own, and rank 3 that of its server.
        ("nearest", 2, [1 / 4, 1 / 4, 1 / 2], 0),
        # In one server, rank 3 spreads its tokens over the three.
        ("nearest", 1, [1 / 3, 1 / 3, 1 / 3], 0),
    ],
)
def test_rules_divide_an_expert_on_three_of_four_ranks(dispatch, servers, shares, leaving):
    replicas = Replicas.of(np.array([[0], [0], [0], [1]]), Fleet.of(4, 4, servers, dispatch))
    assert replicas.shares == pytest.approx([*shares, 1])
    assert replicas.leaving[0] == pytest.approx(leaving)


def test_a_rank_without_a_near_replica_spreads_its_tokens():
    # Each replica gets 3 tokens of its own rank and 1 of rank 3, against a mean of 3.
    assert figures([[0], [0], [0], [1]], [[12, 0]], "nearest").balance == pytest.approx([4 / 3])


def test_a_second_replica_on_a_gpu_gets_no_local_tokens():
    replicas = Replicas.of(np.array([[0, 0], [0, 1]]), Fleet.of(2, 4, 1, "nearest"))
    assert replicas.shares == pytest.approx([0.5, 0, 0.5, 1])


def test_balance_is_per_step_and_free_of_scale():
    # Ranks get 3 + 4 / 2 and 1 + 4 / 2 tokens; then the mirror image, a thousandfold; then none.
    steps = [[3, 1, 4], [1000, 3000, 4000], [0, 0, 0]]
    assert figures([[0, 2], [1, 2]], steps).balance == pytest.approx([1.25, 1.25, 1])


@given(st.integers(0, 1000), st.sampled_from(get_args(Dispatch)), st.sampled_from([1, 2, 3, 6]))
def test_routing_tokens_one_by_one_gives_the_expected_shares(seed, dispatch, servers):
    rng, fleet, tokens = np.random.default_rng(seed), Fleet.of(6, 12, servers, dispatch), 6 * 2520
    ranks = rng.permutation(np.append(np.arange(4), rng.integers(4, size=8))).reshape(6, 2)
    replicas = Replicas.of(ranks, fleet)
    flows = Flows.of(fleet, replicas, np.zeros((tokens, 1), int), np.array([0, tokens]))
    mine = slice(replicas.starts[1])
    assert flows.tokens[0, replicas.slots[mine]] / tokens == pytest.approx(replicas.shares[mine], abs=1e-3)
    assert flows.network[0, 0].sum() / tokens == pytest.approx(replicas.leaving[0], abs=1e-3)


def test_a_token_crosses_the_network_once_for_each_server(make_model):
    # A token takes 3 us and a read 6 us; a message 4 us on a link and 40 us on the network.
    cluster = Cluster(gpus_per_server=2, tflops=1, memory_bandwidth=500, link_bandwidth=1, network_bandwidth=0.1)
    prices, fleet = ClusterPrices.of(make_model(), cluster), Fleet.of(4, 4, 2)
    replicas = Replicas.of(np.arange(4).reshape(4, 1), fleet)
    flows = Flows.of(fleet, replicas, np.array([[2, 3], [0, 3], [2, 3], [0, 1]]), np.array([0, 4]))
    # Ranks 0 and 1 each send one token to the other server, and rank 3 one back.
    assert flows.network[0].tolist() == [[1, 1, 0, 1], [0, 1, 1, 1]]
    assert flows.compute_us(prices, np.ones(1)) == pytest.approx([9])  # Expert 3 has three tokens.
    assert flows.traffic_us(prices, np.ones(1)) == pytest.approx([40])


def test_a_step_too_large_to_route_whole_is_priced_at_its_real_size():
    sample = Sample(lambda layer: Steps(np.array([[3_000_000, 1_000_000]])), np.arange(1), None)
    scorer = Exam([sample], np.ones(1), 1, True, ClusterPrices(1, 0, 0, 0)).layer(0)
    assert scorer.figures(np.array([[0], [1]]), Fleet.of(2, 2)).compute_us == pytest.approx([3_000_000])


def test_experts_that_are_chosen_together_vary_together():
    moments = token_moments(np.array([[0, 1], [2, 3]] * 512), 4, 100, "decode", drift=0)
    assert moments.mean == pytest.approx([50] * 4)
    assert moments.covariance[0] == pytest.approx([25, 25, -25, -25], abs=0.1)  # 100 * (1/2 - 1/4) and 100 * -1/4
    assert moments.together[0].tolist() == [0, 0.5, 0, 0]


def test_differences_that_the_sequences_disagree_on_are_taken_for_error():
    # Expert 0 has 3 of 4 sequences. The shares' errors have a variance of 2 * (3 / 16**2 + 9 / 16**2) = 3 / 32,
    # against 2 / 16 for the shares themselves, so a quarter of their difference is left.
    choices, sequences = np.repeat([[0], [0], [0], [1]], 64, axis=0), np.arange(256) // 64
    assert token_moments(choices, 2, 160, "decode", 1, sequences).mean == pytest.approx([90, 70])
    agreeing = np.tile([[0], [0], [0], [1]], (64, 1))
    assert token_moments(agreeing, 2, 160, "decode", 1, sequences).mean == pytest.approx([120, 40])


def test_dropped_choices_are_not_counted():
    assert tally(np.array([[0, 2], [-1, 2], [1, -1]]), np.array([0, 0, 1]), 3).tolist() == [[1, 0, 2], [0, 1, 0]]


def test_steps_count_alike_whatever_their_size():
    moments = step_moments(np.array([[3, 1], [100, 300], [0, 0]]), drift=0)
    assert moments.mean == pytest.approx([101, 101])
    assert moments.covariance == pytest.approx(50.5**2 * np.array([[1, -1], [-1, 1]]))
