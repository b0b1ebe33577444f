import json

import numpy as np
import pytest

import placer
from placer import Cluster, Hardware, InputError, Options, Plan, ReplicaOptions, ReplicaPlan, Trace
from placer.core.loads import Loads
from placer.core.shards import Shards
from placer.jobs.drop_rates import DropOptions


@pytest.fixture
def alike(make_model):
    """Every token chooses experts 0 and 2, of four."""
    return Trace(np.array([[[0, 2]]] * 64), model=make_model(num_layers=1))


def check_worked_example(report):
    # Two devices have a group of 4 tokens each, and an expert has 2 places. The first two tokens of a group are
    # served twice, and the others not at all. Each of the 4 served goes to one other device: 1,000 values of 4 bytes.
    assert (report.group_size, report.num_groups, report.places) == (4, 2, 2)
    assert (report.losses.dropped, report.losses.dropped_tokens, report.losses.padding) == pytest.approx((0.5,) * 3)
    assert report.all_to_all_bytes["plan"] == pytest.approx(4 * 4000)
    # Padded, each device sends 2 places to each of the other's 2 experts.
    assert report.padded_bytes == pytest.approx(8 * 4000)


def test_replicas_worked_by_hand(alike):
    plan = ReplicaPlan({0: np.array([[0, 1], [2, 3]])})
    cluster = Cluster(gpus_per_server=2, tflops=1, memory_bandwidth=1e6, link_bandwidth=1, network_bandwidth=1)
    options = ReplicaOptions(capacity_factor=1, group_size=4)
    evaluation = placer.evaluate_replicas(plan, alike, cluster=cluster, options=options)
    check_worked_example(evaluation.capacity)
    # A GPU computes 4 tokens at 3 us, and sends 2 at 4 us there and back.
    assert (evaluation.plan.compute_us, evaluation.plan.traffic_us) == pytest.approx((12, 8))


def test_shards_worked_by_hand(alike):
    plan = Plan({0: Shards(np.arange(4), np.array([0, 0, 1, 1]), np.zeros(4, int), np.full(4, 500))})
    hardware = Hardware(topology="mesh:1x2", tflops=1, memory_bandwidth=1e6, link_bandwidth=1, hop_latency=0)
    evaluation = placer.evaluate(plan, alike, hardware=hardware, options=Options(batch=8, capacity_factor=1))
    check_worked_example(evaluation.capacity)
    assert (evaluation.plan.compute_us, evaluation.plan.traffic_us) == pytest.approx((12, 8))


def test_a_limit_that_is_never_reached_changes_no_plan(make_model, make_trace):
    trace, same = make_trace(make_model(num_experts=8)), {"effort": "quick", "batch": 64, "phase": "prefill"}
    free, roomy = (
        placer.solve(trace, hardware=Hardware(topology="mesh:2x2"), options=Options(**same, capacity_factor=factor))
        for factor in (None, 4)
    )
    assert free.evaluation.capacity is None and roomy.evaluation.capacity.losses.dropped == 0
    assert free.evaluation.plan == roomy.evaluation.plan


@pytest.mark.parametrize("strategy", ["placer", "paper"])
def test_shards_are_solved_for_the_choices_served(make_model, make_trace, strategy):
    trace, hardware = make_trace(make_model(num_layers=1), skew=3), Hardware(topology="mesh:2x2")
    options = Options(effort="quick", batch=64, capacity_factor=0.25, strategy=strategy)
    evaluation = placer.solve(trace, hardware=hardware, options=options).evaluation
    assert evaluation.capacity.losses.dropped >= 0.75
    # At most 2 places for each of 4 experts and 4 groups, at 0.6 us a token on 4 nodes, or reading 4.8 us of weights.
    assert evaluation.floor.total_us <= 4.8 + 1e-9


def test_replicas_are_solved_for_the_choices_served(make_model):
    # Of every 32 tokens, two ranks get 12 + 2 + 2 and 6 + 5 + 5. With 6 places, that would leave 10 against 16,
    # and the even split is 6 + 5 + 2 for each.
    ids = np.tile(np.repeat(np.arange(6), [12, 6, 5, 5, 2, 2]), 64).reshape(-1, 1, 1)
    trace = Trace(ids, model=make_model(num_layers=1, num_experts=6, top_k=1))
    options = ReplicaOptions(capacity_factor=1.125, group_size=32)
    unlimited_best = ReplicaPlan({0: np.array([[0, 4, 5], [1, 2, 3]])})
    assert placer.evaluate_replicas(unlimited_best, trace, options=options).plan.balance == pytest.approx(16 / 13)
    ranks = placer.solve_replicas(trace, 2, 6, options=options).plan.layers[0]
    assert np.array([6, 6, 5, 5, 2, 2])[ranks].sum(axis=1).tolist() == [13, 13]


def test_groups_are_runs_of_tokens_unless_the_phase_says_otherwise():
    assert [Options().phase, ReplicaOptions().phase] == ["decode"] * 2
    assert [Options(capacity_factor=1).phase, ReplicaOptions(capacity_factor=1).phase] == ["prefill"] * 2
    assert Options(capacity_factor=1, phase="decode").phase == "decode"


def test_a_plan_remembers_its_limit_and_evaluate_can_lift_it(placer_command):
    solve = ("solve", "sample-scores", "--ranks", 4, "--slots", 32, "--layers", 0, "--effort", "quick", "-o", "p.json")
    printed = placer_command(*solve, "--capacity-factor", 1.25, "--group-size", 128).stdout
    assert "an expert takes 40 tokens from a group of 128" in printed and "512 prefill tokens" in printed

    def capacity(*flags):
        return json.loads(placer_command("evaluate", "p.json", "sample-scores", "--json", *flags).stdout)["capacity"]

    dropping, rerouting = capacity()["losses"], capacity("--overflow", "next-best")["losses"]
    assert f"{dropping['dropped']:.2%}" in printed and rerouting["dropped"] < dropping["dropped"] / 10
    assert rerouting["dropped"] + rerouting["rerouted"] == pytest.approx(dropping["dropped"])
    assert capacity("--capacity-factor", "inf") is None


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--capacity-factor 0", "between 0.01 and"),
        ("--capacity-factor nan", "between 0.01 and"),
        ("--group-size 4", "--group-size needs --capacity-factor"),
        ("--overflow drop", "--overflow needs --capacity-factor"),
        ("--capacity-factor 1 --group-size 129", "more than a batch of 128"),
        ("--capacity-factor 1 --overflow next-best", "placer record --scores"),
        ("--capacity-factor 1 --accounting hd-moe", "Use --accounting physical"),
        ("--capacity-factor 1 --ranks 32 --slots 32 --group-size 1000000", "Lower --group-size"),
    ],
)
def test_refusals(placer_command, flags, message):
    assert message in " ".join(
        placer_command("solve", "sample", "-o", "p.json", *flags.split(), status=2).stderr.split()
    )


def test_loads_have_no_groups(alike):
    loads = Loads(np.ones((1, 1, 4), int), model=alike.model)
    assert placer.inspect(loads).workloads[0].capacity is None
    with pytest.raises(InputError, match="Drop rates need a trace"):
        placer.inspect(loads, drops=DropOptions(drop_rate=0.1))
    with pytest.raises(InputError, match="Capacity needs a trace"):
        placer.solve(loads, options=Options(capacity_factor=1))
    with pytest.raises(InputError, match="Capacity needs a trace"):
        placer.solve_replicas(loads, 2, 4, options=ReplicaOptions(capacity_factor=1))


@pytest.mark.parametrize(("rate", "overall", "every_layer"), [(0, 1.59, 1.59), (0.05, 1.39, 1.49), (0.15, 0.99, 1.29)])
def test_the_smallest_factor_worked_by_hand(rate, overall, every_layer):
    # Two experts share a group of 100 tokens 80 to 20 in one layer, and evenly in the other. So 5% allows 70 places
    # over both, or 75 in each. Any factor above 69 / 50 = 1.38 gives 70.
    ids = np.stack([np.arange(100) >= 80, np.arange(100) % 2], axis=1)[..., None]
    rates = placer.inspect(Trace(ids), drops=DropOptions(drop_rate=rate)).workloads[0].capacity
    assert (rates.smallest.factor, rates.smallest_for_every_layer.factor) == (overall, every_layer)
    first = rates.curve[0]
    assert (first.factor, first.places, first.losses.dropped, first.worst_dropped) == (1, 50, 0.15, 0.3)


def test_inspect_takes_a_rate_as_a_share_or_in_percent(placer_command):
    share, percent = (
        placer_command("inspect", "sample-scores", "--capacity-factor", "1,1.1", "--drop-rate", rate).stdout
        for rate in ("0.05", "5%")
    )
    assert share == percent and "drops at most 5% of choices" in share and "\n1.1 " in share
    assert "such as 0.01 or 1%" in placer_command("inspect", "sample", "--drop-rate", 1, status=2).stderr
    assert "do not fill a group" in placer_command("inspect", "sample", "--group-size", 9000, status=2).stderr
