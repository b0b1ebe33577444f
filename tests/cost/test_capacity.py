import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from placer import InputError, Trace
from placer.cost.batches import Draw, Workload
from placer.cost.capacity import DROPPED, Capacity
from placer.cost.capacity_report import Losses, count_messages

X = DROPPED
# Four tokens choose two of four experts each, so an even share is two.
CHOICES = [[1, 0], [0, 1], [0, 2], [0, 1]]


def serve(choices, capacity, scores=None):
    scores = None if scores is None else np.array(scores, np.float16)[:, None]
    trace = Trace(np.array(choices)[:, None], scores=scores)
    return capacity.queue(trace, 0, np.arange(len(choices))[None]).route(capacity)[0]


@pytest.mark.parametrize(
    ("factor", "group_size", "num_experts", "top_k", "places"),
    [
        (1, 1024, 2048, 2, 1),  # GShard's largest layer.
        (1.25, 512, 8, 2, 160),
        (1, 10, 8, 2, 3),  # 2.5 is rounded up.
        (1.1, 100, 4, 2, 55),  # Floating point would make it 56.
        (0.01, 1, 64, 1, 1),
    ],
)
def test_places(factor, group_size, num_experts, top_k, places):
    assert Capacity(factor, group_size, num_experts, top_k).places == places


def test_first_choices_go_before_an_earlier_tokens_second():
    # Expert 0 is filled by the first choices of tokens 1 and 2, and expert 1 by token 0's first and token 1's second.
    capacity = Capacity(1, 4, 4, 2)
    served = serve(CHOICES, capacity)
    assert served.tolist() == [[1, X], [0, 1], [0, 2], [X, X]]
    # 3 of 8 choices are lost, and token 3 loses both. The 5 served fill 5 of 4 * 2 places.
    assert Losses.of(np.array([CHOICES]), served[None], capacity) == Losses(3 / 8, 0, 1 / 4, 3 / 8, [1 / 4, 2 / 4])


def test_every_group_starts_afresh_and_a_short_one_is_padded():
    capacity = Capacity(1, 2, 2, 1)
    served = serve([[0]] * 5, capacity)
    assert served.ravel().tolist() == [0, X, 0, X, 0]
    assert Losses.of(np.zeros((1, 5, 1)), served[None], capacity).padding == 3 / 6


def test_overflow_takes_the_best_expert_that_still_has_room():
    # One place is left at expert 2, and two at expert 3. Token 3's first choice goes first, and takes the one at 2,
    # which token 0 would have liked too. Token 0 then takes 3, and so does token 3's second choice.
    scores = [[3, 4, 2, 1], [4, 3, 2, 1], [4, 2, 3, 1], [4, 3, 2, 1]]
    capacity = Capacity(1, 4, 4, 2, "next-best")
    served = serve(CHOICES, capacity, scores)
    assert served.tolist() == [[1, 3], [0, 1], [0, 2], [2, 3]]
    assert Losses.of(np.array([CHOICES]), served[None], capacity) == Losses(0, 3 / 8, 0, 0, [0, 0])


def test_overflow_is_dropped_rather_than_sent_to_an_expert_twice():
    # Expert 2 has two places, but token 2 can use only one of them.
    served = serve([[0, 1]] * 3, Capacity(1, 3, 3, 2, "next-best"), [[3, 2, 1]] * 3)
    assert served.tolist() == [[0, 1], [0, 1], [2, X]]


def test_scores_that_cannot_be_ranked_are_refused_only_where_they_are_needed():
    trace = Trace(np.array([[[0]]]), scores=np.array([[[1, np.nan]]], np.float16))
    Capacity(1, 1, 2, 1).require_routable(trace)
    with pytest.raises(InputError, match="score nan for expert 1"):
        Capacity(1, 1, 2, 1, "next-best").require_routable(trace)


def plainly(choices, scores, capacity):
    """The rule, one choice at a time."""
    served = np.full_like(choices, X)
    for first in range(0, len(choices), capacity.group_size):
        group = range(first, min(first + capacity.group_size, len(choices)))
        line = [(token, rank) for rank in range(capacity.top_k) for token in group]
        room = [capacity.places] * capacity.num_experts
        for rerouting in (False, True) if capacity.overflow == "next-best" else (False,):
            for token, rank in line:
                for expert in np.argsort(-scores[token]) if rerouting else [choices[token, rank]]:
                    if served[token, rank] == X and room[expert] and expert not in served[token]:
                        served[token, rank] = expert
                        room[expert] -= 1
    return served


@given(
    st.integers(1, 9), st.integers(1, 4), st.integers(1, 40), st.integers(1, 20), st.floats(0.1, 3),
    st.sampled_from(["drop", "next-best"]), st.integers(0, 99),
)  # fmt: skip
def test_tokens_are_conserved(num_experts, top_k, tokens, group_size, factor, overflow, seed):
    top_k, rng = min(top_k, num_experts), np.random.default_rng(seed)
    ranking = np.argsort(rng.gumbel(size=(tokens, num_experts)) + np.arange(num_experts) / 2)
    choices, scores = ranking[:, :top_k], -np.argsort(ranking)
    capacity = Capacity(factor, group_size, num_experts, top_k, overflow)
    served = serve(choices, capacity, scores)
    assert served.tolist() == plainly(choices, scores, capacity).tolist()

    groups = np.split(served, range(group_size, tokens, group_size))
    taken = np.array([np.bincount(group[group != X], minlength=num_experts) for group in groups])
    assert taken.max() <= capacity.places
    losses = Losses.of(choices[None], served[None], capacity)
    assert taken.sum() + losses.dropped * choices.size == pytest.approx(choices.size)
    assert (1 - losses.padding) * taken.size * capacity.places == pytest.approx(taken.sum())
    assert (served == choices).mean() + losses.rerouted + losses.dropped == pytest.approx(1)


@pytest.mark.parametrize(("num_experts", "group_size"), [(8192, 16), (3, 50_000), (64, 1000)])
def test_many_groups_keep_what_their_counts_allow(num_experts, group_size):
    choices = np.random.default_rng(0).zipf(1.3, (100_000, 1)) % num_experts
    capacity = Capacity(1, group_size, num_experts, 1)
    kept = (serve(choices, capacity) != X).reshape(-1, group_size).sum(axis=1)
    counts = [np.unique(group, return_counts=True)[1] for group in choices.reshape(-1, group_size)]
    assert kept.tolist() == [np.minimum(each, capacity.places).sum() for each in counts]


def test_drawn_batches_count_only_what_is_served():
    workload = Workload(Trace(np.array([[[0, 1]]] * 8)), np.arange(8), capacity=Capacity(1, 4, 4, 2))
    batches = Draw.of([workload], 3, 8, 2, np.random.default_rng(0)).layer(0)
    assert batches.counts(4).tolist() == [[4, 4, 0, 0]] * 3  # Two places in each of two groups.
    assert batches.chosen.tolist() == [[[0, 1]] * 8] * 3


def test_a_token_is_sent_once_to_each_other_node_that_serves_it():
    holds = np.array([[1, 1, 0], [0, 1, 0], [0, 0, 1]], bool)
    served, homes = np.array([[[0, 1], [0, 2], [X, 2], [X, X]]]), np.array([[0, 1, 0, 1]])
    assert count_messages(holds, served, homes).tolist() == [1 + 2 + 1 + 0]
