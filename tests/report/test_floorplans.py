import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from placer.core.topology import build_network
from placer.report.floorplan import of_cluster, of_network
from placer.report.matrices import seating_order

sizes = st.integers(1, 5)
topologies = st.one_of(
    st.builds("{}:{}x{}".format, st.sampled_from(["mesh", "torus"]), sizes, sizes),
    st.builds("fat-tree:{}x{}x{}".format, sizes, sizes, sizes),
)


@given(topologies)
def test_every_link_is_drawn_from_one_of_its_own_ends(topology):
    network = build_network(topology)
    plan = of_network(network)
    points = np.concatenate([plan.centres, plan.switches])
    assert set(plan.wire_links.ravel()) == set(range(network.num_links))
    assert len(np.unique(points, axis=0)) == len(points)
    for wire, links in zip(plan.wires, plan.wire_links, strict=True):
        nearest = np.abs(points - wire[0]).sum(axis=1).argmin()
        ends = {frozenset((network.tail[link], network.head[link])) for link in links}
        assert len(ends) == 1
        assert nearest in ends.pop()


def test_a_torus_wraps_around_in_stubs_outside_the_nodes():
    plan = of_network(build_network("torus:1x4"))
    stubs = [
        wire[:, 0].tolist() for wire, name in zip(plan.wires, plan.wire_names, strict=True) if name == "Nodes 0 and 3"
    ]
    assert stubs == [pytest.approx([-0.28, -0.62]), pytest.approx([3.28, 3.62])]


def test_a_server_is_a_row():
    assert of_cluster(6, 2, linked=False).centres.tolist() == [[0, 0], [1, 0], [2, 0], [0, 1], [1, 1], [2, 1]]


def test_experts_on_the_same_nodes_are_neighbours():
    # By their nodes' mean alone, all four would tie.
    holdings = np.array([[1, 0, 0, 1], [0, 1, 1, 0]] * 2) / 2
    assert seating_order(holdings).tolist() == [0, 2, 1, 3]
