from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from placer import Trace
from placer.cost.batches import Draw, Workload
from placer.cost.split import Split


def constant(expert, tokens=1000):
    return Trace(np.full((tokens, 1, 1), expert))


def draw(workloads, num_batches, batch, num_nodes=4, **settings):
    return Draw.of(workloads, num_batches, batch, num_nodes, np.random.default_rng(0), **settings)


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=30).filter(lambda lengths: sum(lengths) >= 512))
def test_every_token_is_in_exactly_one_part_and_no_part_is_empty(lengths):
    trace = replace(constant(0, sum(lengths)), sequence_ids=np.repeat(np.arange(len(lengths)), lengths))
    split = Split.of(trace)
    assert np.array_equal(np.sort(np.concatenate([split.fit, split.validation, split.test])), np.arange(sum(lengths)))
    assert min(len(split.validation), len(split.test)) > 0
    assert len(split.fit) >= 0.4 * sum(lengths)


def test_sequences_stay_whole_even_when_interleaved():
    sequences = np.arange(2000) % 20
    split = Split.of(replace(constant(0, 2000), sequence_ids=sequences))
    assert [len(set(sequences[part])) for part in (split.fit, split.validation, split.test)] == [14, 3, 3]


@pytest.mark.parametrize(("tokens", "in_sample"), [(511, True), (512, False)])
def test_short_traces_are_in_sample(tokens, in_sample):
    assert Split.of(constant(0, tokens)).in_sample is in_sample


def test_a_batch_comes_from_one_workload_and_workloads_count_by_weight_not_length():
    workloads = [Workload(constant(0, 10), np.arange(10), 3), Workload(constant(1), np.arange(1000), 1)]
    batches = draw(workloads, 7, 16).layer(0)
    counts = batches.counts(2)
    assert set(map(tuple, counts.tolist())) == {(16, 0), (0, 16)}
    assert batches.weights @ counts == pytest.approx([12, 4])


@pytest.mark.parametrize("settings", [{}, {"drift": 1.0}, {"drift": 0.5}, {"phase": "prefill"}])
def test_batches_use_only_the_tokens_given(settings):
    assert (draw([Workload(constant(0), np.arange(1, 1000, 3))], 20, 64, **settings).tokens % 3 == 1).all()


def test_prefill_takes_runs():
    tokens = draw([Workload(constant(0), np.arange(1000))], 20, 64, phase="prefill").tokens
    assert (np.diff(tokens) % 1000 == 1).all()


@pytest.mark.parametrize(("batch", "expected"), [(8, {2}), (6, {1, 2}), (2, {0, 1})])
def test_homes_are_even(batch, expected):
    homes = draw([Workload(constant(0), np.arange(1000))], 30, batch).homes
    assert {int(count) for row in homes for count in np.bincount(row, minlength=4)} == expected
    assert set(homes.ravel()) == {0, 1, 2, 3}


def test_drift_widens_every_other_batch_along_the_traces_own_changes():
    halves = [Workload(Trace(np.repeat([0, 1], 5000).reshape(-1, 1, 1)), np.arange(10_000))]
    steady, mixed = (draw(halves, 1000, 100, drift=drift).layer(0).counts(2)[:, 0] for drift in (0, 1))
    # A fair coin 100 times deviates by 5. Three passages, each from one half, add about 50 / sqrt(3).
    assert [steady.std(), mixed[::2].std(), mixed[1::2].std()] == pytest.approx([5, 29, 5], rel=0.1)


def test_error_is_two_standard_errors_within_workloads():
    both = draw([Workload(constant(0), np.arange(9)), Workload(constant(1), np.arange(9))], 4, 1)
    values = np.zeros(4)
    values[both.workload == 0], values[both.workload == 1] = [1, 3], [100, 100]
    # The first workload's variance is 2, over two batches and nine tokens. It counts half, and the gap between
    # workloads is no error.
    assert both.error(values) == pytest.approx(np.sqrt(2 / 2 + 2 / 9))
