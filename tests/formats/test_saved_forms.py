"""What holds for several readers at once: comments, names, numbering and counts by row."""

import os

import numpy as np
import pytest

import placer
from placer import InputError, Trace, read_workload
from placer.core.numbering import implied_experts
from placer.formats.presets import presets

ROWS = "3,0,5\n3,1,0\n4,1,9\n4,0,7\n"


@pytest.fixture
def saved(tmp_path):
    def save(text, name="file"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize("top", ["// Run 7\n", "\ufeff# Run {7}\r\n\r\n  # [of 9]\r\n"])
def test_comments_may_precede_json(saved, top):
    assert read_workload(saved(top + '{"0": [[5, 1]]}')).topk_ids.tolist() == [[[5, 1]]]
    assert read_workload(saved(top + '{"logical_count": [[5, 1]]}')).counts.tolist() == [[[5, 1]]]
    assert placer.read_model(saved(top + presets("models")["mixtral-8x7b"].read_text())).num_experts == 8
    plan = '{"format": "placer-placement", "version": 1, "kind": "replicas", "layers": [{"layer": 3, "ranks": [[0]]}]}'
    assert list(placer.read_plan(saved(top + plan)).layers) == [3]
    with pytest.raises(InputError, match=f"line {len(top.splitlines()) + 1}: JSON is malformed"):
        placer.read_plan(saved(top + "{oops}"))


def test_a_name_that_is_not_utf8_can_be_stored(saved):
    name = os.fsdecode(b"caf\xe9")
    assert read_workload(saved("[[5, 1]]", name)).name.endswith("caf\ufffd")
    assert placer.read_hardware(saved("tile = 8", name)).name == "caf\ufffd"


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        ((3, 4, 5), "counted from 1"),
        ((1, 2, 3, 4, 5), "counted from 1"),
        ((0, 1, 2), "only MoE layers"),
        ((1, 2, 3), "only MoE layers"),
    ],
)
def test_misnumbered_layers_are_refused_even_where_the_chosen_ones_exist(make_model, layers, cause):
    model = make_model(num_layers=5, moe_layers=(2, 3, 4), num_mtp_layers=1)
    trace = Trace(np.tile([0, 3], (2, len(layers), 1)), layers)
    with pytest.raises(InputError, match=cause):
        trace.for_model(model, [min(set(layers) & {2, 3, 4})])


def test_without_a_model_ids_from_1_do_not_add_an_expert():
    assert implied_experts("trace", np.array([0, 7])) == implied_experts("trace", np.array([1, 7])) == 8
    with pytest.raises(InputError, match=r"run from 1 to 8.*give --model"):
        implied_experts("trace", np.array([1, 8]))


@pytest.mark.parametrize(
    "text",
    [
        "layer,expert,count\n" + ROWS,
        "Loads\r\nLayer ID;Expert ID;Num tokens\r\n\r\n" + ROWS.replace(",", ".0;"),
        "layer,expert,tokens\n3,1,5\n3,2,0\n4,2,9\n4,1,7\n",
    ],
)
def test_counts_may_have_a_row_each(saved, text):
    loads = read_workload(saved(text))
    assert (loads.counts.tolist(), loads.layer_ids) == ([[[5, 0], [7, 9]]], (3, 4))


def test_rows_of_counts_may_have_steps(saved):
    loads = read_workload(saved("step,layer,expert,count\n10,3,0,1\n10,3,1,2\n9,3,0,3\n9,3,1,4\n"))
    assert loads.counts.tolist() == [[[3, 4]], [[1, 2]]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("layer,expert,count\n" + ROWS + "3,1,2\n", "lines 3 and 6 both count expert 1 of layer 3"),
        ("layer,expert,count\n" + ROWS[:-6], "no row for expert 0 of layer 4"),
        ("layer,expert,count\n3,1,5\n3,2,5\n3,3,5\n", "no row for expert 0 of layer 3"),
        ("token,layer,expert,expert.1\n0,0,1,2\n", "the columns expert and expert.1"),
    ],
)
def test_rows_that_leave_a_doubt_are_refused(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_workload(saved(text))
