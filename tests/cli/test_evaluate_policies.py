import json

import pytest

import placer
from placer import Hardware, Options, Policies
from placer.core.policies import Gating

EVERYTHING = ("--prebroadcast", "auto", "--migrate", "--gating", "--context", 4096)


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    """EP for three layers of the sample, on slow nodes. Its stored policies must stay off unless asked for."""
    options = Options(strategy="ep", layers=(3, 4, 5))
    solved = placer.solve("sample", hardware=Hardware(topology="mesh:2x4", tflops=2), options=options).plan
    stored = Policies(gating=Gating(compute=0.5, traffic=0.25), prebroadcast=2, migrate=True)
    path = tmp_path_factory.mktemp("policies") / "plan.json"
    placer.write_plan(placer.Plan(**vars(solved) | {"policies": stored}), path)
    return path


def test_every_policy_has_its_row_and_gating_its_fidelity(placer_command, plan):
    printed = placer_command("evaluate", plan, "sample-scores", *EVERYTHING).stdout
    for label in ("\nPre-broadcast  ", "\nMigration  ", "\nGating (lossy)  ", "\nTogether (lossy)  "):
        assert printed.count(label) == 2  # For a layer, and end to end.
    for expected in ("15 steps in trace order", "by its predicted_ids", "Top-1 retention 100", "compute 0.5"):
        assert expected in printed
    assert max(map(len, printed.splitlines())) <= 80


def test_json_has_the_policies_and_their_time_between_tokens(placer_command, plan):
    def document(*flags):
        return json.loads(placer_command("evaluate", plan, "sample", "--json", *flags).stdout)

    plain, short, long = (
        document(),
        document("--prebroadcast", "AUTO"),
        document("--prebroadcast", 1, "--context", 4096),
    )
    assert (plain["policies"], plain["end_to_end"]) == (None, None)
    assert short["policies"]["policies"] == {"gating": None, "prebroadcast": "auto", "migrate": False}
    static, policy = long["policies"]["rows"]
    assert static["total_us"] == pytest.approx(plain["plan"]["total_us"])
    assert policy["speedup"] > 1
    assert long["end_to_end"]["rows"][1]["moe_us"] == pytest.approx(24 * policy["total_us"])
    (prediction,) = long["policies"]["broadcasts"]["predictions"]
    assert prediction["predictor"] == "fitted"
    assert prediction["accuracy"] > prediction["blind_accuracy"]
    # Attention gives a broadcast more time.
    assert long["policies"]["broadcasts"]["window_us"] > short["policies"]["broadcasts"]["window_us"] + 100


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--prebroadcast", "some"), "neither auto nor a number"),
        (("--prebroadcast", "-1"), "neither auto nor a number"),
        (("--gating",), "--scores"),
        (("--prebroadcast", 1, "--context", 0), "--context is 0"),
    ],
)
def test_bad_requests_get_one_error(placer_command, plan, flags, message):
    assert message in placer_command("evaluate", plan, "sample", *flags, status=2).stderr


def test_policies_are_refused_for_replicas(placer_command):
    placer_command(
        "solve", "sample", "--ranks", 4, "--slots", 32, "--strategy", "default", "--layers", 0, "-o", "r.json"
    )
    for flags in (("--prebroadcast", 1), ("--migrate",), ("--gating",)):
        refused = placer_command("evaluate", "r.json", "sample", *flags, status=2).stderr
        assert f"{flags[0]} is for shards, but r.json places replicas" in refused
    with pytest.raises(placer.InputError, match="ReplicaPlan, but must be Plan"):
        placer.evaluate_policies(placer.read_plan("r.json"), "sample", Policies(migrate=True))
