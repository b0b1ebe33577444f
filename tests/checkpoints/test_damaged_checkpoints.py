"""Damage to a checkpoint's headers and index is refused before anything is written. Nothing here needs torch."""

import json

import pytest

from placer import InputError, permute

from .test_permute import INDEX, MLP, PLAN, ROWS, STACKED, assert_refused, load_file, save


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (("I16", [0], b"abc"), "do not fit its dtype and shape"),
        (("I64", [4], bytes(16)), "do not fit its dtype and shape"),
        (("U8", [-4, -1], bytes(4)), "shape"),
    ],
)
def test_a_shape_must_fit_its_bytes(tmp_path, tensor, message):
    save(tmp_path / "in", STACKED | {f"{MLP}gate.tid2eid": tensor})
    assert_refused(tmp_path, message)


def test_an_index_cannot_name_an_impossible_file(tmp_path):
    folder = save(tmp_path / "in", STACKED, {"norm": ROWS})
    (folder / INDEX).write_text(json.dumps({"weight_map": {"norm": "\0"}}))
    assert_refused(tmp_path, "weights must lie beside it")


def test_endless_numbers_in_names(tmp_path):
    endless = "9" * 5000
    permute(save(tmp_path / "in", STACKED | {f"model.layers.{endless}.norm": ROWS}), PLAN, tmp_path / "out")
    assert load_file(tmp_path / "out" / "model.safetensors")[f"model.layers.{endless}.norm"] == ROWS
    with pytest.raises(InputError, match="cannot tell how"):
        permute(save(tmp_path / "b", STACKED | {f"{MLP}experts.{endless}.w": ("U8", [1], b"x")}), PLAN, tmp_path / "c")
