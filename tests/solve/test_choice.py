import pytest

from placer.solve.pipeline import Candidates, Found


@pytest.mark.parametrize(
    ("searched_us", "fitting", "expected"),
    [
        ((7, 12), ["tp"], ["placer", "tp"]),  # The search leads by 0.5 on average, and TP by 2 in the second layer.
        ((5, 11), ["tp"], ["placer", "placer"]),  # A lead of 1 there does not outweigh the mean one of 2.
        ((9, 12), ["tp"], ["tp", "tp"]),  # The search trails on average, so its lead in one layer is chance.
        ((9, 11), ["tp"], ["tp", "tp"]),  # A tie goes to the baseline.
        ((8, 13), [], ["placer", "tp"]),  # TP is within these layers' budgets, but not offered as a whole.
    ],
)
def test_a_layer_is_judged_with_all_the_others(searched_us, fitting, expected):
    layers = {
        layer: Candidates({}, ("tp", "placer"), {"tp": 10, "placer": time_us})
        for layer, time_us in enumerate(searched_us)
    }
    assert list(Found(layers, {"tp": "TP"}).choose(fitting).values()) == expected
