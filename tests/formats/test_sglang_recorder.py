"""The .pt files of SGLang's recorder."""

import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from placer import InputError, read_workload
from placer.formats.runtimes import read_runtime_plan

# Layer 0 is dense. Four experts lie in six slots on two ranks.
SLOTS = [[0, 1, 2, 3, 0, 1], [2, 0, 1, 3, 2, 0]]
DECODE, IDLE = 2, 4


def tensor(values):
    import torch

    return torch.tensor(values, dtype=torch.int32)


def save(path, content):
    import torch

    torch.save(content, path)
    return path


def save_rank(folder, rank, records, slots=SLOTS):
    records = [{"forward_pass_id": step, "rank": rank, "gatherer_key": "primary"} | rest for step, rest in records]
    content = {"records": records, "last_physical_to_logical_map": tensor(slots)}
    return save(folder / f"expert_distribution_recorder_17{9 - rank}.5_{rank}.pt", content)


def per_pass(counts):
    return {"global_physical_count": tensor([[0] * 6, counts])}


def per_token(tokens, mode=DECODE):
    ids = np.full((2, len(tokens), 8), -1)
    ids[1, :, :2] = np.reshape(tokens, (-1, 2))
    return per_pass([9] * 6) | {"topk_ids_of_layer": tensor(ids), "forward_mode": mode, "extend_seq_lens": None}


@pytest.mark.extras
def test_stat_drops_unused_rows_and_sums_in_64_bits(tmp_path):
    most, empty = 2**31 - 1, [[0, 0], [0, 0]]
    ring = tensor([[[0, 0], [most, 1]], [[0, 0], [most, 2]], empty, empty])
    save(tmp_path / "a.pt", {"rank": 0, "logical_count": ring, "average_utilization_rate_over_window": None})
    for path in (tmp_path, tmp_path / "a.pt"):
        loads = read_workload(path)
        assert (loads.num_steps, loads.runtime, loads.name) == (2, "sglang", str(path))
        assert loads.counts.sum(axis=0).tolist() == [[0, 0], [2 * most, 3]]


@pytest.mark.extras
@pytest.mark.parametrize(
    ("ring", "steps"),
    [
        ([1, 2, 3, 0, 0], [1, 2, 3]),
        ([0, 1, 2, 3, 0], [1, 2, 3]),
        ([3, 0, 0, 1, 2], [1, 2, 3]),
        ([1, 0, 2, 0, 3], [1, 2, 3]),
        ([4, 5, 3], [4, 5, 3]),
    ],
)
def test_ring_buffer_loses_its_empty_rows_and_is_unwound(tmp_path, ring, steps):
    loads = read_workload(save(tmp_path / "a.pt", {"logical_count": tensor([[[count, 0]] for count in ring])}))
    assert loads.counts[:, 0, 0].tolist() == steps


@pytest.mark.extras
def test_tensors_saved_on_a_gpu_come_to_the_cpu(tmp_path):
    with (
        zipfile.ZipFile(save(tmp_path / "cpu.pt", {"logical_count": tensor([[1, 2]])})) as source,
        zipfile.ZipFile(tmp_path / "gpu.pt", "w") as copy,
    ):
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(b"X\3\0\0\0cpu", b"X\6\0\0\0cuda:3"))
    assert b"cuda:3" in (tmp_path / "gpu.pt").read_bytes()
    assert read_workload(tmp_path / "gpu.pt").counts.tolist() == [[[1, 2]]]


@pytest.mark.extras
def test_per_pass_sums_ranks_and_folds_slots_into_experts(tmp_path):
    save_rank(tmp_path, 0, [(9, per_pass([1, 2, 3, 4, 5, 6])), (10, per_pass([0, 0, 1, 1, 0, 0]))])
    save_rank(tmp_path, 1, [(9, per_pass([10, 0, 0, 0, 0, 20])), (11, per_pass([0] * 6))])
    assert read_workload(tmp_path).counts.tolist() == [[[0] * 4, [28, 3, 16, 4]], [[0] * 4, [0, 1, 0, 1]]]


@pytest.mark.extras
def test_ranks_that_count_what_they_received_must_all_be_there(tmp_path):
    first = save_rank(tmp_path, 0, [(1, per_pass([1, 2, 3, 0, 0, 0]))])
    save_rank(tmp_path, 1, [(1, per_pass([0, 0, 0, 4, 5, 6]))])
    assert read_workload(tmp_path).counts[0, 1].tolist() == [8, 3, 6, 4]
    with pytest.raises(InputError, match="only 1 of 2 ranks"):
        read_workload(first)


@pytest.mark.extras
def test_per_token_keeps_only_real_tokens_as_experts(tmp_path):
    save_rank(tmp_path, 0, [(5, per_token([[4, 5], [-1, -1]])), (6, per_token([[0, 1]], IDLE)), (7, per_token([]))])
    save_rank(tmp_path, 1, [(5, per_token([[3, 2]])), (6, per_token([[1, 3]]))])
    trace = read_workload(tmp_path)
    assert trace.topk_ids.tolist() == [[[2, 0]], [[3, 1]], [[0, 3]]]
    assert (trace.layers, trace.step_ids.tolist(), trace.runtime) == ((1,), [5, 5, 6], "sglang")


@pytest.mark.extras
def test_tokens_that_every_rank_routed_count_once(tmp_path):
    save_rank(tmp_path, 0, [(1, per_token([[0, 1], [2, 3]]))])
    save_rank(tmp_path, 1, [(1, per_token([[4, 5], [2, 3]]))])  # Other replicas of the same experts.
    assert read_workload(tmp_path).topk_ids.tolist() == [[[2, 0]], [[1, 3]]]


@pytest.mark.extras
def test_bad_records(tmp_path):
    def refused(message, *arguments):
        save_rank(tmp_path, 1, *arguments)
        with pytest.raises(InputError, match=message):
            read_workload(tmp_path)

    save_rank(tmp_path, 0, [(1, per_token([[0, 1]]))])
    refused(r"_1\.pt: records\[0\]: .*--disable-shared-experts-fusion", [(1, per_token([[0, 6]]))])
    refused("some records are per_pass and some per_token", [(1, per_pass([1] * 6))])
    refused("more than one dump", [(1, per_token([[0, 1]]))], SLOTS[::-1])
    refused("global_physical_count is missing", [(1, {})])
    with pytest.raises(InputError, match="no forward passes"):
        read_workload(save_rank(tmp_path, 0, []))


@pytest.mark.extras
def test_bare_tensors(tmp_path):
    assert read_workload(save(tmp_path / "a.pt", tensor([[1, 2]]).bfloat16())).counts.tolist() == [[[1, 2]]]
    with pytest.raises(InputError, match="could be counts or expert ids"):
        read_workload(save(tmp_path / "a.pt", tensor([[[1, 2]]])))


@pytest.mark.extras
def test_a_placement_is_not_a_dump(tmp_path):
    path = save(tmp_path / "map.pt", {"physical_to_logical_map": tensor(SLOTS)})
    assert read_runtime_plan(path, ranks=2).layers[1].tolist() == [[2, 0, 1], [3, 2, 0]]
    with pytest.raises(InputError, match="no logical_count or records, but physical_to_logical_map"):
        read_workload(path)


@pytest.mark.extras
def test_tensors_that_numpy_cannot_take_as_they_are(tmp_path):
    import torch

    negated = torch.tensor([[1j, 2j]]).neg().conj().imag
    assert negated.is_neg() and read_workload(save(tmp_path / "a.pt", negated)).counts.tolist() == [[[1, 2]]]
    for odd, message in [(torch.empty(1, 2, dtype=torch.bits8), "plain tensor"), (torch.zeros(10**9, 3, 0), "expands")]:
        with pytest.raises(InputError, match=message):
            read_workload(save(tmp_path / "a.pt", {"logical_count": odd}))


@pytest.mark.extras
def test_absurd_records_are_refused(tmp_path):
    with pytest.raises(InputError, match="its rank is"):
        read_workload(save_rank(tmp_path, 2**63, [(0, per_pass([1] * 6))]))
    wide = tensor([[0]]).long().expand(1024, 1024)
    records = [{"forward_pass_id": 0, "rank": 0, "global_physical_count": wide}]
    content = {"records": records * 1000, "last_physical_to_logical_map": wide}
    with pytest.raises(InputError, match="expands"):
        read_workload(save(tmp_path / "a.pt", content))


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.extras
def test_pickled_objects_never_run(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    path = save(tmp_path / "a.pt", {"logical_count": Touch(tmp_path / "ran")})
    for read in (read_workload, read_runtime_plan):
        with pytest.raises(InputError, match="pickled objects, which are never loaded"):
            read(path)
    assert not (tmp_path / "ran").exists()


def test_without_pytorch_the_error_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with zipfile.ZipFile(tmp_path / "a.pt", "w") as archive:
        archive.writestr("a/data.pkl", b"")
    with pytest.raises(InputError, match=r"needs PyTorch.*\[torch\]"):
        read_workload(tmp_path / "a.pt")
