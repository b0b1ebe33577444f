import json

import numpy as np
import pytest

import placer
from placer import Trace
from placer.core.loads import Loads

# Experts 0 and 1 go together in the first half; the second half has 0 with 2, and 2 with 3.
CHOSEN = np.array([[0, 1], [1, 0], [0, 2], [3, 2]])
STEPS = np.array([[6, 2, 0, 0], [4, 4, 0, 0], [2, 2, 4, 0], [2, 0, 6, 0]])


def summary_of(workload, model=None):
    (summary,) = placer.inspect(workload, model).workloads
    return summary


def test_a_trace():
    summary = summary_of(Trace(CHOSEN[:, None], (5,), sequence_ids=np.array([7, 7, 9, 9])))
    assert (summary.tokens, summary.sequences, summary.steps, summary.top_k) == (4, 2, None, 2)
    (layer,) = summary.layers
    assert (layer.layer, layer.loads, layer.hottest_expert, layer.unused_experts) == (5, [3, 2, 2, 1], 0, 0)
    assert (layer.skew, layer.step_skew) == (1.5, None)
    # By chance, 3/4 * 2/4 * (1/2) * (4/3) = 1/4 of the tokens would choose both.
    assert (layer.pair.experts, layer.pair.share, layer.pair.lift) == ((0, 1), 0.5, pytest.approx(2))
    assert layer.drift == 0.75  # From [2, 2, 0, 0] to [1, 0, 2, 1].


def test_a_steady_trace_drifts_only_by_its_noise(make_model, make_trace):
    layers = summary_of(make_trace(make_model(num_experts=64, top_k=8, num_layers=8), 4000)).layers
    drift, noise = np.mean([(layer.drift, layer.drift_noise) for layer in layers], axis=0)
    assert drift == pytest.approx(noise, rel=0.15)


def test_recorded_steps_and_dense_layers_of_a_trace():
    summary = summary_of(Trace(np.stack([0 * CHOSEN, CHOSEN], axis=1), step_ids=np.array([8, 8, 8, 3])))
    assert (summary.steps, summary.idle_layers, [layer.layer for layer in summary.layers]) == (2, [0], [1])
    assert summary.layers[0].step_skew == 2  # 3 over 1.5, and 1 over 0.5


def test_steps_of_unequal_size_count_equally():
    # Of 4 experts. Step 7 has loads 3, 2, 1, 0 against a mean of 1.5, and step 2 has 0, 0, 1, 1 against 0.5.
    trace = Trace(np.array([[[0, 1]], [[0, 1]], [[2, 0]], [[3, 2]]]), step_ids=np.array([7, 7, 7, 2]))
    assert placer.inspect(trace).workloads[0].layers[0].step_skew == pytest.approx((3 / 1.5 + 1 / 0.5) / 2)


def test_one_token_of_top_1_has_no_pair_or_drift():
    (layer,) = summary_of(Trace(np.array([[[1]]]))).layers
    assert (layer.pair, layer.drift, layer.loads) == (None, None, [0, 1])


@pytest.mark.parametrize("scale", [1, 8])
def test_steps_of_loads_whatever_their_scale(scale):
    summary = summary_of(Loads(scale * np.stack([0 * STEPS, STEPS], axis=1)))
    assert (summary.tokens, summary.steps, summary.choices, summary.idle_layers) == (None, 4, 32 * scale, [0])
    (layer,) = summary.layers
    assert (layer.skew, layer.step_skew, layer.unused_experts, layer.pair) == (14 / 8, (3 + 2 + 2 + 3) / 4, 1, None)
    assert layer.drift == 10 / 16  # From [10, 6, 0, 0] to [4, 2, 10, 0].
    assert layer.drift_noise == 2 / 16  # Between [8, 4, 4, 0] and [6, 4, 6, 0].


def test_a_trace_and_loads_are_compared():
    loads = Loads(np.array([[[1, 1, 1, 5]]]), name="totals")
    (difference,) = placer.inspect([Trace(CHOSEN[:, None]), loads]).differences
    assert (difference.first, difference.second, difference.drift) == ("trace", "totals", 0.5)


def steady_steps():
    return np.random.default_rng(0).multinomial(512, np.arange(1, 33) / 528, (40, 3))


def test_small_and_large_steps_are_not_suspicious():
    steps = steady_steps()
    steps[5], steps[9] = np.arange(32) < 2, steps[:20].sum(axis=0)
    assert summary_of(Loads(steps)).warnings == []


def test_warm_up_steps_are_pointed_out():
    steps = steady_steps()
    steps[:2, :, :2] += 400
    (warning,) = summary_of(Loads(steps)).warnings
    assert "steps 0, 1:" in warning
    assert "--skip-steps 2." in warning


def test_totals_of_padding_are_pointed_out():
    (warning,) = summary_of(Loads(np.where(np.arange(32) < 8, 500, 1)[None, None])).warnings
    assert "counted, in the totals" in warning


def test_tokens_counted_by_every_rank_are_pointed_out():
    (warning,) = summary_of(Loads(8 * steady_steps())).warnings
    assert "multiple of 8" in warning


def test_the_command_says_what_loads_cannot_tell(placer_command, tmp_path):
    (tmp_path / "dump.json").write_text(json.dumps({"logical_count": [[0, 0], [3, 1]]}))
    printed = placer_command("inspect", "dump.json").stdout
    assert "dump.json: loads of 4 choices a layer, from sglang" in printed
    assert ["1", "1.50x", "0", "0"] in [line.split() for line in printed.splitlines()]
    for statement in ("Co-activation is unknown", "Drift is unknown", "without any token: 0."):
        assert statement in printed
    (summary,) = json.loads(placer_command("inspect", "dump.json", "--json").stdout)["workloads"]
    assert summary["layers"][0]["loads"] == [3, 1]


def test_the_command_on_the_sample(placer_command):
    printed = placer_command("inspect", "sample").stdout
    assert "24 MoE layers, 32 experts, top-8" in printed
    assert "Over chance" in printed
    assert "unknown" not in printed
