from dataclasses import replace

import numpy as np
import pytest
from msgspec.structs import replace as changed

import placer
from placer import Hardware, InputError, Options, ReplicaOptions, Trace
from placer.core.loads import Loads
from placer.core.shards import Shards

SLOW_LINKS = Hardware(topology="mesh:2x2", tflops=0.5, link_bandwidth=0.2)
QUICK = ReplicaOptions(effort="quick", batch=512)


@pytest.fixture(scope="module")
def model(make_model):
    return make_model(width=512, num_experts=16, num_layers=4)


@pytest.fixture(scope="module")
def traffic(model):
    """Generated sequences of 64 tokens. A workload has favourite experts, and each sequence adds its own."""

    def make(seed, sequences=128, workload=0, whim=0.3, skew=0.7, shuffled=None):
        rng, shape = np.random.default_rng(seed), (4, 16)
        appeal = skew * np.random.default_rng([workload, 99]).normal(size=shape)
        for layer, experts in (shuffled or {}).items():
            appeal[layer, experts] = np.sort(appeal[layer])
        scores = appeal + whim * rng.normal(size=(sequences, 1, *shape)) + rng.gumbel(size=(sequences, 64, *shape))
        ids = np.argsort(-scores.reshape(-1, *shape), axis=2)[..., :2]
        return Trace(ids, model.moe_layers, np.arange(len(ids)) // 64, model=model, name=f"traffic-{seed}")

    return make


def solve_replicas(inputs, options=QUICK, **others):
    return placer.solve_replicas(inputs, 4, 16, options=options, jobs=1, **others).plan


@pytest.fixture(scope="module")
def replicas(traffic):
    return solve_replicas(traffic(0, 256))


@pytest.fixture(scope="module")
def shards(traffic):
    return placer.solve(traffic(0, 256), hardware=SLOW_LINKS, options=Options(effort="quick"), jobs=1).plan


@pytest.fixture(params=["shards", "replicas"])
def plan(request):
    return request.getfixturevalue(request.param)


def check(*arguments, **options):
    return placer.check(*arguments, **{"jobs": 1} | options)


def spoilt(plan, layer=1):
    """With one layer's experts crowded onto few nodes, or its hottest ones onto one rank."""
    if isinstance(plan, placer.Plan):
        bad = Shards(np.arange(16), np.arange(16) % 2, np.zeros(16, int), np.full(16, 512))
    else:
        bad = np.argsort(list(plan.evidence.workloads[0].shares[layer])).reshape(4, 4)
    return replace(plan, layers={**plan.layers, layer: bad})


def as_loads(trace, step_tokens):
    steps = trace.topk_ids.reshape(-1, step_tokens, 4, 2)
    return Loads((steps[..., None] == np.arange(16)).sum(axis=(1, 3)), trace.layer_ids, trace.model)


def test_a_plan_repeats_its_gain_exactly_on_its_own_input(plan, traffic):
    result = check(plan, traffic(0, 256), max_regression=0)
    assert (result.verdict, result.regression_percent, result.margin_percent) == ("passed", 0, 0)
    assert result.rival / result.plan == pytest.approx(plan.evidence.workloads[0].gain, rel=1e-5)
    assert result.plan < 0.95 * result.rival if result.kind == "shards" else result.rival == pytest.approx(1)
    assert result.inputs[0].basis == "held-out" and result.inputs[0].size < 0.32 * 256 * 64


def test_new_sequences_of_the_same_workload_pass(plan, traffic):
    results = [check(plan, traffic(seed)) for seed in range(1, 9)]
    assert {each.verdict for each in results} == {"passed"}
    assert not any(layer.drift.drifted or layer.regressed for each in results for layer in each.layers)


@pytest.mark.parametrize("seed", [0, 1])
def test_a_spoilt_layer_fails_and_is_named(plan, traffic, seed):
    result = check(spoilt(plan), traffic(seed, 256))
    assert result.verdict == "failed"
    assert [each.layer for each in result.layers if each.regressed] == [1]
    assert check(spoilt(plan), traffic(seed, 256), max_regression=100).verdict == "passed"
    assert check(spoilt(plan), traffic(seed, 256), options=changed(plan.options, layers=(0, 2, 3))).verdict == "passed"


def test_steps_that_shaped_the_baseline_never_pass_for_held_out(traffic):
    # Skipping other steps shifts the split, so the plan's test steps would include some of the baseline's own.
    steps, options = as_loads(traffic(1), 128), ReplicaOptions(effort="quick")
    plan = solve_replicas(as_loads(traffic(0), 128), options)
    alike, shifted = (solve_replicas(steps, changed(options, skip_steps=count)) for count in (0, 5))
    assert check(plan, steps, baseline=alike).inputs[0].basis == "held-out"
    result = check(plan, steps, baseline=shifted)
    assert (result.verdict, result.inputs[0].basis) == ("undecided", "in-sample")
    assert "another --skip-steps" in result.summary


def test_the_loss_is_what_evaluate_measures(plan, traffic):
    new = traffic(1)
    if isinstance(plan, placer.Plan):
        good, bad = (placer.evaluate(each, new, jobs=1).plan.total_us for each in (plan, spoilt(plan)))
    else:
        good, bad = (placer.evaluate_replicas(each, new, jobs=1).plan.balance for each in (plan, spoilt(plan)))
    paired = check(spoilt(plan), new, baseline=plan)
    assert (paired.plan, paired.rival) == pytest.approx((bad, good), rel=0.015)
    for result in (paired, check(spoilt(plan), new)):
        assert result.verdict == "failed"
        assert result.regression_percent == pytest.approx(100 * (bad / good - 1), abs=result.margin_percent + 1)
    assert check(plan, new, baseline=spoilt(plan)).verdict == "passed"


def test_a_plan_against_itself_has_no_noise(plan, traffic):
    result = check(plan, traffic(1, 4), baseline=plan, max_regression=0)
    assert (result.verdict, result.regression_percent, result.margin_percent) == ("passed", 0, 0)


def test_drift_fails_and_names_layers_and_experts(replicas, traffic):
    # The hottest experts of layer 2 are now those of the last rank.
    old, new = traffic(1, 256), traffic(1, 256, shuffled={2: replicas.layers[2].ravel()})
    result = check(replicas, new)
    assert result.verdict == "failed"
    assert [each.layer for each in result.layers if each.drift.drifted] == [2]
    before, after = (np.bincount(each.topk_ids[:, 2].ravel()) / each.num_tokens * 50 for each in (old, new))
    named = result.layers[2].drift.experts[0]
    assert abs(after - before)[named.expert] > 0.9 * abs(after - before).max()
    assert named.now_percent == pytest.approx(after[named.expert], abs=0.01)
    assert named.fitted_percent == pytest.approx(before[named.expert], abs=1)


def test_resolve_fails_only_where_solving_again_would_help(plan, traffic):
    assert check(plan, traffic(1, 256), resolve=True).verdict == "passed"
    result = check(spoilt(plan), traffic(1, 256), resolve=True)
    assert (result.verdict, result.inputs[0].basis) == ("failed", "held-out")


def test_tokens_that_shaped_only_the_baseline_are_not_scored(replicas, traffic):
    new = traffic(1)
    result = check(replicas, new, baseline=solve_replicas(new))
    assert result.inputs[0].basis == "held-out" and result.inputs[0].size < 0.2 * new.num_tokens


def test_short_traces_of_unlike_sequences_are_no_false_alarm(traffic):
    plan = solve_replicas(traffic(0, 256, whim=1.0))
    short = [check(plan, traffic(seed, 5, whim=1.0)) for seed in range(1, 21)]
    # Five sequences are far less even than many, which must not count against the plan.
    assert np.mean([each.plan for each in short]) > 1.05 * check(plan, traffic(1, 256, whim=1.0)).plan
    assert abs(np.mean([each.regression_percent for each in short])) < 2.5
    assert "failed" not in {each.verdict for each in short}
    assert any("Too little traffic to decide" in each.summary for each in short)


def test_one_token_decides_nothing(plan, traffic, model):
    result = check(spoilt(plan), Trace(traffic(1).topk_ids[:1], model=model))
    assert (result.verdict, result.margin_percent) == ("undecided", None)


def test_each_workload_is_held_to_its_own_gain(traffic):
    kinds = [{"skew": 1.5}, {"skew": 0.1, "workload": 1}]
    own = [traffic(index, **kind) for index, kind in enumerate(kinds)]
    plan = solve_replicas(own, changed(QUICK, weights=(1.0, 3.0)))
    first, second = (each.gain for each in plan.evidence.workloads)
    assert abs(first / second - 1) > 0.04
    new = [traffic(index + 2, **kind) for index, kind in enumerate(kinds)]
    for inputs in (own[1:], own[::-1], new[1:], new[::-1], [own[0], new[1]]):
        result = check(plan, inputs)
        assert result.verdict == "passed" and abs(result.regression_percent) < 2


@pytest.mark.parametrize("step_tokens", [128, 256 * 64], ids=["steps", "totals"])
@pytest.mark.parametrize("cluster", [None, "h100-cluster"])
def test_loads(traffic, step_tokens, cluster):
    old, new = (as_loads(traffic(seed, 256), step_tokens) for seed in (0, 1))
    plan = solve_replicas(old, cluster=cluster and changed(placer.read_cluster(cluster), tflops=1))
    assert check(plan, old).regression_percent == 0
    assert check(plan, new, max_regression=5).verdict == "passed"
    assert check(spoilt(plan), new, max_regression=5).verdict == "failed"
    other = check(plan, traffic(1))
    assert (other.verdict, other.regression_percent) == ("undecided", None) and "holds tokens" in other.summary


@pytest.mark.parametrize("step_tokens", [128, 256 * 64], ids=["steps", "totals"])
def test_shards_on_loads(traffic, step_tokens):
    old, new = (as_loads(traffic(seed, 256), step_tokens) for seed in (0, 1))
    plan = placer.solve(old, hardware=SLOW_LINKS, options=Options(strategy="balanced-ep"), jobs=1).plan
    assert [check(plan, old).verdict, check(plan, new).verdict] == ["passed", "passed"]
    assert check(spoilt(plan), new).verdict == "failed"


@pytest.mark.parametrize("step_tokens", [128, 256 * 64], ids=["steps", "totals"])
def test_layers_without_tokens_are_left_out(traffic, step_tokens):
    old, new = (as_loads(traffic(seed, 256), step_tokens) for seed in (0, 1))
    old.counts[:, 0] = new.counts[:, 0] = 0
    result = check(solve_replicas(old), new)
    assert (result.verdict, [each.layer for each in result.layers]) == ("passed", [1, 2, 3])
    assert 1 < result.plan < 1.3


def test_a_changed_cost_model_is_no_regression(plan, traffic):
    old = replace(spoilt(plan), evidence=changed(plan.evidence, cost_model=0))
    result = check(old, traffic(1))
    assert (result.verdict, result.regression_percent) == ("undecided", None)
    assert "version 0 of the cost model" in result.summary
    assert check(old, traffic(1), baseline=plan).verdict == "failed"


def test_a_gain_measured_in_sample_promises_nothing(traffic):
    tiny = traffic(0, 4)
    plan = solve_replicas(tiny)
    assert check(plan, tiny).verdict == "passed"
    assert "too small to hold any of it out" in check(plan, traffic(1)).summary
    assert check(plan, traffic(1, 4), resolve=True).verdict == "undecided"


def test_invalid_plans_fail(shards, traffic):
    new, partial = traffic(1, 16), replace(shards, layers={0: shards.layers[0]})
    crowded = check(spoilt(shards), new, options=changed(shards.options, memory_cap=1.1), max_regression=1000)
    ragged = Shards(np.arange(32) // 2, np.arange(32) % 4, np.tile([0, 100], 16), np.tile([100, 512], 16))
    results = {
        "does not fit in memory": crowded,
        "inside a tile of 64": check(replace(shards, layers={**shards.layers, 0: ragged}), new, max_regression=1000),
        "layer 1, which it was solved for": check(partial, new),
        "layer 1, as the baseline does": check(partial, new, baseline=shards),
    }
    for problem, result in results.items():
        assert result.verdict == "failed" and problem in result.summary


def test_refusals(shards, replicas, traffic):
    wider = Hardware(topology="mesh:2x4")
    for message, plan, arguments in [
        ("stores no gain", replace(shards, evidence=None), {}),
        ("evidence does not match", replace(shards, inputs=()), {}),
        ("evidence does not match", replace(replicas, evidence=changed(replicas.evidence, reference="default")), {}),
        ("another batch", shards, {"options": changed(shards.options, batch=64)}),
        ("another tflops", shards, {"hardware": changed(SLOW_LINKS, tflops=1)}),
        ("another model", shards, {"model": changed(shards.model, hidden=8)}),
        ("another hardware", replicas, {"hardware": "h100-cluster"}),
        ("another dispatch", replicas, {"options": changed(replicas.options, dispatch="by-rank")}),
        ("Give one of them", shards, {"baseline": shards, "resolve": True}),
        ("and the baseline replicas", shards, {"baseline": replicas}),
        ("and the baseline shards", replicas, {"baseline": shards}),
        ("--baseline: it is for mesh:2x4", shards, {"baseline": replace(shards, hardware=wider)}),
        ("does not place layer 1", shards, {"baseline": replace(shards, layers={0: shards.layers[0]})}),
        (
            "on 2 ranks",
            replicas,
            {"baseline": placer.ReplicaPlan(dict.fromkeys(range(4), np.arange(16).reshape(2, 8)))},
        ),
        ("--max-regression", shards, {"max_regression": float("nan")}),
    ]:
        with pytest.raises(InputError, match=message):
            check(plan, traffic(1, 8), **arguments)


def test_a_baseline_may_have_other_slots(replicas, traffic):
    everywhere = placer.ReplicaPlan(dict.fromkeys(range(4), np.tile(np.arange(16), (4, 1))))
    assert check(replicas, traffic(1), baseline=everywhere).rival == pytest.approx(1)


def test_evidence_survives_the_file_and_threads_change_nothing(plan, traffic, tmp_path):
    placer.write_plan(plan, tmp_path / "plan.json")
    assert placer.read_plan(tmp_path / "plan.json").evidence == plan.evidence
    assert check(tmp_path / "plan.json", traffic(1), jobs=2) == check(plan, traffic(1))


def test_evidence_has_the_stages_of_the_search(shards, replicas):
    assert [each.name for each in shards.evidence.stages] == ["Node Balance", "Link Balance", "Refinement", "Plan"]
    start, end = replicas.evidence.stages
    assert (start.name, end.name) == ("EPLB, global", "Plan") and 1 < end.value < 1.05 * start.value
