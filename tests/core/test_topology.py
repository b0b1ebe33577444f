from collections import Counter
from itertools import pairwise

import pytest

from placer import InputError
from placer.core.topology import build_network, parse_topology


def route(network, source, goal):
    vertices = [source]
    while vertices[-1] != goal:
        vertices.append(int(network.head[network.next_link[goal, vertices[-1]]]))
    return vertices


@pytest.mark.parametrize(
    ("topology", "routing", "source", "goal", "expected"),
    [
        ("mesh:3x4", "row-first", 0, 10, [0, 4, 8, 9, 10]),
        ("mesh:3x4", "column-first", 0, 10, [0, 1, 2, 6, 10]),
        ("mesh:3x4", "row-first", 11, 0, [11, 7, 3, 2, 1, 0]),
        ("torus:3x4", "row-first", 0, 11, [0, 8, 11]),  # Backward round both axes.
        ("torus:1x4", "row-first", 3, 1, [3, 0, 1]),  # A tie goes forward.
    ],
)
def test_grid_routes(topology, routing, source, goal, expected):
    assert route(build_network(topology, routing), source, goal) == expected


@pytest.mark.parametrize(("goal", "hops"), [(1, 2), (7, 4), (8, 6), (31, 6)])
def test_the_papers_fat_tree_has_two_nodes_a_leaf_and_eight_a_pod(goal, hops):
    assert len(route(build_network("fat-tree:4"), 0, goal)) - 1 == hops


def test_fat_tree_has_full_bisection():
    """When every node sends to the same place in the next pod, no two messages share a link."""
    network = build_network("fat-tree:4")
    routes = [route(network, node, (node + 8) % 32) for node in range(32)]
    assert set(Counter(hop for each in routes for hop in pairwise(each)).values()) == {1}


def test_oversubscription_slows_only_core_links():
    # 8 aggregation switches x 4 cores x 2 directions; the other two tiers have 64 links each.
    assert Counter(build_network("fat-tree:4", "row-first", 3.0).slowdown.tolist()) == {3: 64, 1: 128}


def test_case_and_spaces_do_not_matter():
    assert parse_topology("Mesh: 4 X 8") == parse_topology("mesh:4x8")


@pytest.mark.parametrize("text", ["ring:4", "mesh:4", "mesh:0x4", "mesh:4x-1", "mesh:1000x1000", "fat-tree:2x2", ""])
def test_bad_topologies_are_refused(text):
    with pytest.raises(InputError):
        parse_topology(text)
