"""Files in the wrong place on a command line lose nothing, and the error says where they belong."""

import json
import shutil
from pathlib import Path

import pytest

import placer
from placer import InputError
from placer.formats.outputs import require_output

RELEASED = Path(__file__).parents[1] / "released" / "0.1.0"
TEXTS = {
    "hd.json": '{"0": [[5, 1]]}',
    "rows.csv": "token,layer,e0\n0,0,1\n",
    "loads.csv": "layer,0,1\n0,5,7\n",
    "counts.json": '{"logical_count": [[5, 7]]}',
    "response.json": json.dumps({"meta_info": {"routed_experts": "A" * 32}}),
    "config.json": '{"model_type": "mixtral"}',
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    for name, text in TEXTS.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", [None, "plan", "trace"])
@pytest.mark.parametrize("name", ["hd.json", "rows.csv", "loads.csv", "counts.json", "response.json"])
def test_what_placer_never_writes_is_never_replaced(name, kind):
    with pytest.raises(InputError, match=f"{name}: it is a recording.*would be lost"):
        require_output(name, [], kind)


@pytest.mark.parametrize(("name", "own", "other"), [("trace.npz", "trace", "plan"), ("shards.json", "plan", "trace")])
def test_a_plan_or_trace_is_replaced_only_by_its_own_kind(name, own, other):
    require_output(name, [], own)
    for kind in (other, None):
        with pytest.raises(InputError, match=f"it is a {own}, which would be lost"):
            require_output(name, [], kind)


@pytest.mark.parametrize("target", ["sglang", "tensorrt-llm", "vllm", "vllm-ascend", "jax"])
def test_an_export_replaces_an_earlier_one(target):
    for _ in range(2):
        placer.export("expert-order.json", target, "map.json")
    assert Path("map.json").stat().st_size


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("solve -o trace.npz bare-trace.npz --ranks 2 --slots 8", "trace.npz: it is a trace, which would be lost"),
        ("export replicas.json --to vllm -o trace.npz", "it is a trace"),
        ("export replicas.json --to sglang -o shards.json", "it is a plan"),
        ("record model rows.csv -o shards.json", "it is a plan"),
        *((f"evaluate {name} shards.json", "PLAN comes before INPUT") for name in ("sample", "hd.json", "rows.csv")),
        ("permute replicas.json . -o out", "CHECKPOINT comes before PLAN"),
        ("inspect sample-score", "Did you mean sample-scores?"),
        ("inspect config.json", "Give it to --model"),
        ("inspect sample --placement replicas.json", "--placement is for TensorRT-LLM's statistics"),
        ("solve sample --hardware mesh:4x8 -o new.json", "Give it to --topology"),
    ],
)
def test_commands(placer_command, command, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in " ".join(placer_command(*command.split(), status=2).stderr.split())
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_folder_of_traces_is_not_taken_for_the_one_dump_among_them():
    Path("runs").mkdir()
    shutil.copy("counts.json", "runs")
    shutil.copy("config.json", "runs")
    assert placer.read_workload("runs").counts.tolist() == [[[5, 7]]]
    shutil.copy("rows.csv", "runs")
    with pytest.raises(InputError, match=r"both counts.json and rows.csv"):
        placer.read_workload("runs")


def test_readers_take_a_models_name():
    Path("ranks.json").write_text(
        '{"format": "placer-placement", "version": 1, "kind": "replicas", '
        '"layers": [{"layer": 0, "ranks": [[0, 1, 2, 3, 4, 5, 6, 7]]}]}'
    )
    assert placer.read_plan("ranks.json", "mixtral-8x7b").model.hidden == 4096
    with pytest.raises(InputError, match="not whole tokens of 32 layers and top-2"):
        placer.read_trace("response.json", "mixtral-8x7b")
