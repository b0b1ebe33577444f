"""Which files become jobs. Dry runs, so nothing is solved."""

import base64
import gzip
import os
import shutil
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import placer
from placer import InputError, Recipe
from placer.formats.summary import Summary, write_summary

CONFIG = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_experts": 8,
    "num_experts_per_tok": 2,
    "num_hidden_layers": 2,
}


def dry(output="out", folder="traces", **more):
    return placer.batch(folder, output, Recipe(ranks=4, slots=8), dry_run=True, jobs=1, **more)


def states(batch):
    return {entry.input: entry.status for entry in batch.summary.jobs}


def packed(save, *arrays, **named):
    file = BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


def counts(**more):
    return packed(np.savez, counts=np.ones((2, 8), int), layer_ids=[0, 1], **more)


def response():
    ids = packed(np.save, np.arange(8).reshape(2, 2, 2))
    return f'{{"choices": [{{"routed_experts": "{base64.b64encode(ids).decode()}"}}]}}\n'


def test_every_format_is_found_at_any_depth_and_under_any_name(put):
    names = {
        "a/b/c/deep.npz": 0,
        "no-suffix": 1,
        "array.npy": packed(np.save, np.arange(8).reshape(2, 2, 2)),
        "paper.json": {"0": [[0, 1]]},
        "named-layers.JSON.gz": gzip.compress(b'\xef\xbb\xbf{"Layer 0": [[0, 1]]}'),
        "predicted.json": {"note": 1, "selected_experts": {"0": [[0, 1]]}},
        "rows.txt": "token,layer,expert_0\n0,0,1\n",
        "rows.jsonl": '{"token": 0, "layer": 0, "experts": [5, 1]}\n',
        "rows-in-a-list.json": [{"token": 0, "layer": 0, "experts": [5, 1]}],  # To be refused, not passed over.
        "loads.csv": "layer,0,1\n0,5,7\n",
        "counts.json": {"logical_count": [[1, 2]]},
    }
    for name, content in names.items():
        put(name, content)
    assert states(dry()) == dict.fromkeys(sorted(names), "pending")
    assert not Path("out").exists()


def test_what_lies_beside_traces_is_skipped_with_a_reason(put):
    put("a.npz")
    others = {
        "README.md": "token,layer,expert_0\n0,0,1\n",
        "notes.txt": "Recorded on Monday.",
        "mixtral.json": CONFIG,
        "kimi.json": {"num_experts_per_token": 8},
        "vocab.json": {"0": 15, "1": 16},
        "tokenizer.json": {"merges": ["a b"] * 20_000},
        "prompts.jsonl": '{"prompt": "Hello"}\n{"prompt": "Bye"}\n',
        "picture.png": b"\x89PNG\0\0",
        "empty": b"",
    }
    plans = {
        "plan.json": {"format": "placer-placement"},
        "sglang.json": {"physical_to_logical_map": [[0, 1]]},
        "vllm.npz": packed(np.savez, phys2log=[[0, 1]]),
        "authors.npz": packed(np.savez, arr1=[0], arr2=[0]),
    }
    for name, content in (others | plans | {".hidden.npz": 0, ".git/b.npz": 0, "config.json": CONFIG}).items():
        put(name, content)
    os.mkfifo("traces/pipe.npz")
    found = dry()
    assert states(found) == {"a.npz": "pending"}
    assert found.skipped == dict.fromkeys([*others, "pipe.npz"], "not a trace") | dict.fromkeys(plans, "a plan")


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("empty.npz", b"", "it is empty"),
        ("junk.npz", b"junk", "known format"),
        ("cut.npz", counts()[:100], "damaged"),
        ("cut.csv.gz", gzip.compress(b"token,layer,expert_0\n" * 50)[:30], "cut short"),
        ("cut.json", b'{"na', "ends too soon"),
        ("words.csv", b"some,words\n", "known format"),
        (os.fsdecode(b"caf\xe9.npz"), counts(), "not UTF-8"),
    ],
    ids=range(7),
)
def test_a_damaged_trace_fails_instead_of_vanishing(put, name, content, complaint):
    put(name, content)
    (entry,) = dry().failed
    assert complaint in entry.message


def test_the_files_of_one_dump_are_one_job(put):
    for rank in range(3):
        put(f"vllm/expert_counts_dp{rank}.npz", counts(dp_rank=rank))
        put(f"single/{rank}.json", response())
    put("vllm/server.log", "Started")
    put("vllm/trace.npz")
    put("trt/meta_info.json", {"num_experts": 8})
    for rank in range(2):
        save_file({"0_0": np.ones(8, int)}, f"traces/trt/rank{rank}.safetensors")
    for name in ("chat", "code"):
        put(f"whole/{name}.npz", counts())
        put(f"many/{name}.jsonl", response() * 2)
    assert {each.name: len(each.files) for each in dry().inputs} == {
        "vllm": 3, "vllm/trace.npz": 1, "single": 3, "trt": 3,
        "whole/chat.npz": 1, "whole/code.npz": 1, "many/chat.jsonl": 1, "many/code.jsonl": 1,
    }  # fmt: skip
    assert states(dry(folder="traces/trt")) == {".": "pending"}


def test_a_placement_reaches_only_the_dumps_that_count_slots(put):
    put("a.npz")
    put("trt/meta_info.json", {"num_experts": 8, "num_experts_per_token": 2})
    save_file({"0_0": np.arange(1, 9)}, "traces/trt/rank0.safetensors")
    reverse = placer.ReplicaPlan({0: np.arange(8)[::-1].reshape(4, 2)})
    recipe = placer.Recipe(ranks=4, slots=8, options=placer.ReplicaOptions(effort="quick"), placement=reverse)
    assert not placer.batch("traces", "out", recipe, jobs=1).failed
    assert placer.read_plan("out/plans/trt.plan.json").inputs == recipe.solve("traces/trt").plan.inputs


@pytest.mark.parametrize(
    ("content", "exclude", "complaint"),
    [
        (b"", [], "dump/dp2.npz: it is empty"),
        (b"\0" * 99, [], "dump/dp2.npz: it is not a trace"),
        (counts(dp_rank=2), ["dp2.npz"], "dp2.npz would be read as a part"),
    ],
    ids=["empty", "zeros", "excluded"],
)
def test_a_dump_fails_rather_than_count_the_wrong_ranks(put, content, exclude, complaint):
    for rank, each in enumerate([counts(dp_rank=0), counts(dp_rank=1), content]):
        put(f"dump/dp{rank}.npz", each)
    (entry,) = dry(exclude=exclude).summary.jobs
    assert entry.input == "dump" and entry.message.startswith(complaint)


@pytest.mark.extras
def test_sglang_files_are_told_apart_without_loading_them(put):
    import torch

    slots = torch.arange(8)[None]
    for name, content in {
        "passes/0.pt": {"records": [], "last_physical_to_logical_map": slots},
        "passes/1.pt": {"records": [], "last_physical_to_logical_map": slots},
        "stat/monday.pt": {"rank": 0, "logical_count": slots},
        "stat/tuesday.pt": {"rank": 0, "logical_count": slots},
        "bare.pt": slots,
        "location.pt": {"physical_to_logical_map": slots},
        "pytorch_model.bin": {"weight": slots},
    }.items():
        torch.save(content, put(name, b""))
    assert list(states(dry())) == ["bare.pt", "passes", "stat/monday.pt", "stat/tuesday.pt"]


def test_the_nearest_config_applies_and_a_bad_one_fails_only_its_folder(put):
    for name in ("top.npz", "a/b/x.npz", "a/c/x.npz", "bad/x.npz"):
        put(name)
    for name, content in {"a/config.json": CONFIG, "a/c/config.json": CONFIG, "bad/config.json": {"lr": 1}}.items():
        put(name, content)
    found = dry()
    assert [each.config and each.config.parent.name for each in found.inputs] == ["a", "c", "bad", None]
    assert [(entry.input, entry.message[:26]) for entry in found.failed] == [
        ("bad/x.npz", "bad/config.json: it has no")
    ]
    assert not dry(exclude=["bad/config.json"]).failed


def test_outputs_are_never_jobs(put):
    put("a.npz")
    put("out/b.npz")
    put("copied/c.npz")
    write_summary(Summary(kind="shards", swept=(), jobs=()), "traces/copied")
    found = dry("traces/out")
    assert list(states(found)) == ["a.npz"]
    assert found.skipped == {"copied": "a batch's output", "out": "a batch's output"}


def test_links_are_followed_once(put):
    put("real/a.npz")
    shutil.copytree("traces/real", "elsewhere")
    for name, target in {"alias": "real", "real/loop": "..", "far": "../elsewhere", "gone.npz": "nowhere"}.items():
        Path("traces", name).symlink_to(target)
    assert states(dry()) == {"far/a.npz": "pending", "gone.npz": "failed", "real/a.npz": "pending"}


def test_patterns_exclude_by_name_or_path(put):
    for name in ("a.npz", "a.old.npz", "x/b.old.npz", "x/y/c.npz", "z/d.npz"):
        put(name)
    assert list(states(dry(exclude=["*.old.npz", "x/y/"]))) == ["a.npz", "z/d.npz"]


@pytest.mark.parametrize(
    ("folder", "output", "complaint"),
    [
        ("missing", "out", "not a folder"),
        ("traces/a.npz", "out", "for one trace use `placer solve`"),
        ("traces/notes", "out", r"no traces or dumps \(skipped summary.md"),
        ("traces", "traces", "among the traces"),
        ("traces", "traces/a.npz", "not a folder"),
        ("traces", "traces/mine", "summary.csv is not from a batch"),
    ],
)
def test_bad_folders_are_refused(put, folder, output, complaint):
    put("a.npz")
    put("notes/summary.md", "Words")
    put("mine/summary.csv", "layer,0,1\n0,5,7\n")
    with pytest.raises(InputError, match=complaint):
        dry(output, folder)
