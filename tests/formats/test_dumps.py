"""Servers' dumps that need no PyTorch."""

import base64
import gzip
import io
import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from placer import InputError, read_trace, read_workload
from placer.core.replicas import ReplicaPlan
from placer.formats.outputs import require_output
from placer.formats.runtimes import read_runtime_plan

# Layer 0 is dense.
TOTALS = [[0, 0, 0, 0], [5, 1, 0, 2], [2, 2, 3, 1]]
FIRST = [[[0, 0], [3, 1], [0, 2]], [[0, 0], [0, 1], [2, 3]]]
SECOND = [[[0, 0], [1, 2], [3, 0]]]
CHOSEN = [[[3, 1], [0, 2]], [[0, 1], [2, 3]], [[1, 2], [3, 0]]]


@pytest.fixture
def model(make_model):
    return make_model(num_layers=3, moe_layers=(1, 2), num_mtp_layers=1)


@pytest.fixture
def read(tmp_path):
    def read(content, model=None):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / "dump").write_text(text)
        return read_workload(tmp_path / "dump", model)

    return read


def test_logical_count_loses_its_dense_rows_to_the_model(read, model):
    loads = read({"rank": 0, "logical_count": TOTALS})
    assert (loads.runtime, loads.idle_layers, loads.counts.tolist()) == ("sglang", (0,), [TOTALS])
    placed = loads.for_model(model)
    assert (placed.layers, placed.counts.tolist()) == ((1, 2), [TOTALS[1:]])


def test_steps_without_tokens_are_dropped(read):
    assert read({"logical_count": [[[3, 0]], [[0, 0]], [[1, 1]]]}).counts.tolist() == [[[3, 0]], [[1, 1]]]


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ([[0, 0], [0, 0]], "every count is zero"),
        ([[1, -2]], "expert 1 of layer 0 has the count -2"),
        ([[1, 0.5]], r"logical_count: the value at \[0, 1\] is 0.5"),
        ([[1, 2], [3]], "rows differ in length"),
        ([1, 2], r"logical_count\[0\]: expected `array`"),
        ([], "shape"),
        ([[1, 1e30]], "Save whole numbers"),
    ],
)
def test_bad_logical_count(read, counts, message):
    with pytest.raises(InputError, match=f"dump: .*{message}"):
        read({"logical_count": counts})


def test_loads_are_not_a_trace(tmp_path):
    (tmp_path / "loads.json.gz").write_bytes(gzip.compress(json.dumps({"logical_count": TOTALS}).encode()))
    assert read_workload(tmp_path / "loads.json.gz").counts.tolist() == [TOTALS]
    with pytest.raises(InputError, match="it holds loads"):
        read_trace(tmp_path / "loads.json.gz")


def raw(ids):
    return base64.b64encode(np.array(ids, "<i4").tobytes()).decode()


def npy(ids):
    np.save(file := io.BytesIO(), np.array(ids, np.uint8))
    return base64.b64encode(file.getvalue()).decode()


def native(ids, text="Hi"):
    return {"text": text, "output_ids": [7, 8], "meta_info": {"routed_experts": raw(ids)}}


def completion(*sequences):
    return {"choices": [{"text": "Hi", "routed_experts": ids and npy(ids)} for ids in sequences]}


RESPONSES = {
    "sglang, a list": json.dumps([native(FIRST), native([]), native(SECOND)], indent=1),
    "sglang, lines": f"{json.dumps(native(FIRST))}\n\n{json.dumps(native(SECOND))}\n",
    "sglang, long code": json.dumps([native(FIRST, 'if (x) { "y" }\n' * 9000), native(SECOND)]),
    "sglang, quoting the field": json.dumps([native(FIRST, '{"routed_experts": "AAAA"}'), native(SECOND)]),
    "sglang, events": "".join(
        f"data: {json.dumps({'choices': [], 'sglext': {'routed_experts': raw(ids)}})}\n\n" for ids in (FIRST, SECOND)
    ),
    "vllm, choices": json.dumps(completion(FIRST, None, SECOND)),
    "vllm, escaped slashes": json.dumps([completion(FIRST), completion(SECOND)]).replace("/", r"\/"),
}


@pytest.mark.parametrize("form", RESPONSES)
def test_responses_are_sequences_without_their_dense_layers(read, model, form):
    trace = read(RESPONSES[form], model)
    assert (trace.topk_ids.tolist(), trace.layers) == (CHOSEN, (1, 2))
    assert (trace.sequence_ids.tolist(), trace.runtime) == ([0, 0, 1], form.partition(",")[0])


def test_padding_tokens_are_not_load(read, model):
    trace = read(native([[[0, 0]] * 3, *FIRST, [[-1, -1]] * 3]), model)
    assert trace.topk_ids.tolist() == CHOSEN[:2]


def test_compact_layers_are_numbered_by_the_model(read, model):
    assert read(completion(CHOSEN)).for_model(model).layers == (1, 2)


def test_a_folder_of_responses_is_one_workload(tmp_path, model):
    for name, ids in (("a.json", FIRST), ("b.json", SECOND)):
        (tmp_path / name).write_text(json.dumps(native(ids)))
    (tmp_path / "server.log").write_text("started\n")
    (tmp_path / "empty").touch()
    assert read_workload(tmp_path, model).topk_ids.tolist() == CHOSEN


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (completion(None), "--enable-return-routed-experts"),
        ([native(FIRST), completion(SECOND)], "different servers or models"),
        (native([1, 2, 3]), "12 bytes are not whole tokens of 3 layers and top-2"),
        (native([[[0, 0]] * 3]), "only padding"),
        (native([*FIRST, [[0, 0], [0, 0], [1, 2]]]), "token 2 has no experts in layer 1"),
        ("\n" + json.dumps(native(FIRST))[:-9], "line 2: routed_experts: it is cut short"),
        ({"meta_info": {"routed_experts": FIRST}}, "a list, not base64"),
        (completion([1, 2]), r"shape is \(2,\)"),
    ],
)
def test_bad_responses(read, model, content, message):
    with pytest.raises(InputError, match=f"dump: .*{message}"):
        read(content, model)


def test_sglang_responses_need_a_model(read):
    with pytest.raises(InputError, match="Give --model"):
        read(native(FIRST))


def vllm_counts(folder, rank, counts=TOTALS[1:], name=None):
    path = folder / (name or f"expert_counts_dp{rank}.npz")
    np.savez(path, counts=counts, layer_ids=[1, 2], dp_rank=rank, draft_counts=[[9, 9, 9, 9]], draft_layer_ids=[3])


def test_vllm_counts_are_summed_over_ranks_without_the_draft_model(tmp_path):
    vllm_counts(tmp_path, 0)
    vllm_counts(tmp_path, 1, [[1, 1, 0, 0], [0, 0, 0, 2]])
    loads = read_workload(tmp_path)
    assert (loads.counts.tolist(), loads.layers, loads.runtime) == ([[[6, 2, 0, 2], [2, 2, 3, 3]]], (1, 2), "vllm")
    assert read_workload(tmp_path / "expert_counts_dp0.npz").counts.tolist() == [TOTALS[1:]]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"rank": 2}, "no file from rank 1"),
        ({"rank": 0, "name": "copy.npz"}, "two files are from rank 0"),
        ({"rank": 1, "counts": [[1], [1]]}, "differ in their layers or experts"),
        ({"rank": 1, "counts": [[-1, 0, 0, 0]] * 2}, "dp1.npz: its counts run from -1"),
    ],
)
def test_bad_vllm_counts(tmp_path, second, message):
    vllm_counts(tmp_path, 0)
    vllm_counts(tmp_path, **second)
    with pytest.raises(InputError, match=message):
        read_workload(tmp_path)


def test_folders_that_are_not_one_dump(tmp_path):
    with pytest.raises(InputError, match="holds no server's dump"):
        read_workload(tmp_path)
    for name in ("a.json", "b.json"):
        (tmp_path / name).write_text(json.dumps({"logical_count": TOTALS}))
    with pytest.raises(InputError, match="more than one dump"):
        read_workload(tmp_path)
    vllm_counts(tmp_path, 0)
    with pytest.raises(InputError, match="mixes kinds of dump"):
        read_workload(tmp_path)


def test_a_dumps_file_is_never_taken_for_a_plan_or_written_over(tmp_path):
    vllm_counts(tmp_path, 0)
    with pytest.raises(InputError, match="PLAN comes before INPUT"):
        read_runtime_plan(tmp_path / "expert_counts_dp0.npz")
    with pytest.raises(InputError, match="also an input"):
        require_output(tmp_path / "expert_counts_dp0.npz", [tmp_path])
    (tmp_path / "plan.json").write_text("{}")
    require_output(tmp_path / "plan.json", [tmp_path])


def statistics(folder, *ranks):
    width = len(next(iter(ranks[0].values())))
    (folder / "meta_info.json").write_text(json.dumps({"num_experts": width, "num_experts_per_token": 2}))
    for rank, tensors in enumerate(ranks):
        save_file({key: np.array(row) for key, row in tensors.items()}, folder / f"rank{rank}.safetensors")
    return folder


def test_tensorrt_llm_statistics_are_summed_in_the_order_of_their_numbers(tmp_path):
    first = {"9_2": [1, 0, 0, 1], "9_10": [0, 2, 0, 0], "10_2": [0, 1, 1, 0], "10_10": [2, 0, 0, 0]}
    statistics(tmp_path, first, dict.fromkeys(first, (0, 0, 0, 5)))
    save_file({"9_2": np.ones((4, 4))}, tmp_path / "cooccurrence_rank0.safetensors")
    loads = read_workload(tmp_path)
    assert loads.counts.tolist() == [[[1, 0, 0, 6], [0, 2, 0, 5]], [[0, 1, 1, 5], [2, 0, 0, 5]]]
    assert (loads.layers, loads.runtime) == ((2, 10), "tensorrt-llm")


def test_an_mtp_layer_may_sit_out_iterations(tmp_path, model):
    statistics(tmp_path, dict.fromkeys(["0_1", "0_2", "1_1", "1_2", "1_3"], (1, 2, 3, 4)))
    assert read_workload(tmp_path, model).layers == (1, 2)
    with pytest.raises(InputError, match="iteration 0 has no counts for layer 3"):
        read_workload(tmp_path)


def test_slots_are_never_read_as_experts(tmp_path, model):
    statistics(tmp_path, {"0_1": [1, 2, 3, 4, 5, 6], "0_2": [1, 2, 3, 4, 5, 6]})
    for given in (model, None):
        with pytest.raises(InputError, match="give --placement"):
            read_workload(tmp_path, given)
    (yaml := tmp_path / "eplb.yaml").write_text(
        "num_slots: 6\ninitial_global_assignments:\n  1: [0, 1, 2, 0, 1, 3]\n  2: [2, 3, 0, 2, 3, 1]\n"
    )
    assert read_workload(tmp_path, model, yaml).counts.tolist() == [[[5, 7, 3, 6], [3, 6, 5, 7]]]


def test_a_placement_without_spare_slots_still_renumbers(tmp_path):
    statistics(tmp_path, {"0_1": [1, 2, 3, 4]})
    assert read_workload(tmp_path, None, ReplicaPlan({1: np.array([[3, 0], [1, 2]])})).counts.tolist() == [
        [[2, 3, 4, 1]]
    ]
    with pytest.raises(InputError, match="layer 1, which --placement lacks"):
        read_workload(tmp_path, None, ReplicaPlan({2: np.array([[3, 0], [1, 2]])}))
    with pytest.raises(InputError, match="--placement has 2 slots"):
        read_workload(tmp_path, None, ReplicaPlan({1: np.array([[0], [1]])}))


def test_incomplete_statistics(tmp_path):
    statistics(tmp_path, *[{"0_1": [1, 2, 3, 4]}] * 3)
    for name in ("rank0.safetensors", "meta_info.json"):
        with pytest.raises(InputError, match="Name their folder"):
            read_workload(tmp_path / name)
    (last := tmp_path / "rank2.safetensors").write_bytes(last.read_bytes()[:-3])
    with pytest.raises(InputError, match=r"rank2\.safetensors: it is cut short"):
        read_workload(tmp_path)
    (tmp_path / "rank1.safetensors").unlink()
    with pytest.raises(InputError, match="no file from rank 1"):
        read_workload(tmp_path)
    for rank in (0, 2):
        (tmp_path / f"rank{rank}.safetensors").unlink()
    with pytest.raises(InputError, match="EXPERT_STATISTIC_ITER_RANGE"):
        read_workload(tmp_path)
