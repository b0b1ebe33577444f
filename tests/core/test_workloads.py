"""Matching traces and loads with a model."""

import numpy as np
import pytest

from placer import InputError, Trace
from placer.core.loads import Loads

IDS = np.array([[[0, 1], [2, 3], [3, 0]], [[1, 0], [1, 2], [0, 2]]])
COUNTS = np.array([[[9, 9, 9, 9], [0, 1, 2, 1], [2, 0, 1, 1]]])


@pytest.fixture
def model(make_model):
    return make_model(num_layers=3, moe_layers=(1, 2), num_mtp_layers=1)


@pytest.mark.parametrize(
    ("rows", "layer_ids"), [([0, 1, 2], None), ([1, 2], None), ([2, 1], (2, 1)), ([1, 2, 0], (1, 2, 3))]
)
def test_only_the_moe_layers_are_kept_in_order(model, rows, layer_ids):
    trace = Trace(IDS[:, rows], layer_ids).for_model(model)
    assert (trace.topk_ids.tolist(), trace.layers, trace.model) == (IDS[:, 1:].tolist(), (1, 2), model)
    loads = Loads(COUNTS[:, rows], layer_ids).for_model(model)
    assert (loads.counts.tolist(), loads.layers, loads.model) == (COUNTS[:, 1:].tolist(), (1, 2), model)


def test_scores_and_predictions_follow_their_layers(model):
    scores = np.arange(24.0).reshape(2, 3, 4)
    trace = Trace(IDS, scores=scores, predicted_ids=IDS[::-1], step_ids=np.array([4, 5])).for_model(model, [2])
    assert trace.scores.tolist() == [[[8, 9, 10, 11]], [[20, 21, 22, 23]]]
    assert (trace.predicted_ids.tolist(), trace.step_ids.tolist()) == ([[[0, 2]], [[3, 0]]], [4, 5])


@pytest.mark.parametrize(
    ("trace", "message"),
    [
        (Trace(IDS[:, :1]), "it has 1 layers, and the model 3, of which 2 are MoE"),
        (Trace(IDS[:, :1], (1,)), "lacks 1 of the 2 MoE layers needed for tiny, starting with layer 2"),
        (Trace(IDS, (1, 2, 4)), "its layers are 1 to 4"),
        (Trace(IDS[:, :, :1]), "tokens choose 1 experts here and 2 in the model"),
        (Trace(IDS + 1), "Ids start at 0"),
        (Trace(IDS * 2), "its highest expert id is 6, of 4 experts"),
        (Trace(np.tile([0, 1], (1000, 2, 1))), "its highest expert id is 1, of 4 experts"),
        (Trace(np.array([[[0, 1], [2, 3]], [[0, 1], [2, 2]]])), "token 1 chooses an expert twice in layer 2"),
        (Loads(np.ones((1, 2, 6), int)), "it counts 6 experts a layer, and the model has 4"),
    ],
)
def test_workloads_of_another_model_are_refused(model, trace, message):
    with pytest.raises(InputError, match=message):
        trace.for_model(model)


def test_an_idle_layer_is_kept(model):
    loads = Loads(COUNTS * np.array([0, 0, 1])[:, None]).for_model(model)
    assert (loads.layers, loads.idle_layers) == ((1, 2), (1,))
