from itertools import combinations_with_replacement
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from placer.core.choices import Dispatch
from placer.core.replicas import count_duplicates
from placer.cost.replicas.dispatch import Fleet
from placer.cost.replicas.moments import Moments, token_moments
from placer.cost.replicas.timing import ClusterPrices
from placer.solve.effort import Deadline
from placer.solve.replicas.baselines import eplb, eplb_hierarchical, separated, without_duplicates
from placer.solve.replicas.outlook import Outlook
from placer.solve.replicas.pairs import pair_up
from placer.solve.replicas.replan import Frontier, count_moves, keep_slots, relabel, spend
from placer.solve.replicas.search import Search


def search_for(moments, fleet, prices=None, seed=0, effort="quick"):
    outlook = Outlook.of(moments, np.ones(len(moments)), fleet, 3, prices)
    return Search(outlook, fleet, effort, np.random.default_rng(seed), Deadline(None))


def busiest(loads, ranks):
    return (loads / np.bincount(ranks.ravel()))[ranks].sum(axis=1).max()


def test_eplb_packs_heaviest_first_and_may_repeat_an_expert():
    # Spare slots make replicas of 45, 45, 40, 30, 30, 5. Rank 0 takes 45 and 40, so both 30s go to rank 1.
    ranks = eplb(np.array([90.0, 60, 40, 5]), 2, 6)
    assert ranks.tolist() == [[0, 2, 3], [0, 1, 1]]
    assert count_duplicates(ranks) == 1


def test_hierarchical_eplb_gives_each_server_whole_groups():
    # Groups of two experts weigh 8, 2, 6 and 4, so the servers get groups 0 and 1, and 2 and 3.
    ranks = eplb_hierarchical(np.array([7.0, 1, 1, 1, 1, 5, 2, 2]), Fleet.of(2, 10, 2), 4)
    assert np.sort(ranks).tolist() == [[0, 0, 1, 2, 3], [4, 5, 5, 6, 7]]


def test_a_duplicate_gives_way_to_an_expert_of_like_load():
    ranks = np.array([[0, 0, 1], [2, 3, 4]])
    assert without_duplicates(ranks, np.array([20.0, 1, 3, 22, 90]), 2).tolist() == [[0, 3, 1], [2, 3, 4]]


def test_a_duplicate_trades_places_where_it_can_and_else_gives_way():
    # Replicas weigh 10, 1, 3, 22 and 90, so a half of expert 0 trades with expert 2.
    loads = np.array([20.0, 1, 3, 22, 90])
    assert separated(np.array([[0, 0, 1], [2, 3, 4]]), loads, 2).tolist() == [[0, 2, 1], [0, 3, 4]]
    # Three replicas cannot be apart on two ranks.
    assert separated(np.array([[0, 0, 1], [0, 2, 3]]), loads[:4], 2).tolist() == [[0, 3, 1], [0, 2, 3]]


def test_pairing_keeps_the_middle_expert_from_meeting_itself():
    ranks = pair_up(np.array([1.0, 2, 3]), np.array([1, 2, 1]))
    assert sorted(np.sort(ranks).tolist()) == [[0, 1], [1, 2]]


@pytest.mark.parametrize("seed", range(6))
def test_two_slots_a_rank_reach_the_optimum_of_all_counts(seed):
    loads, best = np.random.default_rng(seed).lognormal(size=12), np.inf
    for spares in combinations_with_replacement(range(12), 4):
        counts = 1 + np.bincount(spares, minlength=12)
        ranks = pair_up(loads / counts, counts)
        best = best if count_duplicates(ranks) else min(best, busiest(loads, ranks))
    found = search_for([Moments(loads, 0 * loads)], Fleet.of(8, 16), effort="normal").solve(eplb(loads, 8, 16))
    assert busiest(loads, found.ranks) == pytest.approx(best, rel=1e-3)


def test_the_cost_of_totals_is_the_busiest_rank_over_the_mean():
    loads = np.array([3.0, 1, 4])
    assert search_for([Moments(loads, 0 * loads)], Fleet.of(2, 4)).price(np.array([[0, 2], [1, 2]])).cost == (
        pytest.approx(5 / 4)
    )


@given(st.integers(0, 1000), st.sampled_from(get_args(Dispatch)), st.sampled_from([1, 2, 3]), st.booleans())
def test_costs_kept_up_over_many_moves_equal_those_worked_out_afresh(seed, dispatch, servers, timed):
    rng = np.random.default_rng(seed)
    choices = np.argsort(rng.normal(size=(2, 1, 16)) + rng.gumbel(size=(2, 500, 16)), axis=2)[..., :3]
    moments = [token_moments(each, 16, 64, "decode", 1) for each in choices]
    prices = ClusterPrices(token_us=1, read_us=8, link_us=0.1, network_us=2) if timed else None
    search = search_for(moments, Fleet.of(6, 24, servers, dispatch), prices, seed)
    found = search.solve(eplb(search.outlook.loads, 6, 24))
    assert count_duplicates(found.ranks) == 0
    assert np.bincount(found.ranks.ravel(), minlength=16).all()
    assert found.cost == pytest.approx(search.price(found.ranks).cost, rel=1e-4)


def test_relabelling_undoes_a_shuffle_of_servers_ranks_and_slots():
    current = np.arange(24, dtype=np.int32).reshape(6, 4)
    shuffled = current[[5, 4, 0, 1, 3, 2], ::-1]
    assert count_moves(shuffled, current) == 24
    assert np.array_equal(keep_slots(relabel(shuffled, current, Fleet.of(6, 24, 3)), current), current)


def test_a_duplicate_gives_up_its_second_slot():
    assert keep_slots(np.array([[2, 1, 0], [1, 2, 3]]), np.array([[0, 0, 1], [3, 2, 1]])).tolist() == [
        [0, 2, 1],
        [3, 2, 1],
    ]


@pytest.mark.parametrize(("budget", "chosen"), [(0, [0, 0]), (1, [1, 0]), (3, [1, 1]), (100, [2, 1])])
def test_moves_go_where_they_gain_most_and_are_worth_it(budget, chosen):
    def frontier(moves, costs):
        return Frontier([np.zeros((10, 10))] * len(moves), np.array(moves), np.array(costs))

    # Gains a move: 0.1 and then 0.01 in the first layer; 0.04 and then next to nothing in the second.
    frontiers = {0: frontier([0, 1, 3], [1, 0.9, 0.88]), 1: frontier([0, 2, 50], [1, 0.92, 0.919])}
    assert list(spend(frontiers, budget).values()) == chosen
