import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from placer.core.topology import build_network
from placer.report.experts import shards_figure
from placer.report.floorplan import of_cluster, of_network
from placer.report.matrices import seating_order
from placer.report.slots import slots_figure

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


@pytest.mark.parametrize(("ranks", "servers"), [(1024, 128), (1024, 1024), (68, 17), (40, 1), (16, 2)])
def test_a_cluster_is_about_square_and_every_rank_reaches_its_buses(ranks, servers):
    plan = of_cluster(ranks, servers, linked=True)
    width, height = np.diff(plan.bounds, axis=0)[0]
    assert height < 2 * width
    assert len(np.unique(plan.centres, axis=0)) == ranks
    assert (np.ptp(plan.centres[:, 1].reshape(servers, -1), axis=1) == 0).all() or servers == 1
    ends, low, high = plan.wires[:, 1, None], plan.buses.min(axis=1) - 1e-9, plan.buses.max(axis=1) + 1e-9
    assert ((low <= ends) & (ends <= high)).all(axis=2).any(axis=1).all()


def test_many_ranks_open_on_the_first_few():
    drawn = slots_figure(np.arange(400).reshape(200, 2), np.full((200, 2), 0.5), 8, "")
    assert drawn["layout"]["xaxis"]["range"] == [-0.5, 47.5]
    assert len(drawn["data"][0]["x"]) == 400
    assert drawn["data"][2]["x"][::3] == [rank - 0.5 for rank in range(8, 200, 8)]


def test_a_large_grid_names_each_of_its_regions_once():
    # Expert e is spread over the 16 nodes from 16e on, which is half a row.
    shares = np.repeat(np.eye(64), 16, axis=1) / 16
    drawn = shards_figure(shares, of_network(build_network("mesh:32x32")), "")
    (names,) = (trace for trace in drawn["data"] if trace.get("mode") == "text")
    assert [(names["text"][i], names["x"][i], names["y"][i]) for i in (0, 63)] == [("A", 7, 0), ("BL", 23, 31)]


def test_experts_on_the_same_nodes_are_neighbours():
    # By their nodes' mean alone, all four would tie.
    holdings = np.array([[1, 0, 0, 1], [0, 1, 1, 0]] * 2) / 2
    assert seating_order(holdings).tolist() == [0, 2, 1, 3]
