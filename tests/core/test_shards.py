import numpy as np
import pytest

from placer import InputError
from placer.core.shards import Shards


def test_tiles_become_ranges_with_the_leader_first_and_a_short_last_tile():
    shards = Shards.from_tiles(np.array([[1, 0, 2], [0, 3, 0]]), np.array([2, 1]), tile=4, width=10)
    rows = np.column_stack([shards.expert, shards.node, shards.start, shards.stop]).tolist()
    assert rows == [[0, 2, 0, 8], [0, 0, 8, 10], [1, 1, 0, 10]]
    assert shards.leaders.tolist() == [2, 1]
    assert shards.columns(3).tolist() == [[2, 0, 8], [0, 10, 0]]


@pytest.mark.parametrize(
    "rows",
    [
        pytest.param([[0, 0, 0, 4], [0, 1, 5, 8]], id="gap"),
        pytest.param([[0, 0, 0, 5], [0, 1, 4, 8]], id="overlap"),
        pytest.param([[0, 0, 0, 8], [1, 1, 0, 7]], id="too narrow"),
        pytest.param([[0, 0, 0, 8], [2, 1, 0, 8]], id="missing expert"),
        pytest.param([[0, 0, 0, 8], [0, 1, 8, 8]], id="empty shard"),
        pytest.param([[0, -1, 0, 8]], id="negative node"),
    ],
)
def test_shards_must_cover_every_expert_exactly(rows):
    with pytest.raises(InputError):
        Shards(*np.array(rows).T)
