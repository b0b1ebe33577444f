import pytest

from placer.formats.models import model_from_config, model_presets, read_model

# Billions of weights, as each model's card gives them. Qwen3.5's leave out its vision tower.
BILLIONS = {
    "deepseek-v2-lite": 15.7,
    "deepseek-v3": 671.0,
    "gpt-oss-120b": 116.8,
    "gpt-oss-20b": 20.9,
    "granite-3.1-1b-a400m": 1.3,
    "mixtral-8x7b": 46.7,
    "olmoe-1b-7b": 6.9,
    "qwen2-57b-a14b": 57.4,
    "qwen3-30b-a3b": 30.5,
    "qwen3.5-35b-a3b": 34.7,
}
CONFIG = {
    "hidden_size": 16,
    "intermediate_size": 64,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "vocab_size": 100,
}


@pytest.mark.parametrize("name", model_presets())
def test_presets_add_up_to_their_models_sizes(name):
    weights = read_model(name).weights()
    assert round((weights.dense + weights.routed_experts) / 1e9, 1) == BILLIONS[name]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("mixtral-8x7b", 32 * 1000 * 2 * 8 * 128),
        ("deepseek-v3", 61 * 1000 * (512 + 64)),
        ("gpt-oss-20b", 12 * (1000 + 128) * 2 * 8 * 64),
        ("qwen3.5-35b-a3b", 10 * 1000 * 2 * 2 * 256 + 30 * 32 * 128 * 128),
    ],
)
def test_the_cache_of_a_thousand_tokens(name, values):
    kinds = read_model(name).body.attention
    assert sum(kind.num_layers * kind.positions(1000) * kind.cached_values for kind in kinds) == values


@pytest.mark.parametrize(("used", "window"), [(None, 8), (False, None)])
def test_a_window_counts_unless_it_is_switched_off(used, window):
    model = model_from_config(CONFIG | {"sliding_window": 8, "use_sliding_window": used}, "tiny")
    assert [kind.window for kind in model.body.attention] == [window]


@pytest.mark.parametrize(
    "changes",
    [{"vocab_size": None}, {"layer_types": ["mamba", "attention"]}, {"index_topk": 2048}, {"num_attention_heads": 0}],
)
def test_a_model_whose_attention_is_unknown_can_still_be_placed(changes):
    model = model_from_config(CONFIG | changes, "tiny")
    assert (model.num_experts, model.body) == (4, None)


@pytest.mark.extras
@pytest.mark.parametrize("family", ["mixtral", "deepseek_v3", "gpt_oss", "qwen2_moe", "qwen3_next", "glm4_moe"])
def test_weights_match_those_that_transformers_builds(family):
    import torch
    import transformers

    config = transformers.AutoConfig.for_model(family)
    with torch.device("meta"):
        built = transformers.AutoModelForCausalLM.from_config(config)
    dense = sum(weight.numel() for name, weight in built.named_parameters() if ".experts." not in name)
    assert model_from_config(config.to_dict(), family).weights().dense == pytest.approx(dense, rel=2e-3)
