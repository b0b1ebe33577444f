"""Plans store gains with the cost model's version. If a figure here moves, raise `COST_MODEL` and add its row."""

import numpy as np
import pytest

import placer
from placer import Hardware
from placer.core.replicas import default_layout
from placer.core.shards import Shards
from placer.cost.batches import Batches
from placer.cost.prices import Prices
from placer.cost.replicas.demand import Sample, Steps
from placer.cost.replicas.dispatch import Fleet
from placer.cost.replicas.score import Exam
from placer.cost.replicas.timing import ClusterPrices
from placer.cost.timing import Timer
from placer.cost.version import COST_MODEL
from placer.jobs.evidence.shards import reference

# Recorded, not derived: they detect change. The other tests of this folder check that the figures are right.
PINNED = {
    1: {
        "mesh:4x4 physical": [1065.665, 1066.087, 581.7538, 581.7781],
        "mesh:4x4 hd-moe": [359.2847, 359.3336, 313.7339, 313.8622],
        "torus:4x4 physical": [1063.791, 1064.196, 575.6556, 575.6674],
        "fat-tree:4 physical": [1066.848, 1064.676, 325.3279, 323.0275],
        "even": [1.390625, 315.5118, 2.29376],
        "nearest": [1.542969, 315.5118, 1.14688],
        "by-rank": [1.46875, 315.5118, 2.62144],
    },
}

# Two batches of 64 tokens, made without random numbers so that no library's version can move them.
TOKEN = np.arange(128).reshape(2, 64)
FIRST = TOKEN**2 // 7 % 11 % 8
EXPERTS = np.stack([FIRST, (FIRST + 1 + TOKEN // 3 % 5) % 8], axis=2).astype(np.int16)
BATCHES = Batches(EXPERTS, (TOKEN % 64 // 4).astype(np.int32), EXPERTS[..., 0], np.full(2, 0.5))


def shard_figures(topology, accounting):
    prices = Prices.of(placer.read_model("mixtral-8x7b"), Hardware(topology=topology), accounting)
    halves = Shards(np.arange(16) // 2, np.arange(16) * 5 % 16, np.tile([0, 4096], 8), np.tile([4096, 14336], 8))
    timer, placements = Timer(BATCHES, prices), (halves, reference(prices, [0], {})[0])
    return [time(each).total_us.mean() for each in placements for time in (timer.simulate, timer.estimate)]


def replica_figures(dispatch):
    prices = ClusterPrices.of(placer.read_model("mixtral-8x7b"), placer.read_cluster("h100-cluster"))
    steps = Steps(BATCHES.counts(8), EXPERTS.reshape(-1, 2))
    scorer = Exam([Sample(lambda layer: steps, np.arange(2), None)], np.ones(1), 2, True, prices).layer(0)
    layout = default_layout(8, 8, 24)
    layout[:3, 2] = 7  # So that experts differ in their numbers of replicas.
    figures = scorer.figures(layout, Fleet.of(8, 24, 2, dispatch))
    return [each.mean() for each in (figures.balance, figures.compute_us, figures.traffic_us)]


def figures(case):
    return shard_figures(*case.split()) if " " in case else replica_figures(case)


@pytest.mark.parametrize("case", PINNED[1])
def test_modelled_figures_belong_to_the_version(case):
    assert figures(case) == pytest.approx(PINNED[COST_MODEL][case], rel=1e-5)
