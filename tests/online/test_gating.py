from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from placer import Gating, Hardware, InputError, Model, Trace
from placer.core.shards import Shards
from placer.cost.batches import Batches, Draw, Workload
from placer.cost.prices import Prices
from placer.cost.timing import Timer
from placer.cost.traffic import link_loads, meeting_nodes
from placer.online.gating import DrawnScores, Scores, gate
from placer.online.gating_fidelity import Fidelity

RULES = st.sampled_from(["placer", "paper", "paper-streaming"])
PENALTIES = st.sampled_from([0, 0.02, 0.3, 2, 1000])


@st.composite
def cases(draw, biased=False, groups=1):
    """A random layer. A `biased` router passes over some high scores, and has ties and zeros among them."""
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    num_experts, top_k, size = draw(st.sampled_from([4, 16])), draw(st.integers(2, 4)), draw(st.sampled_from([1, 5, 9]))
    model = Model(
        name="tiny", hidden=1000, width=256, num_experts=num_experts, top_k=top_k, num_layers=1, moe_layers=(0,),
        num_groups=groups,
    )  # fmt: skip
    hardware = Hardware(
        topology=draw(st.sampled_from(["mesh:2x3", "torus:3x3", "fat-tree:2x2x2", "mesh:1x1", "mesh:5x14"])),
        memory_bandwidth=draw(st.sampled_from([2000, 1e6])),
        link_bandwidth=10,
    )
    prices = Prices.of(model, hardware, draw(st.sampled_from(["physical", "hd-moe"])))
    tiles = np.array([rng.multinomial(4, rng.dirichlet([0.3] * prices.num_nodes)) for _ in range(num_experts)])
    shards = Shards.from_tiles(tiles, tiles.argmax(axis=1), 64, 256)
    scores = rng.dirichlet(np.full(num_experts, 3), (2, size)).astype(np.float32)
    experts = np.argsort(-scores - biased * rng.normal(0, 0.05, num_experts), axis=2)[..., :top_k].astype(np.int16)
    if biased:
        scores = np.floor(scores * 32) / 32
        np.put_along_axis(scores, experts[..., :1], 0.5, axis=2)
    homes = rng.integers(prices.num_nodes, size=(2, size), dtype=np.int32)
    batches = Batches(experts, homes, experts[..., -1].copy(), np.array([0.25, 0.75]))
    known = Scores(scores, rng.integers(20, size=(2, size)))
    return SimpleNamespace(batches=batches, scores=known, shards=shards, prices=prices, model=model)


@given(cases(biased=True), RULES, st.integers(0, 1))
def test_zero_penalties_reproduce_the_routing(case, rule, protect):
    gated = gate(**vars(case), gating=Gating(rule=rule, compute=0, traffic=0, protect=protect, skip_first=0))
    assert np.array_equal(gated.batches.experts, case.batches.experts)
    assert np.array_equal(gated.batches.picked, case.batches.picked)
    assert gated.fidelity == Fidelity(1, 1, 1, 1)


@given(cases(biased=True), RULES, PENALTIES, PENALTIES, st.integers(0, 1))
def test_every_token_keeps_top_k_distinct_experts(case, rule, compute, traffic, protect):
    gated = gate(**vars(case), gating=Gating(rule=rule, compute=compute, traffic=traffic, protect=protect)).batches
    in_order = np.sort(gated.experts)
    assert in_order.shape == case.batches.experts.shape
    assert (np.diff(in_order) > 0).all() and in_order.min() >= 0 and in_order.max() < case.model.num_experts
    assert np.array_equal(gated.picked, gated.experts[..., -1])
    assert (np.take_along_axis(case.scores.values, gated.experts, 2)[gated.experts != case.batches.experts] > 0).all()
    timer = Timer(gated, case.prices)
    assert (timer.simulate(case.shards).total_us >= timer.floor().total_us - 1e-9).all()


@given(cases(biased=True), RULES, PENALTIES, PENALTIES)
def test_the_best_expert_and_the_opening_tokens_are_protected_by_default(case, rule, compute, traffic):
    gated = gate(**vars(case), gating=Gating(rule=rule, compute=compute, traffic=traffic))
    kept = gated.batches.experts == case.batches.experts
    assert kept[..., 0].all() and kept[case.scores.positions < 4].all()
    assert gated.fidelity.top1_retention == 1


@given(cases(groups=4), RULES)
def test_a_token_enters_no_new_routing_group(case, rule):
    gated = gate(**vars(case), gating=Gating(rule=rule, compute=1000, traffic=1000))
    size = case.model.num_experts // 4
    after, before = gated.batches.experts // size, case.batches.experts // size
    assert (after[..., None] == before[:, :, None]).any(axis=3).all()


def documented_rule(case, batch, gating):
    """docs/gating-rule.md, with every time worked out afresh by the cost model."""
    prices, original, scores = case.prices, case.batches.experts[batch], case.scores.values[batch].astype(float)
    columns, (size, top_k) = case.shards.columns(prices.num_nodes), original.shape
    meeting = meeting_nodes(case.shards.leaders, case.batches, prices)[[batch]]
    weights = scores / np.take_along_axis(scores, original, 1).sum(axis=1, keepdims=True)

    def times_us(experts):
        one = Batches(experts[None], meeting, meeting, np.ones(1))
        messages = link_loads(columns > 0, case.shards.leaders, one, replace(prices, meeting="home"))[0][0]
        nodes = Timer(one, prices).expert_us[0] @ columns / prices.width
        return nodes, messages * prices.network.slowdown * prices.round_trip_us

    def cost(experts, strength):
        old, new = np.take_along_axis(weights, original, 1), np.take_along_axis(weights, experts, 1)
        loss = top_k * old * (2 * old - np.minimum(new, old)) * (experts != original)
        nodes, links = (np.sum(each**32) ** (1 / 32) for each in times_us(experts))
        return loss.sum() + strength * size * (gating.compute * nodes + gating.traffic * links) / start_us

    experts, start_us = original.copy(), sum(each.max(initial=0) for each in times_us(original))
    for strength in (0.25, 0.5, 1):
        for token in np.flatnonzero(case.scores.positions[batch] >= gating.skip_first):
            substitutes = [each for each in np.argsort(-scores[token], kind="stable") if each not in original[token]]
            for slot in reversed(range(gating.protect, top_k)):
                for expert in (original[token, slot], *substitutes[:8]):
                    trial = experts.copy()
                    trial[token, slot] = expert
                    if expert not in experts[token] and cost(trial, strength) < cost(experts, strength) - 1e-9:
                        experts = trial
    return experts


@given(cases(), st.sampled_from([0, 0.5, 3, 20]), st.sampled_from([0, 0.5, 3]), st.integers(0, 1))
def test_our_rule_is_the_documented_one(case, compute, traffic, protect):
    gating = Gating(compute=compute, traffic=traffic, protect=protect)
    assert np.array_equal(gate(**vars(case), gating=gating).batches.experts[1], documented_rule(case, 1, gating))


@given(cases(), st.booleans(), st.sampled_from([0, 0.05, 1]), st.sampled_from([0, 0.03]))
def test_the_papers_rule_takes_the_top_k_of_its_formula(case, whole_batch, compute, traffic):
    rule = "paper" if whole_batch else "paper-streaming"
    gating = Gating(rule=rule, compute=compute, traffic=traffic, protect=0, skip_first=0)
    gated, shares = (
        gate(**vars(case), gating=gating).batches.experts[1],
        case.shards.columns(case.prices.num_nodes) / 256,
    )
    for token, scores in enumerate(case.scores.values[1]):
        others = [*gated[:token].ravel(), *(case.batches.experts[1, token + 1 :].ravel() if whole_batch else ())]
        loads = shares[others].sum(axis=0)
        values = scores - compute * ((loads + shares).max(axis=1) - loads.max()) - traffic * (shares > 0).sum(axis=1)
        assert set(gated[token]) == set(np.argsort(-values)[: case.model.top_k])


def on_a_line(model, nodes, scores, gating, accounting, homes=0, **hardware):
    """One batch's experts, with each expert whole on its entry of `nodes`."""
    scores = np.array([scores], np.float32)
    experts = np.argsort(-scores)[..., : model.top_k].astype(np.int16)
    batches = Batches(experts, np.full(scores.shape[:2], homes, np.int32), experts[..., 0], np.ones(1))
    shards = Shards(*np.array([[expert, node, 0, 500] for expert, node in enumerate(nodes)]).T)
    prices = Prices.of(model, Hardware(topology="mesh:1x3", tflops=1, **hardware), accounting)
    known = Scores(scores, np.full(scores.shape[:2], 10))
    return gate(batches, known, shards, prices, model, gating).batches.experts[0].tolist()


@pytest.mark.parametrize(("compute", "expected"), [(1.2, [[0], [0]]), (1.25, [[0], [2]])])
def test_the_token_that_loses_least_moves_once_the_gain_covers_its_loss(make_model, compute, expected):
    # The second token loses 2 - 0.4 / 0.5 = 1.2. The nodes' norm falls from 2 to 1.022 us, which is worth
    # 2 tokens * 0.978 / 2 us times the penalty: they are level at 1.227. Expert 1 is on the busy node too.
    scores, gating = [[0.8, 0.05, 0.15], [0.5, 0.45, 0.4]], Gating(compute=compute, traffic=0, protect=0)
    assert on_a_line(make_model(num_experts=3, top_k=1), [0, 0, 1], scores, gating, "hd-moe") == expected


def test_a_node_that_the_token_visits_anyway_is_free(make_model):
    # Home is node 1. Expert 3 sits beside the protected expert 0, whereas 1 and 2 need a second link.
    scores, gating = [[0.4, 0.22, 0.2, 0.18]], Gating(compute=0, traffic=1000)
    assert on_a_line(make_model(), [0, 2, 2, 0], scores, gating, "physical", homes=1) == [[0, 3]]


def test_a_token_joins_an_expert_whose_weights_are_read_anyway(make_model):
    # Reading an expert takes 30 us and a token 3 us, so the node falls from three reads to two.
    scores, gating = [[0.5, 0.3, 0.1, 0.05], [0.5, 0.1, 0.2, 0.15]], Gating(compute=2, traffic=0)
    assert on_a_line(make_model(), [0] * 4, scores, gating, "physical", memory_bandwidth=100) == [[0, 1], [0, 1]]


def test_fidelity_weighs_batches_and_scores():
    kept = np.array([[[True, True], [True, False]], [[False, True], [True, True]]])
    scores = np.array([[[0.3, 0.1], [0.3, 0.1]], [[0.6, 0.4], [0.2, 0.2]]])
    # The batches lose 0.25 / 2 and 0.6 / 2 of their mass.
    fidelity = Fidelity.of(kept, scores, np.array([0.8, 0.2]))
    figures = (fidelity.top1_retention, fidelity.topk_overlap, fidelity.mass_kept, fidelity.unchanged)
    assert figures == pytest.approx((0.9, 0.75, 1 - 0.8 * 0.125 - 0.2 * 0.3, 0.5))


def drawn(model, scores, **fields):
    trace = Trace(np.tile([0, 1], (5, 2, 1)), (0, 1), scores=scores, model=model, name="chat.npz", **fields)
    return Draw.of([Workload(trace, np.arange(5))], 4, 16, 2, np.random.default_rng(0))


def test_scores_and_positions_follow_the_drawn_tokens(make_model):
    scores = np.arange(1, 41).reshape(5, 2, 4) / 64
    draw = drawn(make_model(), scores, sequence_ids=np.array([7, 3, 7, 7, 3]))
    found = DrawnScores(draw).layer(1)
    assert np.array_equal(found.values, scores[draw.tokens, 1])
    assert np.array_equal(found.positions, np.array([0, 0, 1, 2, 1])[draw.tokens])


@pytest.mark.parametrize("value", [-0.5, 3, np.nan, np.inf, 0])
def test_logits_and_gaps_are_refused(make_model, value):
    scores = np.full((5, 2, 4), 0.25)
    scores[3, 1, 0] = value
    with pytest.raises(InputError, match=r"chat.npz: the scores of token 3 in layer 1 must lie within 0 to 1"):
        DrawnScores(drawn(make_model(), scores)).layer(1)


@pytest.mark.parametrize("scores", [None, np.full((5, 2, 2), 0.5)])
def test_missing_scores_say_how_to_record_them(make_model, scores):
    with pytest.raises(InputError, match=r"chat.npz: .* placer record MODEL TEXT --scores"):
        DrawnScores(drawn(make_model(), scores)).layer(0)
