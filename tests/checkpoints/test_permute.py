"""Permuting, byte by byte, on checkpoints small enough to write out. Nothing here needs torch."""

import errno
import json
import os
import shutil
import subprocess
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

import placer
from placer.core.replicas import ReplicaPlan
from placer.core.shards import Shards
from placer_cli.main import main

CONFIG = {
    "hidden_size": 8,
    "intermediate_size": 4,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "num_hidden_layers": 3,
    "first_k_dense_replace": 1,
    "num_nextn_predict_layers": 1,
}
GROUPED = {"n_group": 2, "topk_group": 1}
INDEX = "model.safetensors.index.json"
MLP = "model.layers.1.mlp."

# Experts a, b, c, d become c, a, d, b. The inverse would give b, d, a, c.
PLAN = ReplicaPlan({1: np.array([[2, 0], [3, 1]])})

# A tensor is its dtype, shape and bytes.
ROWS, MOVED_ROWS = ("BF16", [4, 1], b"aabbccdd"), ("BF16", [4, 1], b"ccaaddbb")
SCALAR = ("F32", [], b"same")
STACKED = {f"{MLP}gate.weight": ROWS, f"{MLP}experts.down_proj": ROWS}


def separate(letters, block=MLP, part="w1.weight"):
    return {f"{block}experts.{e}.{part}": ("F8_E4M3", [1, 2], 2 * letter.encode()) for e, letter in enumerate(letters)}


def save_file(path, tensors):
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, (dtype, shape, data) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end := end + len(data)]}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + b"".join(data for _, _, data in tensors.values()))


def load_file(path):
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    assert header.pop("__metadata__") == {"format": "pt"}
    assert start % 8 == 0
    return {name: (t["dtype"], t["shape"], content[start:][slice(*t["data_offsets"])]) for name, t in header.items()}


def save(folder, *files, **config):
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(CONFIG | config))
    names = [f"model-{index}.safetensors" for index in range(len(files))] if files[1:] else ["model.safetensors"]
    for name, tensors in zip(names, files, strict=True):
        save_file(folder / name, tensors)
    if files[1:]:
        weight_map = {tensor: name for name, tensors in zip(names, files, strict=True) for tensor in tensors}
        (folder / INDEX).write_text(json.dumps({"weight_map": weight_map}))
    return folder


def permuted(tmp_path, tensors, plan=PLAN, **config):
    placer.permute(save(tmp_path / "in", tensors, **config), plan, tmp_path / "out")
    return load_file(tmp_path / "out" / "model.safetensors")


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def assert_refused(tmp_path, message, plan=PLAN, output="out", **options):
    before = contents(tmp_path)
    with pytest.raises(placer.InputError, match=message):
        placer.permute(tmp_path / "in", plan, tmp_path / output, **options)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "part",
    [
        "gate.bias",
        "gate.e_score_correction_bias",
        "gate.weight_scale",
        "router.bias",
        "router.gate.bias",
        "e_score_correction_bias",
        "experts.gate_up_proj_bias",
        "experts.gate_up_proj_scales",
        "input_linear.weight",
    ],
)
def test_rows_move_with_their_expert(tmp_path, part):
    tensors = STACKED | {MLP + part: ROWS}
    assert permuted(tmp_path, tensors) == dict.fromkeys(tensors, MOVED_ROWS)


@pytest.mark.parametrize(("dtype", "shape"), [("U8", [4, 1, 1, 2]), ("F4", [4, 4]), ("F8_E8M0", [4, 2])])
def test_any_dtype_moves(tmp_path, dtype, shape):
    name = f"{MLP}experts.down_proj_blocks"
    assert permuted(tmp_path, STACKED | {name: (dtype, shape, b"aAbBcCdD")})[name] == (dtype, shape, b"cCaAdDbB")


@pytest.mark.parametrize(
    "block", ["model.language_model.layers.1.mlp.", "layers.1.ffn.", "model.layers.1.block_sparse_moe."]
)
def test_separate_experts_move_with_their_scales(tmp_path, block):
    def tensors(letters, router):
        scales = separate(letters.upper(), block, "w1.weight_scale_inv")
        return separate(letters, block) | scales | {f"{block}gate.weight": router}

    assert permuted(tmp_path, tensors("abcd", ROWS)) == tensors("cadb", MOVED_ROWS)


def test_bitsandbytes_states_of_different_lengths_move(tmp_path):
    def states(lengths):
        name = MLP + "experts.{}.w1.weight.quant_state.bitsandbytes__nf4"
        return {name.format(expert): ("U8", [length], b"x" * length) for expert, length in enumerate(lengths)}

    assert permuted(tmp_path, STACKED | states([1, 2, 3, 4])).items() >= states([3, 1, 4, 2]).items()


def test_null_metadata_is_no_metadata(tmp_path):
    path = save(tmp_path / "in", STACKED) / "model.safetensors"
    path.write_bytes(path.read_bytes().replace(b'{"format": "pt"}', b"null".center(16)))
    placer.permute(tmp_path / "in", PLAN, tmp_path / "out")
    assert (tmp_path / "out" / "model.safetensors").read_bytes().endswith(2 * b"ccaaddbb")


def test_a_table_of_expert_ids_gets_the_new_ids(tmp_path):
    def table(ids):
        return {f"{MLP}gate.tid2eid": ("I64", [2, 2], np.array(ids, "<i8").tobytes())}

    # Old experts 0, 1, 2, 3 are now 1, 3, 0, 2.
    assert permuted(tmp_path, STACKED | table([0, 1, 2, 3])).items() >= table([1, 3, 0, 2]).items()


def test_what_does_not_depend_on_the_renumbered_ids_stays(tmp_path):
    parts = ("shared_experts.up_proj.weight", "shared_expert.up_proj.weight", "shared_expert_gate.weight")
    same = {MLP + part: ROWS for part in parts} | {
        f"{MLP}experts.down_proj_input_scale": SCALAR,
        f"{MLP}gate.weight_scale": SCALAR,
        "model.layers.0.mlp.gate_proj.weight": ROWS,
        "model.layers.1.self_attn.q_proj.weight": ROWS,
        "model.visual.layers.1.mlp.fc1.weight": ROWS,
        "model.visual.blocks.1.mlp.router.weight": ROWS,
        "mtp.router.weight": ROWS,
        "lm_head.weight": ROWS,
    }
    # A layer that is not in the plan, DeepSeek's MTP layer, and Qwen3.5's.
    for block in ("model.layers.2.mlp.", "model.layers.3.mlp.", "mtp.layers.1.mlp."):
        same |= separate("abcd", block) | {f"{block}gate.weight": ROWS}
    plan = ReplicaPlan(dict.fromkeys((1, 3), PLAN.layers[1]))
    assert permuted(tmp_path, STACKED | same, plan) == dict.fromkeys(STACKED, MOVED_ROWS) | same


def test_experts_move_between_the_files_of_an_index(tmp_path):
    def halves(letters, router):
        experts = list(separate(letters).items())
        return [dict(experts[:2]), dict(experts[2:]) | {f"{MLP}gate.weight": router}]

    source = save(tmp_path / "in", *halves("abcd", ROWS))
    placer.permute(source, PLAN, tmp_path / "out")
    assert [load_file(tmp_path / "out" / f"model-{index}.safetensors") for index in (0, 1)] == halves(
        "cadb", MOVED_ROWS
    )
    assert (tmp_path / "out" / INDEX).read_bytes() == (source / INDEX).read_bytes()


def test_a_cache_snapshot_becomes_real_files_without_other_weights(tmp_path):
    blobs = save(tmp_path / "blobs", STACKED)
    kept = ["tokenizer.model", "LICENSE", "additional_chat_templates/rag.jinja"]
    stale = ["pytorch_model.bin", "pytorch_model.bin.index.json", "consolidated.safetensors", "Q4.GGUF"]
    for name in [*kept, *stale, "original/model.safetensors", "original/config.json", ".git/HEAD"]:
        (blobs / name).parent.mkdir(exist_ok=True)
        (blobs / name).write_text(name)
    snapshot = shutil.copytree(blobs, tmp_path / "snapshot", copy_function=os.symlink)
    before = contents(blobs)
    done = placer.permute(snapshot, PLAN, tmp_path / "out")
    assert contents(blobs) == contents(snapshot) == before
    written = {name: data for name, data in contents(tmp_path / "out").items() if data}
    assert written.keys() == {*kept, "config.json", "model.safetensors", "placer-permutation.json"}
    assert all(written[name] == before[name] for name in [*kept, "config.json"])
    assert not any(path.is_symlink() for path in (tmp_path / "out").rglob("*"))
    assert set(done.left_out) == {*stale, "original/"}


def test_memory_does_not_grow_with_a_tensor(tmp_path):
    row_bytes = 20 << 20
    data = b"".join(letter * row_bytes for letter in (b"a", b"b", b"c", b"d"))
    source = save(tmp_path / "in", STACKED | {f"{MLP}experts.up_proj": ("U8", [4, row_bytes], data)})
    permute = placer.permute
    tracemalloc.start()
    permute(source, PLAN, tmp_path / "out")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < row_bytes
    moved = load_file(tmp_path / "out" / "model.safetensors")[f"{MLP}experts.up_proj"][2]
    assert moved == b"".join(letter * row_bytes for letter in (b"c", b"a", b"d", b"b"))


def test_the_record_lists_each_renumbering_and_stops_a_repeat(tmp_path):
    placer.permute(save(tmp_path / "first", STACKED), PLAN, tmp_path / "in")
    assert_refused(tmp_path, "already been applied")
    assert placer.permute(
        tmp_path / "in", ReplicaPlan({1: np.array([[1], [3], [0], [2]])}), tmp_path / "out"
    ).was_permuted
    assert load_file(tmp_path / "out" / "model.safetensors") == STACKED
    assert json.loads((tmp_path / "out" / "placer-permutation.json").read_text())["renumberings"] == [
        {"ranks": 2, "old_ids": {"1": [2, 0, 3, 1]}},
        {"ranks": 4, "old_ids": {"1": [1, 3, 0, 2]}},
    ]


@pytest.mark.parametrize(
    ("ranks", "config", "router"),
    [
        ([[3], [2], [0], [1]], GROUPED, b"ddccaabb"),  # Whole groups swap, and one is shuffled.
        ([[3, 0, 2, 1]], GROUPED, b"aabbccdd"),  # One rank has both groups, so their order there is free.
        ([[2, 0], [3, 1]], GROUPED | {"topk_method": "greedy"}, b"ccaaddbb"),  # The groups limit nothing.
    ],
)
def test_renumberings_that_keep_the_routing_are_applied(tmp_path, ranks, config, router):
    assert permuted(tmp_path, STACKED, ReplicaPlan({1: np.array(ranks)}), **config)[f"{MLP}gate.weight"][2] == router


OTHER_MODEL = placer.Model(name="wider", hidden=16, width=4, num_experts=4, top_k=2, num_layers=3, moe_layers=(1, 2))


@pytest.mark.parametrize(
    ("plan", "config", "message"),
    [
        (PLAN, GROUPED, "layer 1 mixes the 2 routing groups.*--ranks 2 --slots 4 --servers 2 --keep-groups"),
        (ReplicaPlan({1: np.array([[0, 1, 2], [0, 1, 3]])}), {}, "6 slots for 4 experts.*--ranks 2 --slots 4 -o"),
        (ReplicaPlan({1: np.array([[0, 1], [2, 3], [0, 2]])}), {}, "--ranks 2 --slots 4"),  # 3 does not divide 4.
        (placer.Plan({1: Shards(*np.array([[0], [0], [0], [4]]))}), {}, "shards.*--ranks 4 --slots 4"),
        (ReplicaPlan({0: PLAN.layers[1]}), {}, "layer 0, which is not an MoE layer"),
        (ReplicaPlan({3: PLAN.layers[1]}), {}, "only MTP layers"),
        (ReplicaPlan({2: PLAN.layers[1]}), {}, "layer 2 has no sets of tensors"),
        (ReplicaPlan({1: np.array([[1, 0]])}), {}, "has 2 experts, but in has 4"),
        (ReplicaPlan(PLAN.layers, OTHER_MODEL), {}, "made for wider"),
    ],
)
def test_a_plan_that_cannot_be_applied_is_refused(tmp_path, plan, config, message):
    save(tmp_path / "in", STACKED, **config)
    assert_refused(tmp_path, message, plan)


@pytest.mark.parametrize("num_ranks", [2, 4, 8])  # Fewer than the groups, as many, and more.
def test_the_command_in_a_refusal_makes_a_plan_that_is_accepted(tmp_path, placer_command, make_trace, num_ranks):
    rows = dict.fromkeys(STACKED, ("U8", [16, 1], bytes(range(16))))
    source = save(tmp_path / "in", rows, num_experts=16, num_hidden_layers=2, n_group=4, topk_group=2)
    placer.write_trace(make_trace(placer.read_model(source)), "trace.npz")
    placer.write_plan(ReplicaPlan({1: np.arange(16).reshape(-1, num_ranks).T}), "mixed.json")
    refusal = placer_command("permute", "in", "mixed.json", "-o", "out", status=2).output
    remedy = refusal.partition("with: placer ")[2].replace("INPUT", "trace.npz").replace("CHECKPOINT", "in")
    placer_command(*remedy.split())
    placer_command("permute", "in", "plan.json", "-o", "out")
    old_ids = np.frombuffer(load_file(tmp_path / "out" / "model.safetensors")[f"{MLP}gate.weight"][2], np.uint8)
    planned = placer.read_plan("plan.json").layers[1]
    assert np.sort(old_ids.reshape(num_ranks, -1)).tolist() == np.sort(planned).tolist()
    assert all(len(set(group // 4)) == 1 for group in old_ids.reshape(4, 4))


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        (STACKED | {f"{MLP}gate.weight_scale_inv": ("F32", [2, 1], b"abcdefgh")}, "has 2 rows for 4 experts"),
        (STACKED | {f"{MLP}gate.qweight": ROWS}, "cannot tell how .*gate.qweight"),  # Its experts are columns.
        (STACKED | {f"{MLP}gate.bias": ("U8", [1, 4], b"abcd")}, "cannot tell how .*gate.bias"),
        (STACKED | {f"{MLP}gate.lora_B.weight": ROWS}, "cannot tell how .*lora_B"),
        (STACKED | {f"{MLP}coefficient.weight": ROWS}, "cannot tell how .*coefficient"),
        (STACKED | {"model.layers.1.router.per_expert_scale": ROWS}, "cannot tell how .*per_expert_scale"),
        (STACKED | {"model.expert_bias": ROWS}, "cannot tell how model.expert_bias"),
        (STACKED | {f"{MLP}experts.w1": ("U8", [8], b"aabbccdd")}, "cannot tell how .*experts.w1"),
        (STACKED | {f"{MLP}experts.w1": ("F4", [4, 1], b"ab")}, "cannot tell how .*experts.w1"),
        (STACKED | {f"{MLP}gate.tid2eid": ("I16", [1, 1], b"\4\0")}, "not expert ids"),
        (STACKED | {"talker.layers.1.mlp.experts.down_proj": ROWS}, "2 sets of tensors"),
        (STACKED | separate("abc"), "lacks expert 3"),
        (STACKED | separate("abcde"), "has an expert 4"),
        (STACKED | separate("abcd") | {f"{MLP}experts.0.w1.scale": SCALAR}, "stored differently"),
        (separate("abcd"), "no router weight"),
    ],
)
def test_a_block_that_is_not_understood_is_refused(tmp_path, tensors, message):
    save(tmp_path / "in", tensors)
    assert_refused(tmp_path, message)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model-0.safetensors", lambda data: data[:-1], "model-0.safetensors: it has .* bytes, but its header says"),
        ("model-0.safetensors", lambda data: b"version 1\noid sha256:0\n", "git lfs pull"),
        ("model-0.safetensors", lambda data: data.replace(b"[8, 16]", b"[7, 16]"), "do not follow"),
        ("model-0.safetensors", None, "model-0.safetensors: cannot read it"),
        ("model-1.safetensors", lambda data: data.replace(b"lm_head", b"no_head"), "lists lm_head, which no file has"),
        (INDEX, lambda data: data.replace(b"model-1", b"sub/model-1"), "must lie beside it"),
        (INDEX, None, "neither model.safetensors nor"),
        ("model.safetensors", lambda data: b"", "two sets of weights"),
        ("adapter_config.json", lambda data: b"{}", "adapter"),
        ("config.json", None, "not a checkpoint"),
    ],
)
def test_a_damaged_checkpoint_is_refused(tmp_path, name, change, message):
    path = save(tmp_path / "in", STACKED, {"lm_head": ROWS}) / name
    if change:
        path.write_bytes(change(path.read_bytes() if path.exists() else b""))
    else:
        path.unlink()
    assert_refused(tmp_path, message)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("in", "within the checkpoint"),
        ("link/new", "within the checkpoint"),
        ("mine", "already exists"),
        ("mine/notes.txt", "already exists"),
        ("dangling", "already exists"),
        ("missing/out", "no folder"),
    ],
)
def test_the_output_never_replaces_anything(tmp_path, output, message):
    (tmp_path / "link").symlink_to(save(tmp_path / "in", STACKED))
    (tmp_path / "dangling").symlink_to(tmp_path / "nowhere")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").write_text("keep")
    assert_refused(tmp_path, message, output=output)


def test_too_small_a_disk_is_refused_at_once(tmp_path, monkeypatch):
    save(tmp_path / "in", STACKED)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=15))  # The tensors have 16 bytes.
    assert_refused(tmp_path, "another disk")


def test_an_interrupted_run_leaves_nothing(tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        placer.permute(save(tmp_path / "in", STACKED), PLAN, tmp_path / "out", on_progress=interrupt)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_a_write_that_fails_midway_leaves_nothing(tmp_path, monkeypatch):
    def fill_the_disk(_):
        if list(tmp_path.glob("out*/model-1.safetensors")):
            raise OSError(errno.ENOSPC, "No space left on device")

    save(tmp_path / "in", STACKED, {"lm_head": ROWS})
    monkeypatch.setattr(os, "fsync", fill_the_disk)
    assert_refused(tmp_path, "out: cannot write it: No space left")


def test_the_command_reports_what_it_did(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (save(tmp_path / "in", STACKED) / "[old].bin").write_text("stale")
    placer.write_plan(PLAN, "plan.json")
    arguments = ["permute", "in", "plan.json", "-o"]
    text = CliRunner().invoke(main, [*arguments, "out"]).stdout
    # Experts 1 and 2 trade ranks; 0 and 3 only change their ids.
    assert all(part in text for part in ("2 of 4 experts changed rank", "1 MoE layer", "[old].bin", "size of 2"))
    document = json.loads(CliRunner().invoke(main, [*arguments, "again", "--json"]).stdout)
    assert (document["layers"], document["unplanned_layers"], document["weight_bytes"]) == ([1], [2], 16)
    assert contents(tmp_path / "again") == contents(tmp_path / "out")
    assert CliRunner().invoke(main, [*arguments, "out"]).exit_code == 2


def test_it_works_without_the_torch_extra(tmp_path):
    save(tmp_path / "in", STACKED)
    placer.write_plan(PLAN, tmp_path / "plan.json")
    code = (
        "import sys; sys.modules.update(torch=None, transformers=None, safetensors=None, huggingface_hub=None);"
        "import placer; placer.permute('in', 'plan.json', 'out')"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert load_file(tmp_path / "out" / "model.safetensors") == dict.fromkeys(STACKED, MOVED_ROWS)
