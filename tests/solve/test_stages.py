import numpy as np
import pytest

from placer import Hardware
from placer.cost.batches import Batches
from placer.cost.prices import Prices
from placer.cost.timing import Timer
from placer.solve.gaussian_process import Proposer
from placer.solve.node_balance import NodeBalance
from placer.solve.packing import pack
from placer.solve.problem import Layer
from placer.solve.regions import Regions, snake

TWO_NODES, ROOMY = np.array([1, 1]), np.array([9999, 9999])


@pytest.fixture
def program(make_model):
    """Top-1 batches in which expert 0 has six tokens and expert 1 two."""
    experts = np.tile(np.array([0, 0, 0, 0, 0, 0, 1, 1], np.int16)[:, None], (4, 1, 1))
    batches = Batches(experts, np.zeros((4, 8), np.int32), experts[..., 0], np.full(4, 0.25))
    prices = Prices.of(make_model(num_experts=2, top_k=1, width=600), Hardware(topology="mesh:1x2"), "hd-moe")
    return NodeBalance(Layer(prices, ROOMY, batches, Timer(batches, prices), np.random.default_rng(0)))


def test_node_balance_splits_a_hot_expert_when_messages_are_cheap(program):
    # Four tokens' work on each node: two thirds of expert 0, and the rest.
    assert program.solve(TWO_NODES, ROOMY, 0.01).tolist() == [[400, 200], [0, 600]]


def test_node_balance_keeps_experts_whole_when_messages_are_dear(program):
    assert program.solve(TWO_NODES, ROOMY, 1e4).tolist() == [[600, 0], [0, 600]]


def test_node_balance_gives_a_larger_region_more_work(program):
    assert program.solve(np.array([3, 1]), ROOMY, 0.01).tolist() == [[600, 0], [0, 600]]


def test_node_balance_respects_memory(program):
    # Equal memory and equal work together need both experts halved.
    assert program.solve(TWO_NODES, np.array([600, 600]), 0.01).tolist() == [[300, 300], [300, 300]]


def test_node_balance_stays_balanced_where_experts_are_too_narrow_to_split(make_model):
    # Each expert is the hottest in one batch, so the program halves them all. Two tiles cannot cover four nodes.
    experts = np.array([[0, 1, 2, 3] * 2 + [hot] * 2 for hot in range(4)], np.int16)[..., None]
    batches = Batches(experts, np.zeros((4, 10), np.int32), experts[..., 0], np.full(4, 0.25))
    prices = Prices.of(make_model(top_k=1, width=2), Hardware(topology="mesh:2x2"), "hd-moe")
    layer = Layer(prices, np.full(4, 9999), batches, Timer(batches, prices), np.random.default_rng(0))
    assert NodeBalance(layer).solve(np.array([2, 2]), ROOMY, 1e-4).sum(axis=0).tolist() == [4, 4]


def test_bayesian_search_finds_a_smooth_minimum_in_a_tenth_of_the_points():
    points = np.indices((15, 15)).reshape(2, -1).T / 14
    costs = 1 + ((points - [10 / 14, 3 / 14]) ** 2).sum(axis=1)
    tried, proposer = {index: costs[index] for index in (0, 112, 224)}, Proposer(points)
    while len(tried) < 22:
        index = proposer.propose(tried)
        assert index not in tried
        tried[index] = costs[index]
    assert min(tried.values()) == 1


def test_packing_swaps_where_heaviest_first_falls_short():
    # Heaviest first gives 3 + 2 + 2 against 3 + 2.
    loads = np.array([3.0, 3, 3, 2, 2, 1])
    assert (loads @ pack(loads, TWO_NODES, ROOMY, 1)).tolist() == [7, 7]


def test_packing_gives_hot_experts_more_nodes():
    assert pack(np.array([3.0, 1]), np.ones(4, int), np.full(4, 99), 6).tolist() == [[2, 2, 2, 0], [0, 0, 0, 6]]


def test_regions_and_paths():
    assert Regions.grid((2, 5), (1, 2)).of_node.tolist() == [0, 0, 0, 1, 1] * 2
    assert Regions.grid((1, 8), (1, 2), "mirrored").of_node.tolist() == [0, 0, 1, 1, 1, 1, 0, 0]
    assert snake((2, 3)).tolist() == [0, 1, 2, 5, 4, 3]
    assert snake((2, 3), by_columns=True).tolist() == [0, 3, 4, 1, 2, 5]
