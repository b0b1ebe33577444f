"""`placer mesh` and `placer.plan_mesh`, as users run them."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from msgspec.structs import replace

import placer
from placer.checkpoints.renumbering import old_ids_by_layer
from placer.core.loads import Loads

QWEN = ("mesh", "--model", "qwen3-30b-a3b", "--ranks", 64)


def read(path):
    return json.loads(Path(path).read_text())


@pytest.fixture(scope="module")
def small_model():
    granite = placer.read_model("granite-3.1-1b-a400m")
    body = replace(granite.body, attention=(replace(granite.body.attention[0], num_layers=2),))
    return replace(granite, num_experts=24, top_k=2, num_layers=2, moe_layers=(0, 1), body=body)


def test_the_table_marks_the_chosen_mesh_and_those_that_do_not_fit(placer_command):
    meshes = json.loads(placer_command(*QWEN, "--json").stdout)["meshes"]
    lines = placer_command(*QWEN, "--all").stdout.splitlines()
    rows = [line.split() for line in lines if line.count(",") == 3 and line[0].isdigit()]
    assert [row[0] for row in rows] == [",".join(map(str, each["mesh"].values())) for each in meshes]
    assert [row[-1] == "!" for row in rows] == [each["memory_gb"]["total"] > 72 for each in meshes]
    assert (rows[0][-1], rows[-1][-1]) == ("<", "!")
    assert max(map(len, lines)) <= 80
    assert not list(Path().iterdir())


def test_the_written_groups_and_divisor(placer_command):
    text = placer_command(*QWEN, "--mesh", "2,16,2,8", "--global-batch", 192, "--micro-batch", 2, "-o", "out").stdout
    assert "by dp_size, 32, not by that mesh's size, 8" in " ".join(text.split())
    written = read("out/mesh.json")
    dense, expert = written["dense"], written["expert"]
    assert (dense["shape"], expert["shape"], written["accumulation"]) == ([2, 16, 2], [2, 4, 8], 3)
    assert expert["gradients"] == {"reduce_scatter": "efsdp", "all_reduce": "dp_replicate", "divisor": 32}
    assert dense["gradients"] == {"reduce_scatter": "fsdp", "all_reduce": "dp_replicate", "divisor": 32}
    assert (expert["groups"]["efsdp"][1], expert["groups"]["dp_replicate"][1]) == ([1, 9, 17, 25], [1, 33])
    assert sorted(path.name for path in Path("out").iterdir()) == [
        "mesh.json",
        "torchtitan_mesh.py",
        "transformers.json",
    ]


def test_the_torchtitan_recipe_sets_the_mesh_before_it_builds_the_model(placer_command):
    settings = "--mesh 2,16,2,8 --global-batch 192 --micro-batch 1 --recompute none --precision bf16 --for torchtitan"
    placer_command(*QWEN, *settings.split(), "-o", "out")

    def build(flavor, seq_len, parallelism):
        degrees = ("data_parallel_replicate", "data_parallel_shard", "tensor_parallel", "expert_parallel")
        return flavor, seq_len, [getattr(parallelism, f"{name}_degree") for name in degrees]

    config = runpy.run_path("out/torchtitan_mesh.py")["configure"](
        Mock(parallelism=SimpleNamespace()), build, "30B-A3B"
    )
    assert config.model == ("30B-A3B", 4096, [2, 16, 2, 8])
    assert config.training.num_tokens_per_microbatch_per_dp_rank == 4096
    assert config.training.num_tokens_per_train_step == 192 * 4096
    assert (config.precision.dtype, config.activation_remat) == ("bfloat16", None)
    assert not Path("out/transformers.json").exists()


@pytest.mark.parametrize(("mesh", "syncs"), [("1,64,1,8", True), ("2,32,1,8", False)])
def test_trainer_is_kept_from_holding_unsharded_gradients(placer_command, mesh, syncs):
    placer_command(*QWEN, "--mesh", mesh, "--micro-batch", 1, "-o", "out")
    assert ("sync_each_batch" in Path("out/transformers.json").read_text()) == syncs


@pytest.mark.extras
@pytest.mark.parametrize("mesh", ["1,64,1,8", "2,16,2,8", "8,8,1,1"])
def test_transformers_accepts_the_written_settings(placer_command, mesh):
    from transformers import TrainingArguments
    from transformers.distributed import DistributedConfig

    placer_command(*QWEN, "--mesh", mesh, "-o", "out")
    settings, written = read("out/transformers.json"), read("out/mesh.json")
    config = DistributedConfig(**settings["from_pretrained"]["distributed_config"])
    assert f"{config.dp_replicate_size},{config.fsdp_size},{config.tp_size},{config.ep_size}" == mesh
    assert (config.efsdp_size, config.dp_size) == (
        written["expert"]["shape"][1],
        written["expert"]["gradients"]["divisor"],
    )
    arguments = TrainingArguments("run", **settings["training_arguments"])
    assert arguments.per_device_train_batch_size * arguments.gradient_accumulation_steps * config.dp_size == 512


def test_a_trace_prices_the_busiest_rank_under_the_written_order(placer_command, small_model, make_trace):
    trace = make_trace(small_model, tokens=4000)
    placer.write_trace(trace, "trace.npz")
    arguments = ("mesh", "trace.npz", "--ranks", 4, "--mesh", "1,4,1,4", "--json")
    found = json.loads(placer_command(*arguments, "--jobs", 1, "-o", "one").stdout)
    placer_command(*arguments, "--jobs", 2, "-o", "two")
    assert all(path.read_bytes() == Path("two", path.name).read_bytes() for path in Path("one").iterdir())

    old_ids = old_ids_by_layer(placer.read_plan("one/expert-order.json"), small_model)
    counts = [np.bincount(trace.topk_ids[:, layer].ravel()) for layer in old_ids]
    ordered = np.mean([counts[layer][ranks].sum(axis=1).max() for layer, ranks in old_ids.items()]) / 2000
    assert found["chosen"]["balance"] == pytest.approx(ordered, abs=0.1)
    assert found["order"]["unordered"] == pytest.approx(np.mean([each[:6].sum() for each in counts]) / 2000, abs=0.1)
    assert found["order"]["unordered"] > 1.5 * found["chosen"]["balance"]
    even = placer.plan_mesh(small_model, 4, mesh="1,4,1,4").chosen.seconds
    assert found["chosen"]["seconds"]["imbalance"] > even.imbalance == 0
    assert found["chosen"]["seconds"]["all_to_all"] > even.all_to_all


@pytest.mark.parametrize(("ep", "has_order"), [(2, True), (3, False), (4, False), (12, True), (24, False)])
def test_the_order_keeps_routing_groups(small_model, make_trace, ep, has_order):
    """With 4 groups of 6 experts, nothing can be gained at ep 4 or 24, and at 3 the groups straddle ranks."""
    model, options = replace(small_model, num_groups=4), placer.MeshOptions(framework="transformers", servers=ep)
    order = placer.plan_mesh(None, ep, inputs=make_trace(model), options=options, mesh=placer.Mesh(1, ep, 1, ep)).order
    assert (order.plan is not None) == has_order
    if has_order:
        assert old_ids_by_layer(order.plan, model)[0].shape == (ep, 24 // ep)
        assert order.balance.mean < order.unordered
        solved = placer.solve_replicas(make_trace(model), ep, 24, options=order.plan.options).plan
        assert np.array_equal(solved.layers[1], order.plan.layers[1])
    else:
        assert order.balance.mean == order.unordered > 1


def test_totals_are_marked_in_sample(small_model):
    loads = Loads(np.tile(np.arange(1, 25), (1, 2, 1)) * 1001 + 1)
    order = placer.plan_mesh(small_model, 2, inputs=loads, mesh="1,2,1,2").order
    # As numbered, the second rank has 222 parts of 300.
    assert (order.basis, order.unordered) == ("in-sample", pytest.approx(1.48, abs=0.02))


def test_when_nothing_fits_nothing_is_chosen_or_written(placer_command):
    small = ("mesh", "--model", "deepseek-v3", "--ranks", 8)
    assert json.loads(placer_command(*small, "--json").stdout)["chosen"] is None
    assert "None fits in 72 GB" in placer_command(*small, "-o", "out", status=2).stderr
    assert not Path("out").exists()
    assert "expect it to run out" in placer_command(*small, "--mesh", "1,8,1,8", "-o", "out").stdout


def test_an_existing_folder_is_left_alone(placer_command):
    Path("out").mkdir()
    assert "already exists" in placer_command(*QWEN, "-o", "out", status=2).stderr
    assert not list(Path("out").iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--ranks 8", "give --model"),
        ("--model olmoe-1b-7b --ranks 0", "--ranks is 0"),
        ("--model olmoe-1b-7b --ranks 1000000", "--ranks is 1,000,000"),
        ("--model olmoe-1b-7b --ranks 64 --servers 4", "--servers 8"),
        ("--model olmoe-1b-7b --ranks 20", "--servers 4"),
        ("--model olmoe-1b-7b --ranks 8 --hardware paper-5-50", "it is an accelerator"),
        ("--model olmoe-1b-7b --ranks 8 --hardware mine.toml", "--gpu-memory"),
        ("--model olmoe-1b-7b --ranks 8 --gpu-memory nan", "gpu_memory (GB) is nan"),
        ("--model olmoe-1b-7b --ranks 8 --efficiency 45", "a share of peak FLOPS"),
        ("--model olmoe-1b-7b --ranks 8 --effort best", "needs a trace"),
        ("--model olmoe-1b-7b --ranks 8 --mesh 2,4,1,8 -o out", "Nearest valid"),
        ("sample --model olmoe-1b-7b --ranks 8", "olmoe-1b-7b"),
    ],
)
def test_bad_input_is_refused(placer_command, arguments, message):
    speeds = "gpus_per_server = 4\ntflops = 312\nmemory_bandwidth = 2000\nlink_bandwidth = 300\nnetwork_bandwidth = 25"
    Path("mine.toml").write_text(speeds)
    assert message in placer_command("mesh", *arguments.split(), status=2).stderr
    assert not Path("out").exists()
