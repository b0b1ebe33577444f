"""Models from a Hugging Face config.json. Presets are such files, cut down to what matters here."""

import json
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ..core.errors import InputError, require_range
from ..core.limits import MAX_LAYERS
from ..core.model import Model
from .documents import checking_fields
from .files import blame, reading
from .limits import MAX_SETTINGS_BYTES
from .presets import locate, presets

T = TypeVar("T")
Config = dict[str, Any]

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


def model_presets() -> list[str]:
    return list(presets("models"))


def read_model(preset_or_path: str | Path) -> Model:
    """Read a preset, a config.json or the folder that holds one."""
    path = locate(preset_or_path, "models")
    if path.is_dir():
        path /= "config.json"
    with reading(path, MAX_SETTINGS_BYTES) as file:
        text = file.read().decode("utf-8-sig")
        try:
            # Transformers writes Infinity into some configs, which only this parser accepts.
            config = json.loads(text)
        except ValueError as error:
            raise InputError(f"it is not valid JSON ({error}). Correct it, or copy it again") from error
        if not isinstance(config, dict):
            raise InputError("it is not a JSON object. Use the model's config.json")
        return _build(config, _model_name(path))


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
    config = _get(outer, Config, "text_config") or outer
    num_experts = _size(config, *_EXPERTS)
    num_layers = _size(config, "num_hidden_layers")
    require_range("num_hidden_layers", num_layers, 1, MAX_LAYERS)
    return Model(
        name=name,
        hidden=_size(config, "hidden_size"),
        width=_get(config, int, "moe_intermediate_size") or _size(config, "intermediate_size"),
        num_experts=num_experts,
        top_k=_size(config, *_TOP_K),
        num_layers=num_layers,
        moe_layers=_moe_layers(config, num_layers),
        weight_bytes=_weight_bits(outer | {key: value for key, value in config.items() if value}) / 8,
        num_groups=_num_groups(config),
        num_mtp_layers=_get(config, int, "num_nextn_predict_layers", "mtp_num_hidden_layers") or 0,
        family=_get(outer, str, "model_type") or "",
    )


def _num_groups(config: Config) -> int:
    """Groups count only where the router limits a token to some of them."""
    groups = _get(config, int, "n_group", "num_expert_group") or 1
    unlimited = _get(config, str, "topk_method") == "greedy" or _get(config, int, "topk_group") == groups
    return 1 if unlimited else groups


def _get(config: Config, shape: type[T], *aliases: str) -> T | None:
    """The value of a field that has several spellings, or None if it is absent or null."""
    found = {}
    for alias in aliases:
        if config.get(alias) is not None:
            with blame(alias), checking_fields():
                found[alias] = msgspec.convert(config[alias], shape, strict=False)
    first = next(iter(found.values()), None)
    if any(value != first for value in found.values()):
        values = " and ".join(f"{alias} is {value}" for alias, value in found.items())
        raise InputError(f"{values}, but they mean the same. Remove the wrong one")
    return first


def _size(config: Config, *aliases: str) -> int:
    size = _get(config, int, *aliases)
    if size is None:
        raise InputError(f"it has no {' or '.join(aliases[:3])}. Use the config.json of a mixture-of-experts model")
    return size


def _moe_layers(config: Config, num_layers: int) -> tuple[int, ...]:
    if kinds := _get(config, list[str], "mlp_layer_types"):
        if len(kinds) != num_layers or not set(kinds) <= {"dense", "sparse", "moe"}:
            raise InputError(f'mlp_layer_types must say "dense" or "sparse" for each of {num_layers} layers')
        return tuple(layer for layer, kind in enumerate(kinds) if kind != "dense")
    if listed := _get(config, list[int], "moe_layers"):
        return tuple(sorted(listed))
    for field, neutral in _UNSUPPORTED_LAYOUTS.items():
        if config.get(field) not in (None, neutral):
            raise InputError(
                f"cannot tell from {field} which layers have experts. List them in a copy of the file, "
                'as in "moe_layers": [1, 3, 5]'
            )
    first = _get(config, int, "first_k_dense_replace", "num_dense_layers") or 0
    dense = _get(config, list[int], "mlp_only_layers") or []
    step = _get(config, int, "decoder_sparse_step") or 1
    return tuple(
        layer for layer in range(num_layers) if layer >= first and layer not in dense and (layer + 1) % step == 0
    )


def _weight_bits(config: Config) -> float:
    if quantization := _get(config, Config, "quantization_config"):
        with blame("quantization_config"):
            return _quantized_bits(quantization)
    dtype = _get(config, str, "dtype") or _get(config, str, "torch_dtype") or "auto"
    family = dtype.strip().lower().removeprefix("torch.").partition("_")[0]
    if family not in _DTYPE_BITS:
        raise InputError(f"unknown dtype {dtype!r}. Write bfloat16, float16, float32 or float8")
    return _DTYPE_BITS[family]


def _quantized_bits(quantization: Config) -> float:
    """Bits per weight, not counting the scales that blocks of weights share."""
    if bits := _get(quantization, float, "bits", "w_bit"):
        return bits
    groups = _get(quantization, dict[str, Config], "config_groups") or {}
    widths = {_get(_get(group, Config, "weights") or {}, float, "num_bits") for group in groups.values()}
    if len(widths) == 1 and (bits := widths.pop()):
        return bits
    for bits in (4, 8):
        if _get(quantization, bool, f"load_in_{bits}bit"):
            return bits
    method = _get(quantization, str, "quant_algo") or _get(quantization, str, "quant_method") or ""
    for mark, bits in _METHOD_BITS.items():
        if mark in method.lower():
            return bits
    raise InputError('cannot tell the size of a weight. Add it in a copy of the file, as in "bits": 4')
