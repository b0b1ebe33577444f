from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from placer import (
    Cluster,
    InputError,
    ReplicaOptions,
    ReplicaPlan,
    Trace,
    evaluate_replicas,
    read_model,
    solve_replicas,
)
from placer.core.choices import Dispatch, Phase
from placer.core.loads import Loads
from placer.core.replicas import default_layout
from placer.jobs.replicas.evaluate import study_plan
from placer.solve.replicas.layer import LayerSearch

CLUSTER = Cluster(gpus_per_server=2, tflops=100, memory_bandwidth=1e5, link_bandwidth=100, network_bandwidth=1)


def solve(inputs, ranks=None, slots=None, model=None, cluster=None, current=None, **options):
    options = ReplicaOptions(**{"effort": "quick"} | options)
    return solve_replicas(inputs, ranks, slots, model, cluster, options, current=current, jobs=1)


def totals(*layers, **fields):
    return Loads(np.array([layers]), **fields)


def skewed(seed, steps=1, layers=4, experts=32, noise_seed=0):
    odds = np.random.default_rng(seed).lognormal(0, 0.7, (layers, experts))
    return Loads(np.random.default_rng(noise_seed).poisson(100 * odds, (steps, layers, experts)))


def row(evaluation, name):
    return next(each for each in evaluation.baselines if each.name == name)


@pytest.mark.parametrize("as_steps", [False, True])
def test_every_workload_and_step_is_balanced_and_not_just_their_sum(as_steps):
    # The sums are equal, so any pairs balance them. Only expert 0 or 2 with 1 or 3 balances both halves.
    first, second = [90, 10, 90, 10], [10, 90, 10, 90]
    inputs = Loads(np.array([[first], [second]] * 20)) if as_steps else [totals(first), totals(second)]
    evaluation = solve(inputs, 2, 4).evaluation
    assert evaluation.plan.balance == pytest.approx(1)
    assert row(evaluation, "eplb").balance == pytest.approx(1.8)


def test_weights_decide_between_workloads_that_conflict():
    inputs = [totals([4, 1, 3, 2]), totals([4, 3, 1, 2])]
    assert solve(inputs, 2, 4, weights=(9, 1)).evaluation.plan.objective_by_workload == pytest.approx([1, 1.4])
    assert solve(inputs, 2, 4, weights=(1, 9)).evaluation.plan.objective_by_workload == pytest.approx([1.4, 1])


def test_the_dump_picks_the_rule_and_the_plan_is_scored_for_every_runtime():
    loads = Loads(skewed(0).counts, runtime="sglang")
    nearest, even = (solve(loads, 8, 48, servers=2, dispatch=rule).plan for rule in (None, "even"))
    assert (nearest.options.runtime, nearest.options.dispatch) == ("sglang", "nearest")
    assert nearest.scores["sglang"].plan < even.scores["sglang"].plan < even.scores["sglang"].default
    assert even.scores["vllm"].plan < 1.01
    with pytest.raises(InputError, match="different runtimes"):
        solve([loads, Loads(loads.counts, runtime="vllm")], 8, 48)


@given(st.data())
def test_any_valid_shape_gets_a_valid_plan_and_finite_figures(make_model, data):
    experts, ranks = data.draw(st.integers(1, 12)), data.draw(st.integers(1, 8))
    per_rank = data.draw(st.integers(-(-experts // ranks), experts))
    servers = data.draw(st.sampled_from([count for count in range(1, 9) if ranks % count == 0]))
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    counts = rng.integers(50, size=(data.draw(st.sampled_from([1, 2, 25])), 2, experts))
    counts *= rng.random((len(counts), 2, 1)) < 0.7
    counts[0, 0, 0] += data.draw(st.sampled_from([1, 10**9]))
    model = make_model(num_experts=experts, top_k=min(experts, 2))
    cluster = CLUSTER if ranks <= 2 * servers and data.draw(st.booleans()) else None
    rule = data.draw(st.sampled_from(get_args(Dispatch)))
    solution = solve(Loads(counts), ranks, ranks * per_rank, model, cluster, servers=servers, dispatch=rule)
    assert solution.plan.num_duplicates == 0
    assert 1 - 1e-9 <= solution.evaluation.plan.balance <= ranks + 1e-9
    again = solve(Loads(counts[:, :, ::-1]), current=solution.plan, max_moves=3)
    assert again.plan.num_duplicates == 0
    assert again.change.experts_moved <= 3


@given(st.data())
@pytest.mark.filterwarnings("error")
def test_any_trace_gets_a_valid_plan_whatever_the_threads(make_model, data):
    experts, ranks = data.draw(st.integers(2, 8)), data.draw(st.sampled_from([2, 3, 6, 12]))
    per_rank, top_k = data.draw(st.integers(-(-experts // ranks), experts)), data.draw(st.integers(1, experts))
    tokens, rng = data.draw(st.sampled_from([1, 5, 700])), np.random.default_rng(data.draw(st.integers(0, 99)))
    # Without noise, every token chooses alike.
    scores = np.arange(experts) + data.draw(st.sampled_from([0, 5])) * rng.gumbel(size=(tokens, 2, experts))
    trace = Trace(np.argsort(scores)[..., :top_k], sequence_ids=rng.integers(data.draw(st.integers(1, 9)), size=tokens))
    options = ReplicaOptions(
        effort="quick", batch=data.draw(st.sampled_from([1, 100])), servers=3 if ranks == 3 else ranks // 2,
        phase=data.draw(st.sampled_from(get_args(Phase))), dispatch=data.draw(st.sampled_from(get_args(Dispatch))),
    )  # fmt: skip
    setting = (make_model(num_experts=experts, top_k=top_k), data.draw(st.sampled_from([None, CLUSTER])), options)
    one, two = (solve_replicas(trace, ranks, ranks * per_rank, *setting, evidence=False, jobs=jobs) for jobs in (1, 2))
    assert one.plan.num_duplicates == 0
    assert 1 - 1e-9 <= one.evaluation.plan.balance <= ranks + 1e-9
    assert one.evaluation == two.evaluation


def test_a_layer_without_tokens_gets_the_default_layout_and_is_not_scored():
    solution = solve(totals([0, 0, 0, 0], [6, 2, 1, 1]), 2, 6)
    assert solution.plan.layers[0].tolist() == [[0, 1, 2], [3, 0, 1]]
    assert solution.evaluation.idle_layers == [0]
    assert solution.evaluation.plan.objective_by_layer == {1: pytest.approx(1)}


def test_held_out_steps_do_not_shape_the_plan():
    loads = skewed(0, steps=40)
    changed = loads.counts.copy()
    changed[[12, 13, 26, 27, 38, 39]] = changed[0, :, ::-1]
    first, second = solve(loads, 8, 40), solve(Loads(changed), 8, 40)
    assert all(np.array_equal(first.plan.layers[layer], second.plan.layers[layer]) for layer in range(4))
    assert second.evaluation.plan.balance > first.evaluation.plan.balance + 0.1
    assert [(each.basis, each.scored) for each in first.evaluation.workloads] == [("held-out", 6)]


def test_evaluate_repeats_the_figures_of_solve_and_knows_what_the_plan_saw():
    loads = skewed(0, steps=40)
    solution = solve(loads, 8, 40)
    assert evaluate_replicas(solution.plan, loads) == solution.evaluation
    assert evaluate_replicas(solution.plan, skewed(0, steps=40, noise_seed=1)).workloads[0].basis == "unseen"
    shifted = evaluate_replicas(solution.plan, loads, options=ReplicaOptions(skip_steps=1))
    assert shifted.workloads[0].basis == "in-sample"


def test_a_few_steps_are_not_enough_evidence():
    assert row(solve(skewed(0, steps=5), 8, 40).evaluation, "default").gain.verdict == "not enough evidence"


def test_totals_come_with_an_estimate_that_grows_as_batches_shrink():
    large, small = (solve(skewed(0), 8, 40, batch=batch).evaluation.plan for batch in (None, 64))
    assert large.balance < 1.01 < large.batch_balance < 1.06 < small.batch_balance


@pytest.mark.parametrize("steps", [1, 60])
def test_many_slots_for_each_expert_repeat_a_few_ranks_and_so_beat_eplb_on_batches(steps):
    # 512 slots hold 8 copies of 64, two for each of the 32 experts. So 16 ranks can be the busiest, and not 128.
    solution = solve(skewed(0, steps=steps, layers=8), 128, 512, effort="normal")
    assert np.median([len(np.unique(ranks, axis=0)) for ranks in solution.plan.layers.values()]) <= 16
    assert row(solution.evaluation, "eplb").gain.value > 0


def test_a_baseline_that_wins_is_returned_without_its_duplicates(monkeypatch):
    # The search is made to give up, and to return the default layout.
    monkeypatch.setattr(LayerSearch, "solve", lambda self, start: {"free": default_layout(32, 4, 48)})
    solution = solve(skewed(0), 4, 48)
    assert set(solution.chosen.values()) == {"eplb"}
    assert solution.plan.num_duplicates == 0 < row(solution.evaluation, "eplb").duplicates


def test_tokens_stay_balanced_where_weight_reads_hide_them():
    model = read_model("deepseek-v3")
    loads = Loads(skewed(0, layers=2, experts=256).counts, model.moe_layers[:2])
    solution = solve(loads, 256, 768, model, "h100-cluster", dispatch="nearest", batch=512, layers=loads.layer_ids)
    assert solution.evaluation.plan.balance < 1.25 * row(solution.evaluation, "eplb").balance


def test_by_rank_dispatch_does_not_crowd_a_few_gpus_network_links():
    # Four replicas on servers of four GPUs would each be sent tokens through one GPU alone. Three or five are not.
    model = read_model("olmoe-1b-7b")
    loads = Loads(skewed(0, layers=2, experts=64).counts, model.moe_layers[:2])
    solution = solve(loads, 64, 192, model, "h100-cluster", dispatch="by-rank", servers=16, layers=loads.layer_ids)
    assert row(solution.evaluation, "eplb").gain.value > 0.05


def test_a_rival_that_skipped_other_steps_makes_an_input_seen():
    loads = skewed(0, steps=40)
    plan = solve(skewed(1, steps=40), 8, 40).plan
    bases = [study_plan(plan, loads, also_fitted=[(loads.digest(), skipped)])[1].basis for skipped in (0, 1)]
    assert bases == ["held-out", "in-sample"]


def test_warm_up_steps_are_pointed_out_and_can_be_skipped():
    counts = skewed(0, steps=30).counts.copy()
    counts[:2] = np.where(np.arange(32) < 8, 500, 0)
    assert "solve with --skip-steps 2." in solve(Loads(counts), 8, 40).evaluation.notes[0]
    skipped = solve(Loads(counts), 8, 40, skip_steps=2).evaluation
    assert (skipped.notes, skipped.workloads[0].total) == ([], 28)


def test_recorded_steps_of_a_trace_are_used_as_they_are(make_model):
    # Over all tokens the experts are equal, but each step has one of them alone.
    steps = np.arange(400) // 10
    trace = Trace((steps % 2).reshape(-1, 1, 1), step_ids=steps)
    assert solve(trace, 2, 2).evaluation.plan.balance == 2
    assert solve(trace, 2, 2, batch=4096).evaluation.plan.balance < 1.05


def test_a_cluster_gathers_experts_that_are_chosen_together(make_model):
    # Every token takes two experts of the same parity, and its own server has them half of the time.
    rng = np.random.default_rng(0)
    ids = 2 * np.argsort(rng.random((4000, 1, 4)), axis=2)[..., :2] + rng.integers(2, size=(4000, 1, 1))
    evaluation = solve(Trace(ids), 4, 8, make_model(num_experts=8, num_layers=1), CLUSTER).evaluation
    assert evaluation.plan.crossings == pytest.approx(1 / 2, abs=0.01)
    assert row(evaluation, "default").crossings == pytest.approx(5 / 6, abs=0.03)
    assert row(evaluation, "default").gain.verdict == "better"


@pytest.mark.parametrize("slots", [32, 48, 64])
@pytest.mark.parametrize("from_free_plan", [False, True])
def test_routing_groups_can_be_kept_within_a_server(make_model, slots, from_free_plan):
    model, counts = make_model(num_experts=32, num_layers=4, num_groups=4), skewed(0).counts
    loads = Loads(counts * np.array([[1], [1], [1], [0]]))
    current = solve(loads, 16, slots, model).plan if from_free_plan else None
    plan = solve(loads, 16, slots, model, current=current, servers=2, keep_groups=True).plan
    assert plan.num_duplicates == 0
    assert {len(set(server // 8)) for ranks in plan.layers.values() for server in ranks.reshape(2, -1)} == {2}


def test_one_swap_is_found_counted_and_priced(make_model):
    current = ReplicaPlan({0: np.array([[0, 1, 2], [3, 4, 5]])})
    solution = solve(totals([50, 10, 20, 10, 20, 10]), model=make_model(num_experts=6, num_layers=1), current=current)
    assert np.count_nonzero(solution.plan.layers[0] != current.layers[0]) == solution.change.experts_moved == 2
    assert solution.change.bytes_moved == 2 * 3 * 1000 * 500 * 2
    assert solution.evaluation.plan.balance == pytest.approx(70 / 60)


def test_a_larger_budget_of_moves_buys_more_balance():
    current, new = solve(skewed(0), 8, 40).plan, skewed(1)
    solutions = [solve(new, current=current, max_moves=limit) for limit in (0, 6, 20, None)]
    balances = [each.evaluation.plan.balance for each in solutions]
    moves = [each.change.experts_moved for each in solutions]
    assert balances == sorted(set(balances), reverse=True)
    assert balances[-1] < 1.03
    assert moves[0] == 0 < moves[1] <= 6 < moves[2] <= 20 < moves[3] < 80


def test_the_current_placement_is_kept_when_traffic_has_not_changed():
    current = solve(skewed(0, steps=60), 8, 40, effort="normal").plan
    solution = solve(skewed(0, steps=60, noise_seed=1), current=current)
    assert solution.change.keep
    assert all(np.array_equal(solution.plan.layers[layer], current.layers[layer]) for layer in range(4))


def test_duplicates_of_the_current_placement_always_go():
    current, loads = ReplicaPlan({0: np.array([[0, 0, 1], [2, 3, 3]])}), totals([5, 5, 5, 5])
    assert solve(loads, current=current).plan.num_duplicates == 0
    with pytest.raises(InputError, match="needs 2 moves to hold no expert twice"):
        solve(loads, current=current, max_moves=1)


def test_a_plan_made_without_a_model_is_matched_with_one(make_model):
    model, loads = make_model(num_layers=3, moe_layers=(1, 2)), totals([0] * 4, [6, 2, 1, 1], [1, 1, 2, 6])
    with_dense_row, without = solve(loads, 2, 6).plan, solve(Loads(loads.counts[:, 1:]), 2, 6).plan
    for plan in (with_dense_row, without):
        assert evaluate_replicas(plan, loads, model).plan.objective_by_layer == pytest.approx({1: 1, 2: 1})
    with pytest.raises(InputError, match="Give --model"):
        evaluate_replicas(without, loads)
