"""Tiny random Transformers models, and a small real one."""

from pathlib import Path

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"

# The tokenizer has one token for each word and starts every sequence with <s>.
VOCABULARY = ["<s>", *"abcdefghijklmnopqrstuvwxyz"]

EXPERTS, TOP_K, GROUPS = 16, 4, 4
SIZES = {
    "vocab_size": len(VOCABULARY),
    "hidden_size": 32,
    "intermediate_size": 16,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "num_experts_per_tok": TOP_K,
    "initializer_range": 0.2,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
DEEPSEEK = {
    "n_routed_experts": EXPERTS,
    "moe_intermediate_size": 8,
    "first_k_dense_replace": 1,
    "n_group": GROUPS,
    "topk_group": 2,
    "kv_lora_rank": 8,
    "q_lora_rank": 8,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 8,
    "v_head_dim": 8,
}
# For each family: its own settings, its MoE layers, and where a decoder layer keeps its router.
FAMILIES = {
    "mixtral": ({"num_local_experts": EXPERTS}, (0, 1, 2, 3), "mlp.gate"),
    "qwen3_moe": (
        {"num_experts": EXPERTS, "moe_intermediate_size": 8, "mlp_only_layers": [2]},
        (0, 1, 3),
        "mlp.gate",
    ),
    "deepseek_v3": (DEEPSEEK, (1, 2, 3), "mlp.gate"),
    "gpt_oss": ({"num_local_experts": EXPERTS, "head_dim": 16}, (0, 1, 2, 3), "mlp.router"),
    "granitemoe": ({"num_local_experts": EXPERTS}, (0, 1, 2, 3), "block_sparse_moe.router"),
}

# The settings of every family whose checkpoints the docs list.
SHARED = {"num_experts": EXPERTS, "moe_intermediate_size": 8, "shared_expert_intermediate_size": 8}
LAYOUTS = {family: settings for family, (settings, _, _) in FAMILIES.items()} | {
    "deepseek_v2": DEEPSEEK | {"topk_method": "group_limited_greedy"},
    "glm4_moe": DEEPSEEK,
    "olmoe": {"num_experts": EXPERTS},
    "qwen2_moe": SHARED,
    "qwen3_5_moe_text": SHARED | {"head_dim": 16, "linear_key_head_dim": 8, "linear_value_head_dim": 8},
}


def save_tiny_model(folder, family, settings, **saving):
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

    torch.manual_seed(0)
    network = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **SIZES, **settings)).eval()
    for key, tensor in network.state_dict().items():
        if key.endswith(("e_score_correction_bias", "router.bias", "proj_bias")):
            tensor.normal_(std=0.2)  # At zero, code that ignored them would pass.
    network.save_pretrained(folder, **saving)
    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate(VOCABULARY)}))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    PreTrainedTokenizerFast(tokenizer_object=words, bos_token="<s>").save_pretrained(folder)
    return network


def granite_folder():
    from huggingface_hub import snapshot_download

    return snapshot_download(GRANITE)


def granite_tokens(folder):
    """The first 128 tokens of the sample's text, [1, 128]."""
    from transformers import AutoTokenizer

    text = (Path(__file__).parents[2] / "data" / "samples" / "granite.txt").read_text(encoding="utf-8")
    return AutoTokenizer.from_pretrained(folder)(text[:2000], return_tensors="pt").input_ids[:, :128]
