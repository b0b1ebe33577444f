import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import placer
from placer import Gating, Hardware, InputError, Options, Policies, Trace
from placer.core.parallel import Workers
from placer.cost.split import Split
from placer.jobs import tune as job
from placer.jobs.tune_search import Point, best_within, search, trade_off
from placer.online.gating_fidelity import Fidelity


@pytest.fixture(autouse=True)
def few_batches(monkeypatch):
    monkeypatch.setattr(job, "_TUNING_WORK", 512)


@pytest.fixture(scope="module")
def trace(make_model):
    model = make_model(num_experts=8, top_k=3, num_layers=1)
    logits = np.random.default_rng(0).normal(-0.1 * np.arange(8), 0.7, (1000, 1, 8))
    scores = (np.exp(logits) / np.exp(logits).sum(axis=2, keepdims=True)).astype(np.float16)
    return Trace(np.argsort(-logits)[..., :3], (0,), scores=scores, model=model)


@pytest.fixture(scope="module")
def plan(trace):
    hardware = Hardware(topology="mesh:2x2", tflops=1)
    return placer.solve(trace, hardware=hardware, options=Options(strategy="ep", batch=32), jobs=1).plan


@pytest.fixture
def files(placer_command, plan, trace):
    placer.write_plan(plan, "plan.json")
    placer.write_trace(trace, "trace.npz")


def point(speedup, mass, error=0.0):
    return Point(Gating(compute=1, traffic=1), 100 / speedup, speedup, error, Fidelity(1, 1, mass, 1))


def test_the_search_finds_a_known_optimum_away_from_its_ladder():
    # Within compute + 10 traffic <= 2, the roots' sum is highest at (1.82, 0.018), where it is 1.483.
    def measure(gating):
        speedup = 1 + 0.1 * min(gating.compute**0.5 + gating.traffic**0.5, 3)
        return point(speedup, 1 - 0.01 * min(gating.compute + 10 * gating.traffic, 50))

    best = best_within(search(measure, Gating(compute=0, traffic=0), 0.98, Workers(1)), 0.98)
    assert 1.14 < best.speedup <= 1.1484


def test_the_choice_keeps_the_limit_and_pays_nothing_for_no_gain():
    points = [point(1.05, 0.995), point(1.1, 0.99), point(1.1001, 0.98), point(1.3, 0.9799)]
    assert best_within(points, 0.98) is points[1]
    assert best_within(points, 0.995) is points[0]
    assert best_within(points, 0.996) is None
    assert best_within([point(1.01, 0.99, error=0.02)], 0.98) is None


def test_the_trade_off_leaves_out_slower_and_crowded_points():
    mild, crowded, chosen, slower, strong = points = [
        point(1.02, 0.999), point(1.09, 0.983), point(1.1, 0.981), point(1.08, 0.95), point(1.2, 0.9),
    ]  # fmt: skip
    assert trade_off(points[::-1], chosen) == [mild, chosen, strong]
    assert trade_off([crowded, slower], None) == [crowded]


def test_settings_do_not_depend_on_the_test_tokens_or_on_threads(plan, trace):
    test, ids, scores = Split.of(trace).test, trace.topk_ids.copy(), trace.scores.copy()
    ids[test], scores[test] = 7 - ids[test], scores[test, :, ::-1]
    first, second = placer.tune(plan, trace, jobs=1), placer.tune(plan, replace(trace, topk_ids=ids, scores=scores))
    assert first.tradeoff.tried == second.tradeoff.tried and first.plan.policies == second.plan.policies
    assert first.tradeoff.chosen != second.tradeoff.chosen
    assert (first.tradeoff.workloads[0].scored, first.tradeoff.workloads[0].basis) == (len(test), "held-out")
    (tuned,) = {each for each in first.tradeoff.tried if each.gating == first.plan.policies.gating}
    assert tuned.fidelity.mass_kept >= 0.98 and first.tradeoff.chosen.speedup > 1.05


def test_where_nothing_gains_gating_is_turned_off(trace):
    # One node that never waits for weights takes the same time whatever is chosen.
    hardware, options = Hardware(topology="mesh:1x1"), Options(strategy="ep", accounting="hd-moe")
    plan = placer.solve(trace, hardware=hardware, options=options, jobs=1).plan
    tuning = placer.tune(replace(plan, policies=Policies(gating=Gating(compute=1, traffic=1), migrate=True)), trace)
    assert tuning.tradeoff.chosen is None and tuning.plan.policies == Policies(migrate=True)


def test_the_command_adds_only_policies_and_evaluate_repeats_its_figures(placer_command, files):
    arguments = ("tune", "plan.json", "trace.npz", "--json", "--prebroadcast", "auto", "-o", "tuned.json")
    report = json.loads(placer_command(*arguments).stdout)
    before, after = (json.loads(Path(name).read_text()) for name in ("plan.json", "tuned.json"))
    policies = {"gating": report["chosen"]["gating"], "prebroadcast": "auto", "migrate": False}
    assert after == before | {"policies": policies} and report["policies"] == policies
    rows = json.loads(placer_command("evaluate", "tuned.json", "trace.npz", "--gating", "--json").stdout)["policies"]
    assert rows["rows"][1]["speedup"] == pytest.approx(report["chosen"]["speedup"])


def test_without_an_output_the_command_only_shows_the_trade_off(placer_command, files):
    output = placer_command("tune", "plan.json", "trace.npz", "--rule", "paper", "--min-mass", 0.9).stdout
    assert "keep 90% of the mass" in output and "150 test tokens of 1,000" in output and "Nothing was written" in output
    assert max(map(len, output.splitlines())) <= 80
    assert sorted(path.name for path in Path().iterdir()) == ["plan.json", "trace.npz"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "plan.json"], "it is also an input"),
        (["-o", "trace.npz"], "it is also an input"),
        (["-o", "nowhere/tuned.json"], "there is no folder"),
        (["--min-mass", "98"], "--min-mass is 98.0, but must be between 0.5 and 0.9999"),
        (["--protect", "3"], "--protect below 3"),
        (["--skip-first", "-1"], "--skip-first is -1"),
        (["--migrate"], "Give -o too"),
        (["--prebroadcast", "0", "-o", "tuned.json"], "--prebroadcast is 0"),
        (["--prebroadcast", "9", "-o", "tuned.json"], "--prebroadcast is 9, but tiny has 8 experts"),
    ],
)
def test_bad_options_change_nothing(placer_command, files, arguments, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in placer_command("tune", "plan.json", "trace.npz", *arguments, status=2).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_what_cannot_be_gated_is_refused(plan, trace, tmp_path):
    with pytest.raises(InputError, match="placer record MODEL TEXT --scores"):
        placer.tune(plan, replace(trace, scores=None))
    with pytest.raises(InputError, match="cannot be combined with --capacity-factor"):
        placer.tune(plan, trace, options=Options(capacity_factor=1.25))
    placer.write_plan(placer.ReplicaPlan({0: np.arange(8).reshape(2, 4)}), tmp_path / "r.json")
    with pytest.raises(InputError, match=r"gating is for shards, but .*r.json places replicas"):
        placer.tune(tmp_path / "r.json", trace)


@pytest.mark.parametrize(
    ("layers", "batch", "nodes", "expected"),
    [
        (24, 128, 32, (16, 24)),  # 49,152 tokens in all.
        (2, 128, 32, (64, 2)),  # At most 8,192 in a layer.
        (94, 128, 32, (4, 94)),
        (58, 1024, 32, (4, 24)),  # Four batches would take 237,568, so layers go until it is twice 49,152.
        (58, 128, 1024, (4, 24)),  # Eight times the nodes have an eighth of the tokens.
        (58, 65_536, 32, (4, 12)),
        (24, 1, 32, (1024, 24)),
    ],
)
def test_a_try_takes_fewer_batches_and_then_fewer_layers(monkeypatch, layers, batch, nodes, expected):
    monkeypatch.undo()
    count, most_layers = job.size_of_a_try(layers, batch, nodes)
    assert (count, min(most_layers, layers)) == expected
