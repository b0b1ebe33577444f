import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from placer import Hardware
from placer.core.evidence import Evidence, Rung, WorkloadEvidence, pack_shares, unpack_shares
from placer.cost.prices import Prices
from placer.jobs.check.compare import Comparison
from placer.jobs.check.drift import find_drift
from placer.jobs.check.expect import Stored
from placer.jobs.check.verdict import decide
from placer.jobs.evidence.pools import cut_tokens, variance_of_mean
from placer.jobs.evidence.probe import Reading
from placer.jobs.evidence.record import gains_at
from placer.jobs.evidence.shards import reference


def stored(*shares, rows=(0,), **changes):
    count = len(shares[0])
    fields = {"gain": 1.0, "error": 0.0, "errors": (0.0,) * count} | changes
    workloads = tuple(
        WorkloadEvidence(
            unit="tokens", basis="held-out", degrees=15, gains=(1.0,) * count, curve=(), share_noise=(0.0,) * count,
            shares=pack_shares(np.array(each, float)), **fields,
        )
        for each in shares
    )  # fmt: skip
    evidence = Evidence(
        cost_model=1, reference="tp", objective="us", stages=(), layers=tuple(range(count)), workloads=workloads
    )
    return Stored(evidence, np.array(rows))


@pytest.mark.parametrize(
    ("regression", "margin", "verdict"),
    [
        (2.0, 0.0, "passed"),  # At the limit.
        (2.01, 0.0, "failed"),
        (2.2, 2.4, "passed"),  # Within the noise, and at most 4.6.
        (3.0, 3.0, "undecided"),  # Within the noise, and maybe 6.
        (3.1, 3.0, "failed"),
        (0.0, 5.0, "passed"),  # Just rules out 5.
        (0.0, 5.1, "undecided"),
        (-9.0, 12.0, "passed"),
        (50.0, None, "undecided"),
    ],
)
def test_noise_neither_fails_nor_passes_a_plan(regression, margin, verdict):
    assert decide(regression, margin, 2.0) == verdict


def test_the_margin_is_students_and_layers_share_one_chance():
    ones = np.ones(3)
    margin = Comparison(ones, ones, ones, 1e-4 * ones, 10 * ones).margin
    # From a table of t with 10 degrees: 3.169 at 99.5 %, and 3.581 at 99.75 % for each of two layers.
    assert margin == pytest.approx([0.03581, 0.03581, 0.03169], abs=1e-5)


def test_a_reading_is_paired():
    # Batches differ threefold, but the plan always takes half: that is no noise at all.
    reading = Reading.of(np.array([[[1.0, 3.0]], [[2.0, 6.0]]]))
    assert reading.gain == pytest.approx([2, 2])
    assert reading.variance == pytest.approx([0, 0])


def test_variance_of_a_mean():
    # The values' variance is (4 + 0 + 4) / 2, and there are three.
    assert variance_of_mean(np.array([1.0, 3.0, 5.0]), np.array([7, 7, 7])) == pytest.approx(4 / 3)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=60), st.integers(0, 9))
def test_pieces_hold_each_token_once_and_keep_sequences_whole(sizes, seed):
    labels = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), sizes))
    pieces, alike = cut_tokens(np.arange(len(labels)), labels)
    assert sorted(np.concatenate(pieces)) == list(range(len(labels)))
    assert all(map(len, pieces)) and len(pieces) <= 16 and alike >= 1
    if len(sizes) >= 4 and 2 * max(sizes) <= sum(sizes):
        assert sum(len(set(labels[each])) for each in pieces) == len(sizes)


def test_pieces_shorter_than_a_passage_count_for_less():
    pieces, alike = cut_tokens(np.arange(256), None)
    assert (len(pieces), alike) == (4, 4)


@given(st.lists(st.floats(0.05, 1), min_size=1, max_size=64))
def test_shares_survive_packing(loads):
    shares = np.array([loads, np.zeros(len(loads))]) / sum(loads)
    assert unpack_shares(pack_shares(shares)) == pytest.approx(shares, rel=0.025)


def test_gains_are_read_off_the_curve():
    curve = [Rung(0, (2.0, 1.5)), Rung(4, (1.0, 1.5))]
    assert gains_at(curve, 1).tolist() == [1.75, 1.5]


def test_an_input_is_matched_with_the_workloads_that_it_resembles():
    plan = stored([[1, 0, 0, 0]], [[0, 1, 0, 0]], [[0, 0, 1, 0]])
    assert plan.blend(np.array([[0.01, 0.99, 0, 0]])).tolist() == [0, 1, 0]
    assert plan.blend(np.array([[0.25, 0, 0.75, 0]])) == pytest.approx([0.25, 0, 0.75])
    assert plan.blend(np.array([[0, 0, 0, 1.0]])).sum() == 1


@pytest.mark.parametrize(("rows", "variance"), [((0, 1, 2, 3), 0.01), ((0, 1), 0.02), ((2,), 0.04)])
def test_fewer_layers_have_a_larger_error(rows, variance):
    # Four independent layers with a variance of 0.04 each.
    plan = stored([[1]] * 4, rows=rows, error=0.2, errors=(0.4,) * 4)
    assert plan.variance(plan.evidence.workloads[0])[-1] == pytest.approx(variance)


def test_drift_must_be_large_and_beyond_the_noise():
    fitted = np.full((3, 4), 0.25)
    now = fitted + np.array([[0.1], [0.1], [0.01]]) * [0, 1, 0, -1]
    clear, noisy, slight = find_drift(fitted, now, np.array([1e-4, 1e-2, 0]))
    assert (clear.drifted, noisy.drifted, slight.drifted) == (True, False, False)
    assert clear.moved_percent == 10
    assert {(each.expert, each.fitted_percent, each.now_percent) for each in clear.experts} == {
        (1, 25, 35),
        (3, 25, 15),
    }
    assert noisy.experts == []


def test_the_reference_deals_tiles_round_the_nodes(make_model):
    prices = Prices.of(make_model(width=192, num_experts=3), Hardware(topology="mesh:2x2"))
    shards = reference(prices, [0], {0: (2, 3, 0)})[0]
    assert (shards.columns(4) // 64).tolist() == [[1, 1, 1, 0], [1, 1, 0, 1], [1, 0, 1, 1]]
    assert shards.leaders.tolist() == [2, 3, 0]
