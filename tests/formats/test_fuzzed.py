"""Whatever is done to a file, its reader returns something or raises `InputError`."""

import base64
import io
import json
import re
from contextlib import suppress
from functools import partial

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import placer
from placer.formats.presets import presets
from placer.formats.runtimes import FORMATS, read_runtime_plan
from placer.formats.summary import Entry, Result, Setting, Summary, read_summary

MODEL = placer.Model(name="m", hidden=8, width=8, num_experts=4, top_k=2, num_layers=3, moe_layers=(1, 2))
REPLICAS = placer.ReplicaPlan({1: np.array([[0, 1], [2, 3]]), 2: np.array([[3, 1], [2, 0]])}, MODEL)
RESULT = Result(model="m", basis="held-out", unit="us", value=2.0, error=0.5, floor=1.0, baselines=())
JOB = Entry(input="a", setting=Setting(batch=4), status="solved", plan="p", result=RESULT)
PLAN = {"format": "placer-placement", "version": 1, "model": msgspec.to_builtins(MODEL), "options": {"batch": 4}}
SHARDS = [{"layer": 1, "experts": [[{"node": node, "start": 0, "stop": 8}] for node in range(4)]}]


def saved(save, *array, **arrays):
    save(file := io.BytesIO(), *array, **arrays)
    return file.getvalue()


def workload(path):
    placer.read_workload(path, MODEL).for_model(MODEL)


def text(document):
    return json.dumps(document).encode()


runtime_plan = partial(read_runtime_plan, model=MODEL, default_ranks=2)
IDS = np.array([[[0, 0], [0, 1], [2, 3]], [[0, 0], [3, 1], [0, 2]]], "<i4")
CHOICES = {"1": [[0, 1]], "2": [[2, 3]]}
RANKS = [{"layer": 1, "ranks": [[0, 1], [2, 3]]}]
FILES = {
    "table": (workload, b"Loads\nlayer,0,1,2,3\n1,5,6,7,8\n2,9,0,30,4\nTotal,14,6,37,12\n"),
    "bare table": (workload, b"5 6 7 8\n9 0 30 4\n"),
    "count rows": (workload, b"step,layer,expert,n_tokens\n" + b"".join(
        b"0,%d,%d,7\n" % (layer, expert) for layer in (1, 2) for expert in range(4))),
    "csv": (workload, b"seq,token,layer,experts\na,0,1,0 1\na,0,2,2 3\n"),
    "jsonl": (workload, b"\n".join(text({"token": 0, "layer": layer, "experts": [0, 1]}) for layer in (1, 2))),
    "hd-moe": (workload, text({"selected_experts": CHOICES, "predict_experts": CHOICES})),
    "logical count": (workload, text({"logical_count": [[0, 0, 0, 0], [5, 6, 7, 8], [9, 0, 3, 4]]})),
    "response": (workload, text({"meta_info": {"routed_experts": base64.b64encode(IDS).decode()}})),
    "npy": (workload, saved(np.save, IDS)),
    "vllm counts": (workload, saved(np.savez, counts=np.ones((2, 4), int), layer_ids=[1, 2], dp_rank=0)),
    "shards": (placer.read_plan, text(PLAN | {"kind": "shards", "policies": {"prebroadcast": 1}, "layers": SHARDS})),
    "replicas": (placer.read_plan, text(PLAN | {"kind": "replicas", "layers": RANKS})),
    **{name: (runtime_plan, each.encode(REPLICAS)) for name, each in FORMATS.items()},
    **{name: (placer.read_model, presets("models")[name].read_bytes()) for name in ("deepseek-v3", "qwen3.5-35b-a3b")},
    "hardware": (placer.read_hardware, b'topology = "mesh:2x2"\ntflops = 2.5\ntile = 64\nmeeting = "home"\n'),
    "cluster": (placer.read_cluster, presets("hardware")["h100-cluster"].read_bytes()),
    "summary": (read_summary, msgspec.json.encode(Summary(kind="shards", swept=("batch",), jobs=(JOB,)))),
}  # fmt: skip
WORDS = [
    *b'0 1 -1 1.5 1e400 9223372036854775808 1000000 null true "" "nan" "\\ud800" [] {} [[]] 2024-13-01 !!int'.split(),
    *(b"", b"9" * 5000, b"\0", b"\xff", b"\n", b"\r", b'"', b",", b";", b"#", b"[", b"\xc2\xb2", b"*a", b"&a "),
]


def damaged(content, edits):
    """Each edit replaces one number, word or mark, so that most results get past the parser."""
    pieces = re.findall(rb'"[^"]*"|\[[^][]*\]|[\w.]+|\W' if edits[0][0] % 2 else rb"[\w.]+|\W", content)
    for where, word in edits:
        pieces[where // 2 % len(pieces)] = word
    return b"".join(pieces)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzzed") / "file"


@pytest.mark.parametrize("kind", FILES)
def test_the_undamaged_files_are_read(path, kind):
    read, content = FILES[kind]
    path.write_bytes(content)
    assert read(path) is not None or read is workload


@pytest.mark.parametrize("kind", FILES)
@given(st.lists(st.tuples(st.integers(0, 4000), st.sampled_from(WORDS)), min_size=1, max_size=3))
def test_damage_raises_nothing_but_an_input_error(path, kind, edits):
    read, content = FILES[kind]
    path.write_bytes(damaged(content, edits))
    with suppress(placer.InputError):
        read(path)
