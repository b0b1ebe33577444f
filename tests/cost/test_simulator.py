"""Cases worked by hand. A message takes 1 us a link, so times count hops and waits."""

import heapq

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from placer import Hardware
from placer.cost.prices import Prices
from placer.cost.simulator import last_arrival_us


@pytest.fixture(scope="module")
def finish_us(make_model):
    def finish(topology, tokens, message_us=1.0, **settings):
        """`tokens` lists each token's sending nodes and its meeting node."""
        hardware = Hardware(topology=topology, **{"hop_latency": 0, "reduction": "unicast"} | settings)
        holds = np.array([np.isin(np.arange(hardware.num_nodes), senders) for senders, _ in tokens])
        experts = np.arange(len(tokens), dtype=np.int16)[None, :, None]
        meeting = np.array([[goal for _, goal in tokens]], np.int32)
        return last_arrival_us(holds, experts, meeting, Prices.of(make_model(), hardware), message_us)[0]

    return finish


@pytest.mark.parametrize(
    ("topology", "tokens", "settings", "expected"),
    [
        ("mesh:2x2", [([3], 3)], {}, 0),  # Already there.
        ("mesh:3x4", [([0], 11)], {}, 5),  # 2 + 3 hops.
        ("mesh:3x4", [([0], 11)], {"hop_latency": 250}, 6.25),
        ("mesh:1x4", [([0], 3)] * 5, {}, 7),  # The first takes 3, and four follow it.
        ("mesh:1x4", [([0], 3)] * 5, {"hop_latency": 500}, 8.5),  # Latency delays messages, but holds no link.
        ("mesh:1x2", [([0], 1), ([1], 0)], {}, 1),  # The two directions are apart.
        ("mesh:2x2", [([0, 2], 3)] * 2, {}, 4),  # Node 0 goes by way of 2, so link 2-3 carries all four.
        ("mesh:2x2", [([0, 2], 3)] * 2, {"routing": "column-first"}, 3),  # Node 0 goes by way of 1 instead.
        ("mesh:2x2", [([0, 2], 3)] * 2, {"reduction": "tree"}, 3),  # Node 2 waits, then sends two sums.
        ("mesh:1x4", [([0, 1, 2], 3)] * 5, {}, 15),
        ("mesh:1x4", [([0, 1, 2], 3)] * 5, {"reduction": "tree"}, 7),
        ("mesh:3x3", [([0, 6], 5)], {"reduction": "tree"}, 3),  # Added at node 3, which holds nothing.
        ("mesh:3x3", [([0, 6], 5)], {}, 4),
        ("torus:4x4", [([0], 15)], {}, 2),  # Once round each edge.
        ("torus:1x5", [([1, 2, 3, 4], 0)] * 3, {}, 6),  # Two senders on each side.
        ("fat-tree:4", [([0], 1)], {}, 2),
        ("fat-tree:4", [([0], 31)], {}, 6),
        ("fat-tree:4", [([0], 31)] * 3, {"oversubscription": 2}, 12),  # 4 + 2 * 2, then two more 2 apart.
        ("fat-tree:4", [(range(32), 0)], {}, 33),  # One arrives at 2; the other 30 stream in from 4 to 33.
        ("fat-tree:4", [(range(32), 0)], {"reduction": "tree"}, 6),
    ],
)
def test_cases_worked_by_hand(finish_us, topology, tokens, settings, expected):
    assert finish_us(topology, tokens, **settings) == pytest.approx(expected)


@pytest.mark.parametrize("nodes", [3, 4, 8])
def test_ring_all_reduce_matches_its_closed_form(finish_us, nodes):
    """2 (n - 1) steps, in each of which every node passes 1 / n of the data on: 2 (n - 1) (S / (n B) + latency)."""
    whole_us, latency_us = 24.0, 0.1
    pass_on = [([node], (node + 1) % nodes) for node in range(nodes)]
    step_us = finish_us(f"torus:1x{nodes}", pass_on, whole_us / nodes, hop_latency=1000 * latency_us)
    assert 2 * (nodes - 1) * step_us == pytest.approx(2 * (nodes - 1) * (whole_us / nodes + latency_us))


@pytest.mark.parametrize("nodes", [3, 5, 9])
def test_tree_reduction_on_a_ring_is_a_two_way_ring_all_reduce(finish_us, nodes):
    """With one chunk at home on each node, combine is a reduce-scatter and dispatch its all-gather.

    Each link carries (n - 1) / 2 chunks back to back: half of the one-way ring's 2 (n - 1) S / (n B) in all.
    """
    chunks = [(range(nodes), home) for home in range(nodes)]
    assert 2 * finish_us(f"torus:1x{nodes}", chunks, 24 / nodes, reduction="tree") == pytest.approx(
        (nodes - 1) * 24 / nodes
    )


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1, max_size=30), st.sampled_from([0, 300]))
def test_messages_to_one_node_finish_as_in_a_plain_event_loop(finish_us, pairs, latency_ns):
    """With one goal, the order in which ties are served cannot change the last arrival."""
    network, goal = Hardware(topology="mesh:2x3").network, pairs[0][1]
    events, free_at, last = [(0.0, source) for source, _ in pairs], {}, 0.0
    heapq.heapify(events)
    while events:
        last, here = heapq.heappop(events)
        if here != goal:
            link = network.next_link[goal, here]
            free_at[link] = max(free_at.get(link, 0), last) + 1
            heapq.heappush(events, (free_at[link] + latency_ns / 1000, network.head[link]))
    tokens = [([source], goal) for source, _ in pairs]
    assert finish_us("mesh:2x3", tokens, hop_latency=latency_ns) == pytest.approx(last)
