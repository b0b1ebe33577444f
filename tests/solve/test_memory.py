import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from placer import Hardware, InputError
from placer.cost.prices import Prices
from placer.solve.memory import layer_budgets, relieve


def budgets(model, memory_cap=None, **hardware):
    chip = Hardware(topology="mesh:1x3", tile=500, **hardware)
    return layer_budgets(model, chip, memory_cap, len(model.moe_layers), Prices.of(model, chip))


def test_a_capacity_that_is_met_exactly_is_shared_out_without_loss(make_model):
    # Three layers of four 3 MB experts on three nodes of 12 MB: in each layer, another node takes two.
    shares = budgets(make_model(num_layers=3), memory_capacity=0.012)
    assert shares.sum(axis=0).tolist() == shares.sum(axis=1).tolist() == [4, 4, 4]


def test_too_little_capacity_names_what_is_needed(make_model):
    with pytest.raises(InputError, match=r"needs 0\.012 GB"):
        budgets(make_model(num_layers=3), memory_capacity=0.0119)


def test_a_cap_that_whole_tiles_cannot_meet_names_one_that_they_can(make_model):
    # Eight experts on three nodes put three on one: 9 / 8 of the mean.
    with pytest.raises(InputError, match=r"at least 1\.125"):
        budgets(make_model(), memory_cap=1.1)
    assert budgets(make_model(), memory_cap=1.125).sum(axis=0).tolist() == [3, 3, 3]


@given(st.integers(0, 999), st.integers(0, 3))
def test_relieve_meets_any_budget_that_is_large_enough(seed, slack):
    rng = np.random.default_rng(seed)
    tiles = rng.multinomial(10, rng.dirichlet(np.full(5, 0.3)), size=4)
    budget = rng.multinomial(40 + slack, np.full(5, 0.2))
    relieve(tiles, budget)
    assert (tiles.sum(axis=0) <= budget).all() and (tiles.sum(axis=1) == 10).all() and (tiles >= 0).all()
