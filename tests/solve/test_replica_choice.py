import numpy as np
import pytest

from placer.cost.replicas.demand import Sample
from placer.cost.replicas.score import Exam
from placer.solve.replicas.choice import Results, choose

STEPS = 4
EXAM = Exam([Sample(None, np.arange(STEPS), lambda: STEPS)], np.ones(1), 1, False, None)
# With 4 steps, each of these patterns has a standard error of 1 / sqrt(3) = 0.58. In turn, they cancel over layers.
NOISE = np.array([[1, -1, 1, -1], [-1, 1, -1, 1]])


def winners(leads, noise, num_searched=1, held_out=True):
    """The second placement leads the first by so much in each layer."""
    layers = {
        layer: Results(
            {"first": np.full(STEPS, 10.0), "second": 10 - lead + noise(layer)}, np.full(STEPS, 1 / STEPS), num_searched
        )
        for layer, lead in enumerate(leads)
    }
    return list(choose(layers, EXAM, held_out).values())


def test_a_lead_that_no_layer_shows_clearly_wins_when_all_show_it():
    assert winners([0.3, 0.1, -0.1, 0.5], lambda layer: NOISE[layer % 2]) == ["second"] * 4


def test_a_lucky_layer_does_not_win_against_the_others():
    # The leads' variance is 0.25, less than the noise of 1 / 3, so all are taken to be their mean of -0.5.
    assert winners([-0.75, -0.75, -0.75, 0.25], lambda layer: NOISE[layer % 2], num_searched=2) == ["first"] * 4


def test_layers_that_differ_by_more_than_the_noise_choose_for_themselves():
    assert winners([-5, 5, -5, 5], lambda layer: NOISE[layer % 2]) == ["first", "second"] * 2


@pytest.mark.parametrize(
    ("lead", "num_searched", "held_out", "winner"),
    [(0.55, 1, True, "first"), (0.6, 1, True, "second"), (0.1, 2, True, "second"), (0.1, 1, False, "second")],
)
def test_only_a_baseline_on_held_out_steps_must_lead_by_a_standard_error(lead, num_searched, held_out, winner):
    assert winners([lead] * 2, lambda layer: NOISE[0], num_searched, held_out) == [winner] * 2
