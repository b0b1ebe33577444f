import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import placer
from placer.core.loads import Loads
from placer.cost.stand_in import stand_in


def counts_of(ids, num_experts):
    return [np.bincount(ids[:, layer].ravel(), minlength=num_experts).tolist() for layer in range(ids.shape[1])]


def test_short_steps_are_kept_exactly():
    steps = [[[3, 2, 1, 0], [0, 0, 3, 3]], [[1, 0, 0, 1], [1, 1, 0, 0]]]
    trace = stand_in(Loads(np.array(steps)), top_k=2)
    assert trace.step_ids.tolist() == [0, 0, 0, 1]
    assert [counts_of(trace.topk_ids[trace.step_ids == step], 4) for step in (0, 1)] == steps


def test_no_co_activation_is_made_up():
    """With two of four equal experts, each of the six pairs is as likely as any other."""
    ids = stand_in(Loads(np.full((1, 1, 4), 10**6)), top_k=2).topk_ids[:, 0]
    _, pairs = np.unique(np.sort(ids), axis=0, return_counts=True)
    assert np.allclose(pairs / len(ids), [1 / 6] * 6, atol=0.012)


@given(st.lists(st.sampled_from([0, 1, 7, 10**9]), min_size=20, max_size=20).filter(any), st.integers(1, 5))
def test_any_counts_give_tokens_that_a_router_could_have(counts, top_k):
    ids = stand_in(Loads(np.reshape(counts, (2, 2, 5))), top_k).topk_ids
    assert ids.shape[1:] == (2, top_k)
    assert (np.diff(np.sort(ids.astype(int))) > 0).all()


def test_totals_are_in_sample_and_steps_are_held_out(make_model):
    model, options = make_model(num_layers=1), placer.Options(effort="quick", batch=40)
    hardware = placer.Hardware(topology="mesh:1x2", tflops=1, tile=500)
    # Steps use experts 0 and 1 or else 2 and 3, so each node needs one of each pair: 40 tokens at 3 us.
    steps = np.repeat([[[40, 40, 0, 0]], [[0, 0, 40, 40]]] * 4, 8, axis=0)
    by_step, totals = (
        placer.solve(Loads(counts), model, hardware, options).evaluation for counts in (steps, steps.sum(0)[None])
    )
    assert (by_step.workloads[0].basis, by_step.plan.compute_us) == ("held-out", pytest.approx(120, rel=0.005))
    assert (totals.workloads[0].basis, totals.workloads[0].generated) == ("in-sample", True)
