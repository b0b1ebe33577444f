import numpy as np
import pytest

from placer.cost.batches import Batches
from placer.solve.hedge import evened, fleeting_share

# Means of 60 and 40 differ with a variance of 100. Batches of 100 would vary by 24 from sampling, and vary by 49.
DRIFTING = np.array([[67, 33], [53, 47]])


def test_skew_is_fleeting_as_far_as_batches_vary_beyond_sampling():
    assert fleeting_share(DRIFTING, np.array([0, 0]), 100) == pytest.approx(25 / 125)


def test_more_workloads_leave_less_in_doubt():
    assert fleeting_share(np.tile(DRIFTING, (2, 1)), np.array([0, 0, 1, 1]), 100) == pytest.approx(12.5 / 112.5)


def test_steady_workloads_are_taken_as_they_are_however_they_differ():
    assert fleeting_share(np.array([[90, 10], [90, 10], [30, 70], [30, 70]]), np.array([0, 0, 1, 1]), 100) == 0


def test_evening_draws_loads_together_and_keeps_tokens_whole():
    experts = np.tile(np.array([0, 1, -1], np.int16), (100, 400, 1))
    batches = Batches(experts, np.zeros((100, 400), np.int32), experts[..., 1], np.full(100, 0.01))

    result = evened(batches, 4, 0.5, np.random.default_rng(0))

    # 200 tokens stay with experts 0 and 1, and 200 make 400 choices among all four.
    assert result.counts(4).mean(axis=0) == pytest.approx([300, 300, 100, 100], abs=3)
    assert (result.experts[..., 0] != result.experts[..., 1]).all() and (result.experts[..., 2] == -1).all()
    assert (result.picked == result.experts[..., 1]).all()
