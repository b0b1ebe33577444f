"""Models from a Hugging Face config.json. Presets are such files, cut down to what matters here."""

import json
from pathlib import Path

from ..core.errors import InputError, require_range
from ..core.limits import MAX_LAYERS
from ..core.model import Model
from .config_fields import Config, get, size
from .files import blame, readable_name, reading, utf8_bytes
from .limits import MAX_SETTINGS_BYTES
from .model_body import read_body
from .presets import locate, presets

_EXPERTS = ("num_local_experts", "n_routed_experts", "num_experts", "moe_num_experts")
# A plain `top_k` is a sampling setting, and has nothing to do with routing.
_TOP_K = ("num_experts_per_tok", "num_experts_per_token", "experts_per_token", "top_k_experts", "moe_k")

# Other families' rules for dense layers, each with the value that makes no layer dense.
_UNSUPPORTED_LAYOUTS = {
    "moe_layer_freq": 1,
    "moe_layer_interval": 1,
    "moe_layer_start_index": 0,
    "interleave_moe_layer_step": 1,
    "expert_layer_period": 1,
    "hybrid_override_pattern": None,
    "moe_layers_enum": None,
}
_DTYPE_BITS = {"float64": 64, "float32": 32, "float16": 16, "bfloat16": 16, "float8": 8, "auto": 16}
_METHOD_BITS = {"fp4": 4, "int4": 4, "w4a": 4, "fp8": 8, "int8": 8, "w8a": 8}

ModelLike = Model | str | Path


def model_presets() -> list[str]:
    return list(presets("models"))


def read_model(preset_or_path: str | Path) -> Model:
    """Read a preset, a config.json or the folder that holds one."""
    path = locate(preset_or_path, "models")
    if path.is_dir():
        path /= "config.json"
    config = read_config(path)
    with blame(path):
        return _build(config, readable_name(_model_name(path)))


def as_model(model: ModelLike | None) -> Model | None:
    return read_model(model) if isinstance(model, str | Path) else model


def read_config(path: Path) -> Config:
    with reading(path, MAX_SETTINGS_BYTES) as file:
        text = utf8_bytes(file).decode()
        try:
            # Transformers writes Infinity into some configs, which only this parser accepts.
            config = json.loads(text)
            json.dumps(config, ensure_ascii=False).encode()  # It also accepts half a character, which no other does.
        except ValueError as error:
            raise InputError(f"it is not valid JSON ({error}). Correct it, or copy it again") from error
        if not isinstance(config, dict):
            raise InputError("it is not a JSON object. Use the model's config.json")
        return config


def model_from_config(config: Config, name: str) -> Model:
    """Build a model from the content of a config.json."""
    with blame(name):
        return _build(config, name)


def _model_name(path: Path) -> str:
    stem = path.name.removesuffix(".gz").removesuffix(".json")
    if stem != "config":
        return stem
    folder = path.parent.resolve()
    if folder.parent.name == "snapshots":  # The Hugging Face cache: models--OWNER--NAME/snapshots/COMMIT.
        return folder.parent.parent.name.rpartition("--")[2]
    return folder.name


def _build(outer: Config, name: str) -> Model:
    config = get(outer, Config, "text_config") or outer
    num_experts = size(config, *_EXPERTS)
    num_layers = size(config, "num_hidden_layers")
    require_range("num_hidden_layers", num_layers, 1, MAX_LAYERS)
    width = get(config, int, "moe_intermediate_size") or size(config, "intermediate_size")
    moe_layers = _moe_layers(config, num_layers)
    settings = outer | {key: value for key, value in config.items() if value}
    weight_bytes = _weight_bits(settings) / 8
    # MXFP4 checkpoints quantise the routed experts alone.
    experts_alone = (get(settings, Config, "quantization_config") or {}).get("quant_method") == "mxfp4"
    return Model(
        name=name,
        hidden=size(config, "hidden_size"),
        width=width,
        num_experts=num_experts,
        top_k=size(config, *_TOP_K),
        num_layers=num_layers,
        moe_layers=moe_layers,
        weight_bytes=weight_bytes,
        num_groups=_num_groups(config),
        num_mtp_layers=get(config, int, "num_nextn_predict_layers", "mtp_num_hidden_layers") or 0,
        family=get(outer, str, "model_type") or "",
        body=read_body(config, width, len(moe_layers) < num_layers, 2.0 if experts_alone else weight_bytes),
    )


def _num_groups(config: Config) -> int:
    """Groups count only where the router limits a token to some of them."""
    groups = get(config, int, "n_group", "num_expert_group") or 1
    unlimited = get(config, str, "topk_method") == "greedy" or get(config, int, "topk_group") == groups
    return 1 if unlimited else groups


def _moe_layers(config: Config, num_layers: int) -> tuple[int, ...]:
    if kinds := get(config, list[str], "mlp_layer_types"):
        if len(kinds) != num_layers or not set(kinds) <= {"dense", "sparse", "moe", "hash_moe"}:
            raise InputError(f'mlp_layer_types must say "dense" or "sparse" for each of {num_layers} layers')
        return tuple(layer for layer, kind in enumerate(kinds) if kind != "dense")
    if listed := get(config, list[int], "moe_layers"):
        return tuple(sorted(listed))
    for field, neutral in _UNSUPPORTED_LAYOUTS.items():
        if config.get(field) not in (None, neutral):
            raise InputError(
                f"cannot tell from {field} which layers have experts. List them in a copy of the file, "
                'as in "moe_layers": [1, 3, 5]'
            )
    first = get(config, int, "first_k_dense_replace", "num_dense_layers") or 0
    dense = get(config, list[int], "mlp_only_layers") or []
    step = get(config, int, "decoder_sparse_step") or 1
    return tuple(
        layer for layer in range(num_layers) if layer >= first and layer not in dense and (layer + 1) % step == 0
    )


def _weight_bits(config: Config) -> float:
    if quantization := get(config, Config, "quantization_config"):
        with blame("quantization_config"):
            return _quantized_bits(quantization)
    dtype = get(config, str, "dtype") or get(config, str, "torch_dtype") or "auto"
    family = dtype.strip().lower().removeprefix("torch.").partition("_")[0]
    if family not in _DTYPE_BITS:
        raise InputError(f"unknown dtype {dtype!r}. Write bfloat16, float16, float32 or float8")
    return _DTYPE_BITS[family]


def _quantized_bits(quantization: Config) -> float:
    """Bits per weight, not counting the scales that blocks of weights share."""
    if bits := get(quantization, float, "bits", "w_bit"):
        return bits
    groups = get(quantization, dict[str, Config], "config_groups") or {}
    widths = {get(get(group, Config, "weights") or {}, float, "num_bits") for group in groups.values()}
    if len(widths) == 1 and (bits := widths.pop()):
        return bits
    for bits in (4, 8):
        if get(quantization, bool, f"load_in_{bits}bit"):
            return bits
    method = get(quantization, str, "quant_algo") or get(quantization, str, "quant_method") or ""
    for mark, bits in _METHOD_BITS.items():
        if mark in method.lower():
            return bits
    raise InputError('cannot tell the size of a weight. Add it in a copy of the file, as in "bits": 4')
