import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

SOLVE = ("solve", "sample", "--ranks", 8, "--slots", 40, "--layers", "0-2", "--effort", "quick")


def write(name, document):
    Path(name).write_text(json.dumps(document))
    return name


def test_solve_prints_the_comparison_and_evaluate_needs_only_the_plan(placer_command):
    solved = placer_command(*SOLVE, "--hardware", "h100-cluster", "--servers", 2, "-o", "plan.json").stdout
    for expected in ("Default layout", "EPLB, global", "Modelled", "messages between servers", "held-out of 7,718"):
        assert expected in solved
    assert solved.startswith(placer_command("evaluate", "plan.json", "sample").stdout)
    assert json.loads(Path("plan.json").read_text())["kind"] == "replicas"


def test_the_seed_decides_the_bytes_and_jobs_do_not(placer_command):
    for name, options in {"a": ("--jobs", 1), "b": ("--jobs", 3), "c": ("--seed", 1)}.items():
        placer_command(*SOLVE, *options, "-o", name)
    layers = {name: json.loads(Path(name).read_text())["layers"] for name in "ac"}
    assert Path("a").read_bytes() == Path("b").read_bytes()
    assert layers["a"] != layers["c"]


def test_a_runtimes_own_file_is_scored_under_its_rule_and_replanned(placer_command):
    loads = write("loads.json", {"logical_count": [[600, 500, 200, 100]]})
    current = write("map.json", {"physical_to_logical_map": [[0, 1, 2, 3]]})
    scored = json.loads(placer_command("evaluate", current, loads, "--ranks", 2, "--json").stdout)
    assert (scored["options"]["dispatch"], scored["plan"]["balance"]) == ("nearest", pytest.approx(1100 / 700))
    printed = placer_command("solve", loads, "--from", current, "--ranks", 2, "-o", "plan.json").stdout
    assert "Moves 2 experts of 4" in printed
    assert "keep the current placement" in placer_command("solve", loads, "--from", "plan.json", "-o", "next").stdout
    other = placer_command("evaluate", "plan.json", loads, "--for", "vllm-ascend", "--json").stdout
    assert json.loads(other)["options"]["dispatch"] == "by-rank"


def test_slot_statistics_are_folded_by_the_placement_that_ran(placer_command):
    Path("stats").mkdir()
    write("stats/meta_info.json", {"num_experts": 4, "num_experts_per_token": 1})
    save_file({"100_0": np.array([20, 30, 20, 10])}, "stats/rank0.safetensors")
    Path("ran.yaml").write_text("num_slots: 4\ninitial_global_assignments:\n  0: [0, 1, 0, 2]\n")
    scored = placer_command("evaluate", "ran.yaml", "stats", "--ranks", 2, "--placement", "ran.yaml", "--json").stdout
    assert (json.loads(scored)["num_experts"], json.loads(scored)["plan"]["balance"]) == (3, pytest.approx(50 / 40))


def test_a_cluster_file_sets_the_servers_and_speeds(placer_command):
    fields = "gpus_per_server = 4\ntflops = 100\nmemory_bandwidth = 900\nlink_bandwidth = 100\nnetwork_bandwidth = 9"
    Path("rack.toml").write_text(fields)
    solved = json.loads(placer_command(*SOLVE, "--hardware", "rack.toml", "--tflops", 5, "-o", "p", "--json").stdout)
    assert (solved["options"]["servers"], solved["hardware"]["tflops"]) == (2, 5)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--ranks 6 --slots 40", "nearest valid counts are 36 and 42"),
        ("--ranks 8 --slots 5", "nearest valid count is 32"),
        ("--ranks 2 --slots 66", "nearest valid count is 64"),
        ("--ranks 8", "both --ranks and --slots"),
        ("--ranks 8 --slots 40 --servers 3", "do not divide among 3 servers"),
        ("--ranks 8 --slots 40 --topology mesh:2x4", "--topology is for shards"),
        ("--ranks 8 --slots 40 --hardware paper-5-50", "Replicas need a GPU cluster"),
        ("--ranks 8 --slots 40 --tflops 3", "Give --hardware h100-cluster"),
        ("--ranks 8 --slots 40 --strategy tp", "must be one of placer, default, eplb"),
        ("--ranks 8 --slots 40 --max-moves 3", "--max-moves needs --from"),
        ("--ranks 8 --slots 40 --servers 2 --keep-groups", "needs a model with routing groups"),
        ("--ranks 8 --slots 40 --skip-steps 1", "needs an input with recorded steps"),
        ("--ranks 16 --slots 48 --servers 1 --hardware h100-cluster", "more than the 8 GPUs"),
        ("--hardware h100-cluster", "Give --ranks and --slots"),
        ("--for sglang", "--for is for replicas"),
        ("--from plan.json", "plan.json"),
    ],
)
def test_bad_usage_gets_one_error_and_leaves_the_output(placer_command, arguments, cause):
    Path("plan.json").write_text("old")
    assert cause in placer_command("solve", "sample", *arguments.split(), "-o", "plan.json", status=2).stderr
    assert Path("plan.json").read_text() == "old"
