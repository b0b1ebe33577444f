"""Attention, shared experts, dense layers and vocabulary from a config.json."""

from collections import Counter

from ..core.body import Attention, Body
from ..core.errors import InputError
from .config_fields import Config, get, size

_KNOWN_LAYERS = {"full_attention", "sliding_attention", "chunked_attention", "linear_attention"}
# Fields of layers that are not priced here: state-space layers, and sparse or compressed attention.
_UNKNOWN_LAYER_FIELDS = ("mamba_d_state", "ssm_state_size", "index_topk", "compress_ratios", "attn_type_list")


def read_body(config: Config, expert_width: int, has_dense_layers: bool, weight_bytes: float) -> Body | None:
    """None where the file does not say enough. Placement needs none of this, so that is no error."""
    if any(config.get(field) for field in _UNKNOWN_LAYER_FIELDS):
        return None
    try:
        kinds = Counter(_layer_kinds(config))
        if not set(kinds) <= _KNOWN_LAYERS or kinds.total() != size(config, "num_hidden_layers"):
            return None
        return Body(
            attention=tuple(_attention(config, kind, count) for kind, count in sorted(kinds.items())),
            vocabulary=size(config, "vocab_size"),
            shared_width=_shared_width(config, expert_width),
            dense_width=size(config, "intermediate_size") if has_dense_layers else 0,
            tied_embeddings=bool(get(config, bool, "tie_word_embeddings")),
            weight_bytes=weight_bytes,
        )
    except InputError:
        return None


def _layer_kinds(config: Config) -> list[str]:
    if listed := get(config, list[str], "layer_types"):
        return listed
    layers = range(size(config, "num_hidden_layers"))
    if interval := get(config, int, "full_attention_interval"):
        return ["linear_attention" if (layer + 1) % interval else "full_attention" for layer in layers]
    if config.get("model_type") == "gpt_oss":
        return ["full_attention" if layer % 2 else "sliding_attention" for layer in layers]
    sliding = get(config, int, "sliding_window") and get(config, bool, "use_sliding_window") is not False
    return ["sliding_attention" if sliding else "full_attention"] * len(layers)


def _shared_width(config: Config, expert_width: int) -> int:
    width = get(config, int, "shared_expert_intermediate_size", "shared_intermediate_size")
    count = get(config, int, "n_shared_experts", "num_shared_experts", "moe_num_shared_experts")
    return width or (count or 0) * expert_width


def _attention(config: Config, kind: str, num_layers: int) -> Attention:
    if kind == "linear_attention":
        return _delta_net(config, num_layers)
    window_field = {"sliding_attention": "sliding_window", "chunked_attention": "attention_chunk_size"}.get(kind)
    window = size(config, window_field) if window_field else None
    return (_latent if config.get("kv_lora_rank") else _grouped)(config, num_layers, window)


def _grouped(config: Config, num_layers: int, window: int | None) -> Attention:
    hidden, heads = size(config, "hidden_size"), size(config, "num_attention_heads")
    kv_heads = get(config, int, "num_key_value_heads") or heads
    head = get(config, int, "head_dim") or hidden // max(heads, 1)
    # The families with linear layers gate the output of the others, with a second query-sized matrix.
    query_sized = 3 if config.get("linear_num_value_heads") else 2
    return Attention(
        num_layers=num_layers, weights=hidden * head * (query_sized * heads + 2 * kv_heads), heads=heads,
        kv_heads=kv_heads, cached_values=2 * kv_heads * head, flops=4 * heads * head, decode_flops=4 * heads * head,
        window=window,
    )  # fmt: skip


def _latent(config: Config, num_layers: int, window: int | None) -> Attention:
    """DeepSeek's: heads share one cached latent, which decoding attends to without expanding it."""
    hidden, heads, latent = (size(config, name) for name in ("hidden_size", "num_attention_heads", "kv_lora_rank"))
    plain, rotary, value = (size(config, f"{part}_head_dim") for part in ("qk_nope", "qk_rope", "v"))
    query = heads * (plain + rotary)
    query_rank = get(config, int, "q_lora_rank")
    weights = query_rank * (hidden + query) if query_rank else hidden * query
    weights += hidden * (latent + rotary) + latent * heads * (plain + value) + heads * value * hidden
    return Attention(
        num_layers=num_layers, weights=weights, heads=heads, kv_heads=heads, cached_values=latent + rotary,
        flops=2 * (query + heads * value), decode_flops=2 * heads * (2 * latent + rotary), window=window,
    )  # fmt: skip


def _delta_net(config: Config, num_layers: int) -> Attention:
    """Qwen's gated linear attention. A token decays, reads, updates and reads again a state for each head."""
    key_heads, heads = size(config, "linear_num_key_heads"), size(config, "linear_num_value_heads")
    key, value = size(config, "linear_key_head_dim"), size(config, "linear_value_head_dim")
    weights = size(config, "hidden_size") * (2 * key_heads * key + 3 * heads * value + 2 * heads)
    state = heads * key * value
    return Attention(
        num_layers=num_layers, weights=weights, heads=heads, kv_heads=key_heads, cached_values=state,
        flops=7 * state, decode_flops=7 * state, window=1,
    )  # fmt: skip
