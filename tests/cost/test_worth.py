import numpy as np
import pytest

from placer import Trace
from placer.cost.batches import Draw, Workload
from placer.cost.worth import batches_worth

SEQUENCES = np.arange(400) // 100


def worth(experts, in_runs, batch=10):
    return batches_worth(Trace(experts.reshape(-1, 1, 1), (0,), SEQUENCES), np.arange(400), batch, in_runs)


def test_tokens_that_are_mixed_alike_in_every_sequence_count_in_full():
    assert worth(np.arange(400) % 2, in_runs=False) == 40


def test_sequences_that_each_keep_to_one_expert_count_as_one_token_each():
    # Four sequences have three degrees of freedom.
    assert worth(SEQUENCES % 2, in_runs=False) == pytest.approx(3 / 10)
    assert worth(SEQUENCES % 2, in_runs=True, batch=100) == pytest.approx(4)


@pytest.mark.parametrize("phase", ["decode", "prefill"])
def test_the_error_matches_the_spread_over_fresh_traces(phase):
    rng, sequences, means, errors = np.random.default_rng(0), np.arange(2400) // 200, [], []
    for _ in range(150):
        odds = rng.dirichlet(np.full(8, 2), size=12).cumsum(axis=1)[sequences]
        experts = (rng.random((2400, 1)) > odds[:, :-1]).sum(axis=1).reshape(-1, 1, 1)
        draw = Draw.of([Workload(Trace(experts, (0,), sequences), np.arange(2400))], 32, 64, 1, rng, phase)
        load = draw.layer(0).counts(8)[:, :2].sum(axis=1).astype(float)
        means.append(load.mean())
        errors.append(draw.error(load))
    assert np.mean(errors) == pytest.approx(2 * np.std(means), rel=0.2)


def test_very_many_sequences_are_judged_by_a_sample():
    # The ten tokens of a sequence all choose alike, so 50,000 tokens are worth 5,000, or 50 batches of 100.
    ids = np.random.default_rng(0).integers(8, size=5000).repeat(10)
    trace = Trace(ids.reshape(-1, 1, 1), sequence_ids=np.arange(50_000) // 10)
    assert batches_worth(trace, np.arange(50_000), 100, False) == pytest.approx(50, rel=1e-3)


def test_one_held_out_sequence_is_no_surer_than_the_others_show():
    # Each of eight sequences sticks to its own expert, so all of one is worth about one token, however it is cut.
    labels = np.arange(8).repeat(1000)
    trace = Trace(labels.reshape(-1, 1, 1), sequence_ids=labels)
    assert batches_worth(trace, np.arange(1000), 1, False) == pytest.approx(7 / 8)
