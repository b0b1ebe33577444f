import json
import math

import pytest

from placer.core.errors import InputError
from placer.formats.models import model_from_config, model_presets, read_model

CONFIG = {
    "hidden_size": 16,
    "intermediate_size": 64,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "num_hidden_layers": 6,
}

# Billions of routed weights: a little under the total in each model's name or model card.
ROUTED_BILLIONS = {
    "deepseek-v2-lite": 14.4,
    "deepseek-v3": 653.9,
    "gpt-oss-120b": 114.7,
    "gpt-oss-20b": 19.1,
    "granite-3.1-1b-a400m": 1.2,
    "mixtral-8x7b": 45.1,
    "olmoe-1b-7b": 6.4,
    "qwen2-57b-a14b": 49.3,
    "qwen3-30b-a3b": 29.0,
    "qwen3.5-35b-a3b": 32.2,
}


def build(**changes):
    return model_from_config(CONFIG | changes, "tiny")


@pytest.mark.parametrize("name", model_presets())
def test_presets_have_their_models_sizes(name):
    model = read_model(name.upper())
    weights = 3 * model.hidden * model.width * model.num_experts * len(model.moe_layers)
    assert (model.name, round(weights / 1e9, 1)) == (name, ROUTED_BILLIONS[name])


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(InputError, match=r"Did you mean mixtral-8x7b\?"):
        read_model("mistralai/Mixtral-8x7B-v0.1")


@pytest.mark.parametrize(
    ("changes", "layers"),
    [
        ({}, (0, 1, 2, 3, 4, 5)),
        ({"first_k_dense_replace": 3, "moe_layer_freq": 1}, (3, 4, 5)),
        ({"decoder_sparse_step": 2, "mlp_only_layers": [3]}, (1, 5)),
        ({"mlp_layer_types": ["dense", "sparse", "dense"] * 2, "first_k_dense_replace": 3}, (1, 4)),
        ({"moe_layers": [4, 0], "moe_layer_freq": 4}, (0, 4)),
    ],
)
def test_dense_layers_are_left_out(changes, layers):
    assert build(**changes).moe_layers == layers


@pytest.mark.parametrize(
    ("dtype", "quantization", "weight_bytes"),
    [
        (None, None, 2),
        ("torch.float32", None, 4),
        ("float8_e4m3fn", None, 1),
        ("bfloat16", {"quant_method": "fp8"}, 1),
        ("bfloat16", {"quant_method": "mxfp4"}, 0.5),
        ("float16", {"quant_method": "gptq", "bits": 3}, 0.375),
        ("float16", {"quant_method": "bitsandbytes", "load_in_4bit": False, "load_in_8bit": True}, 1),
        ("float16", {"config_groups": {"group_0": {"weights": {"num_bits": 4}}}}, 0.5),
    ],
)
def test_bytes_per_weight_follow_quantization_then_dtype(dtype, quantization, weight_bytes):
    assert build(torch_dtype=dtype, quantization_config=quantization).weight_bytes == weight_bytes


def test_sizes_come_from_text_config_and_precision_from_either_level():
    text = CONFIG | {"moe_intermediate_size": 8, "dtype": None}
    model = model_from_config({"hidden_size": 999, "dtype": "float32", "text_config": text}, "tiny")
    assert (model.hidden, model.width, model.weight_bytes) == (16, 8, 4)


@pytest.mark.parametrize("folder", ["tiny", "models--someone--tiny/snapshots/0a1b"])
def test_a_saved_config_is_named_after_its_folder(tmp_path, folder):
    path = tmp_path / folder / "config.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(CONFIG | {"hidden_size": 16.0, "limit": math.inf}), encoding="utf-8-sig")
    assert read_model(path) == read_model(str(path.parent)) == build()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"num_experts": None}, "mixture-of-experts"),
        ({"num_experts_per_tok": None, "top_k": 2}, "no num_experts_per_tok"),
        ({"n_routed_experts": 8}, "n_routed_experts is 8 and num_experts is 4"),
        ({"hidden_size": 1.5}, "hidden_size: expected `int`"),
        ({"num_hidden_layers": 10**12}, "num_hidden_layers is"),
        ({"mlp_layer_types": ["sparse"]}, "each of 6 layers"),
        ({"expert_layer_period": 2}, "cannot tell from expert_layer_period"),
        ({"dtype": "posit"}, "unknown dtype"),
        ({"quantization_config": {"quant_method": "new"}}, "quantization_config: cannot tell"),
    ],
)
def test_a_config_that_cannot_be_trusted_is_refused(changes, cause):
    with pytest.raises(InputError, match=f"^tiny: .*{cause}"):
        build(**changes)


@pytest.mark.parametrize(
    ("content", "cause"), [(b'{"a": ', "line 1"), (b"[]", "not a JSON object"), (b"\xff\xfe{", "UTF-8")]
)
def test_a_file_that_is_no_config_is_refused(tmp_path, content, cause):
    (tmp_path / "config.json").write_bytes(content)
    with pytest.raises(InputError, match=f"config.json: .*{cause}"):
        read_model(tmp_path)
