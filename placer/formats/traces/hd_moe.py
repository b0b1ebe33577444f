"""The HD-MoE authors' JSON: each layer's number maps to its tokens, each a list of expert ids."""

import re
from itertools import chain

import numpy as np
from msgspec import Raw

from ...core.arrays import Ints
from ...core.errors import InputError, require_range
from ...core.limits import MAX_LAYERS
from ...core.model import Model
from ...core.trace import Trace
from ..documents import ExpertId, decode_json
from ..files import blame, utf8_bytes
from ..opened import Opened

ORDER = 4

_LAYER_KEY = re.compile(r"\s*(?:layer[ _]?)?([0-9]{1,9})(?:\.0)?\s*", re.IGNORECASE)
_DIGITS = b"0123456789"
_SPACE = b" \t\r\n"
_MAX_DIGITS = 3  # Larger ids are rare, and the general path checks their range.


def matches(source: Opened) -> bool:
    return source.head.lstrip().startswith(b"{")


def read(source: Opened, model: Model | None) -> Trace:
    data, name = utf8_bytes(source.file), source.name
    entries = decode_json(data, dict[str, Raw])
    if "selected_experts" not in entries and {"model_type", "num_hidden_layers"} & entries.keys():
        raise InputError("it is a model's configuration, not a trace or loads. Give it to --model")
    if "selected_experts" not in entries:
        layers, chosen = _read_layers(data, entries)
        return Trace(chosen, layers, name=name)
    layers, chosen = _read_part(entries, "selected_experts")
    if "predict_experts" not in entries:
        return Trace(chosen, layers, name=name)
    predicted_layers, predicted = _read_part(entries, "predict_experts")
    if predicted_layers not in (layers, layers[1:]) or predicted.shape[::2] != chosen.shape[::2]:
        raise InputError(
            "predict_experts must have the same layers, tokens and top-k as selected_experts. Complete or remove it"
        )
    if predicted_layers != layers:
        # No earlier layer can predict the first one.
        predicted = np.insert(predicted, 0, -1, axis=1)
    return Trace(chosen, layers, predicted_ids=predicted, name=name)


def _read_part(entries: dict[str, Raw], key: str) -> tuple[tuple[int, ...], Ints]:
    with blame(key):
        return _read_layers(bytes(entries[key]), decode_json(entries[key], dict[str, Raw]))


def _read_layers(data: bytes, entries: dict[str, Raw]) -> tuple[tuple[int, ...], Ints]:
    """Return the layer numbers in order, and the ids, [tokens, layers, top_k]."""
    require_range("the number of its layers", len(entries), 0, MAX_LAYERS)
    by_layer = {}
    for key, tokens in entries.items():
        if not (number := _LAYER_KEY.fullmatch(key)):
            raise InputError(
                f"the key {key[:40]!r} is not a layer number. A JSON trace maps each layer to its "
                'tokens\' experts: {"0": [[5, 1], [3, 6]], ...}'
            )
        with blame(f"layer {key}"):
            ids = _parse_plain(bytes(tokens))
            by_layer[int(number[1])] = _parse_any(tokens) if ids is None else ids
    # A parser keeps only the last of two equal keys, but each leaves its colon in the text.
    if np.count_nonzero(np.frombuffer(data, np.uint8) == ord(":")) != len(by_layer):
        raise InputError("a layer is listed twice. Keep one entry for each layer")
    layers = tuple(layer for layer in sorted(by_layer) if by_layer[layer].size)  # Dense layers may be empty.
    if not layers:
        raise InputError("it has no tokens. Check the step that wrote it")
    expected = by_layer[layers[0]].shape
    for layer in layers:
        if (shape := by_layer[layer].shape) != expected:
            raise InputError(
                f"layer {layer} has {shape[0]} tokens of {shape[1]} experts, but layer {layers[0]} has "
                f"{expected[0]} of {expected[1]}. Every layer must list the same tokens"
            )
    return layers, np.stack([by_layer[layer] for layer in layers], axis=1)


def _parse_plain(text: bytes) -> Ints | None:
    """Read valid JSON as [tokens, top_k] if it is equal lists of small integers.

    Making a Python list for each token would take several times as long as all of this.
    """
    text = text.translate(None, _SPACE)
    punctuation = text.translate(None, _DIGITS)
    top_k = punctuation.find(b"]") - 1
    tokens = len(punctuation) // (top_k + 2) if top_k > 0 else 0
    if not tokens or punctuation != b"[" + ((b"[" + b"," * (top_k - 1) + b"],") * tokens)[:-1] + b"]":
        return None
    digit = np.frombuffer(text, np.uint8) - np.uint8(ord("0"))
    is_digit = digit < 10
    ends = np.flatnonzero(is_digit[:-1] & ~is_digit[1:])
    if len(ends) != tokens * top_k:
        return None
    ids = digit[ends].astype(np.int16)
    goes_on = np.ones(len(ends), bool)
    unread = len(text) - len(punctuation) - len(ends)
    for place in range(1, _MAX_DIGITS):
        if unread:
            earlier = digit[ends - place]
            goes_on &= earlier < 10
            ids += earlier * goes_on * np.int16(10**place)
            unread -= int(np.count_nonzero(goes_on))
    return None if unread else ids.reshape(tokens, top_k)


def _parse_any(text: Raw) -> Ints:
    """Read [tokens, top_k] however the numbers are written, or say what is wrong."""
    tokens = decode_json(text, list[list[ExpertId]])
    top_k = len(tokens[0]) if tokens else 0
    for token, experts in enumerate(tokens):
        if len(experts) != top_k:
            raise InputError(
                f"token {token} has {len(experts)} experts, but token 0 has {top_k}. All need the same number"
            )
    return np.fromiter(chain.from_iterable(tokens), np.int16).reshape(len(tokens), top_k)
