import pytest

from placer.solve.pipeline import Candidates, Found


@pytest.mark.parametrize(
    ("searched_us", "fitting", "expected"),
    [
        ((8, 11), ["tp"], ["placer", "tp"]),  # 19 beats TP's 20, so each layer takes its best.
        ((9, 12), ["tp"], ["tp", "tp"]),  # 21 does not, so the lead in the first layer is taken for chance.
        ((9, 11), ["tp"], ["tp", "tp"]),  # A tie goes to the baseline.
        ((9, 12), [], ["placer", "tp"]),  # TP is within these layers' budgets, but not offered as a whole.
    ],
)
def test_the_search_must_lead_over_all_layers(searched_us, fitting, expected):
    layers = {
        layer: Candidates({}, ("tp", "placer"), {"tp": 10, "placer": time_us})
        for layer, time_us in enumerate(searched_us)
    }
    assert list(Found(layers, {"tp": "TP"}).choose(fitting).values()) == expected
