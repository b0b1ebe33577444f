import json
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml

import placer
from placer import InputError
from placer.core.loads import Loads
from placer.core.replicas import ReplicaOptions, ReplicaPlan, Score

FILES = {"sglang": "map.json", "tensorrt-llm": "map.yaml", "vllm": "map.npz", "vllm-ascend": "map.json"}
# Experts 0 and 3 have two replicas each, on three ranks.
RANKS = np.array([[0, 1], [0, 3], [2, 3]])
LOADS = Loads(np.array([[[6, 2, 3, 1]]]))


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_dump(dense_layers=1):
    """Six steps of two MoE layers and 8 experts, whose first two are hot."""
    steps = np.random.default_rng(0).multinomial(800, np.array([9, 7, 1, 1, 2, 1, 2, 1]) / 24, (6, 2))
    counts = np.pad(steps, [(0, 0), (dense_layers, 0), (0, 0)])
    Path("dump.json").write_text(json.dumps({"logical_count": counts.tolist()}))
    config = {"hidden_size": 64, "intermediate_size": 64, "num_experts": 8, "num_experts_per_tok": 2}
    depth = {"num_hidden_layers": 3, "first_k_dense_replace": 1, "num_nextn_predict_layers": 1}
    Path("config.json").write_text(json.dumps(config | depth))


@pytest.mark.parametrize(
    ("runtime", "busiest", "default"),
    [
        # The default layout is [0, 1], [2, 3], [0, 1].
        ("vllm", 3 + 2, 4),
        # Here it is [0, 1], [1, 2], [2, 3].
        ("tensorrt-llm", 3 + 2, 6 + 1),
        # Here it is [0, 1], [2, 3], [3, 0], and ranks 0 and 2 both send to an expert's first replica.
        ("vllm-ascend", 4 + 2, 4 + 2),
    ],
)
def test_a_plan_is_scored_under_the_targets_rule(runtime, busiest, default):
    export = placer.export(ReplicaPlan({0: RANKS}), runtime, FILES[runtime], LOADS, force=True)
    (figure,) = export.figures
    assert (figure.plan, figure.default) == pytest.approx((busiest / 4, default / 4))


def test_sglang_sends_to_the_nearest_replica():
    plan, loads = ReplicaPlan({0: np.array([[0, 1], [0, 2], [0, 3], [4, 5]])}), Loads(np.array([[[12, 1, 1, 2, 0, 0]]]))
    # Both ranks of the second server use its one replica of expert 0.
    assert placer.export(plan, "sglang", "map.json", loads, servers=2, force=True).figures[0].plan == (6 + 2) / 4


def test_a_plan_that_is_worse_than_the_default_is_refused_and_nothing_is_lost():
    Path("map.npz").write_text("the old one")
    with pytest.raises(InputError, match=r"1\.2500 against 1\.0000(.|\n)*--ranks 3 --slots 6 --for vllm -o"):
        placer.export(ReplicaPlan({0: RANKS}), "vllm", "map.npz", LOADS)
    assert Path("map.npz").read_text() == "the old one"


def test_stored_figures_serve_without_inputs_and_time_decides_where_there_is_one():
    scores = {"vllm": Score(1.2, 1.1, "held-out", 0.01, 80, 100), "sglang": Score(1.1, 1.2, "held-out", 0.01, 101, 100)}
    plan = ReplicaPlan({0: RANKS}, scores=scores)
    export = placer.export(plan, "vllm", "map.npz")
    assert ([figure.plan for figure in export.figures], export.basis) == ([1.2, 80], "held-out")
    with pytest.raises(InputError, match=r"101\.0 against 100\.0"):
        placer.export(plan, "sglang", "map.json")
    with pytest.raises(InputError, match="not for 3 servers"):
        placer.export(plan, "vllm", "map.npz", servers=3)


@pytest.mark.parametrize("runtime", FILES)
def test_from_a_dump_to_a_file_and_back(placer_command, runtime):
    write_dump()
    model, name = ("--model", "config.json"), FILES[runtime]
    solve = ("solve", "dump.json", *model, "--ranks", 4, "--slots", 12, "--for", runtime, "--effort", "quick")
    solved = json.loads(placer_command(*solve, "-o", "plan.json", "--json").stdout)["plan"]["balance"]
    for inputs in ([], ["dump.json"]):
        printed = placer_command("export", "plan.json", *inputs, "--to", runtime, "-o", name, "--json").stdout
        (figure,) = json.loads(printed)["figures"]
        assert figure["plan"] == pytest.approx(solved)
        assert figure["plan"] < figure["default"]
    scored = placer_command("evaluate", name, "dump.json", *model, "--ranks", 4, "--json").stdout
    assert json.loads(scored)["plan"]["balance"] == pytest.approx(solved)


def test_a_model_given_late_numbers_the_layers(placer_command):
    for dense_layers in (0, 1):
        write_dump(dense_layers)
        placer_command("solve", "dump.json", "--ranks", 4, "--slots", 12, "--effort", "quick", "-o", "plan.json")
        planned = [ranks.ravel().tolist() for ranks in placer.read_plan("plan.json").layers.values()]
        placer.export("plan.json", "tensorrt-llm", "map.yaml", model="config.json")
        rows = yaml.safe_load(Path("map.yaml").read_text())["initial_global_assignments"]
        assert (list(rows), [rows[1], rows[2]]) == ([1, 2, 3], planned[dense_layers:])
    with pytest.raises(InputError, match=r"layer 0 of the plan may be dense\. Give --model"):
        placer.export("plan.json", "vllm-ascend", "map.json")
    with pytest.raises(InputError, match="3 layers are not those of mixtral-8x7b"):
        placer.export("plan.json", "sglang", "map.json", model="mixtral-8x7b")


def test_layers_that_were_not_planned_get_the_default_layout(make_model):
    plan = ReplicaPlan({1: RANKS}, options=ReplicaOptions(layers=(1,)))
    with pytest.raises(InputError, match="only some layers"):
        placer.export(plan, "vllm", "map.npz")
    export = placer.export(replace(plan, model=make_model()), "vllm", "map.npz")
    assert np.load("map.npz")["phys2log"].tolist() == [[0, 1, 2, 3, 0, 1], [0, 1, 0, 3, 2, 3]]
    assert "not scored: 1" in export.limits[0]


def test_a_runtimes_file_is_converted_unless_it_repeats_an_expert_for_vllm_ascend(placer_command):
    Path("old.yaml").write_text("num_slots: 6\ninitial_global_assignments:\n  1: [0, 0, 1, 2, 3, 1]\n")
    printed = placer_command("export", "old.yaml", "--ranks", 2, "--to", "sglang", "-o", "map.json").stdout
    assert "Not scored" in printed
    assert json.loads(Path("map.json").read_text())["physical_to_logical_map"][1] == [0, 0, 1, 2, 3, 1]
    refusal = placer_command("export", "old.yaml", "--ranks", 2, "--to", "vllm-ascend", "-o", "a.json", status=2).stderr
    assert "layer 1 has an expert twice on a rank" in refusal
    assert "placer solve INPUT --ranks 2 --slots 6 --for vllm-ascend" in refusal


@pytest.mark.parametrize("runtime", FILES)
def test_a_files_name_stays_one_word_in_the_flags(runtime):
    name = '-it\'s $(a) "map"; #1.json'
    export = placer.export(ReplicaPlan({0: RANKS}), runtime, name)
    words = shlex.split(" ".join(export.flags))
    settings = {
        "sglang": lambda: words[words.index("--init-expert-location") + 1],
        "tensorrt-llm": lambda: yaml.safe_load(export.config)["moe_config"]["load_balancer"],
        "vllm": lambda: json.loads(words[-1])["initial_placement"],
        "vllm-ascend": lambda: json.loads(words[-1])["eplb_config"]["expert_map_path"],
    }
    assert settings[runtime]() == f"./{name}"
    assert Path(name).is_file()


def test_sglang_is_given_its_redundant_experts_and_an_all_to_all_backend(placer_command):
    placer.write_plan(ReplicaPlan({0: RANKS}, options=ReplicaOptions(servers=3)), "plan.json")
    printed = placer_command("export", "plan.json", "--to", "sglang", "-o", "map.json").stdout
    for flag in ("--ep-size 3", "--nnodes 3", "--ep-num-redundant-experts 2", "--moe-a2a-backend deepep"):
        assert f"  {flag} \\\n" in printed


@pytest.mark.parametrize(
    ("output", "message"),
    [("map.txt", r"only if its name ends in \.json"), ("plan.json", "also an input"), ("no/map.json", "no folder")],
)
def test_bad_outputs(output, message):
    placer.write_plan(ReplicaPlan({0: RANKS}), "plan.json")
    with pytest.raises(InputError, match=message):
        placer.export("plan.json", "sglang", output)
    assert [path.name for path in Path().iterdir()] == ["plan.json"]


def test_the_wrong_kind_of_plan_is_refused_with_a_command_that_works(placer_command):
    def follow_advice(plan, target, output):
        advice = placer_command("export", plan, "--to", target, "-o", output, status=2).stderr.splitlines()[-1]
        placer_command(*shlex.split(advice)[1:], "--layers", 0, "--effort", "quick")
        placer_command("export", "new-plan.json", "--to", target, "-o", output)

    placer_command("solve", "sample", "--layers", 0, "--strategy", "ep", "-o", "plan.json")
    follow_advice("plan.json", "vllm", "map.npz")
    follow_advice("new-plan.json", "hd-moe", "folder")
    assert (Path("map.npz").is_file(), len(list(Path("folder").iterdir()))) == (True, 1)
