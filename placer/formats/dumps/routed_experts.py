"""Responses of SGLang and vLLM that carry `routed_experts`, each of which is one sequence.

The field is found wherever it lies, so one response, a list, JSON Lines and a saved event stream all serve.
"""

import binascii
import re
from collections.abc import Iterable
from io import BytesIO
from itertools import chain

import numpy as np

from ...core.arrays import Ints
from ...core.choices import Runtime
from ...core.errors import InputError
from ...core.model import Model
from ...core.trace import Trace
from ..arrays import read_npy, whole_numbers
from ..documents import decode_json
from ..filler import without_filler
from ..opened import Opened

# Inside a JSON string quotes are escaped, so generated text cannot match.
_FIELD = re.compile(rb'"routed_experts"\s*:\s*("[^"]*"?|\[)')
_RESPONSE = re.compile(
    rb'"routed_experts"\s*:\s*"[A-Za-z0-9+/\\]{11}|"(?:meta_info|sglext)"\s*:\s*\{|"choices"\s*:\s*\[\s*\{'
    # SGLang puts the text and its token ids first, and they may be long.
    rb'|\A[\s\[]*\{\s*"text"\s*:\s*"(?:[^"\\]|\\.)*+(?:\\?\Z|"\s*,\s*"output_ids")'
)

_Response = tuple[Runtime, Ints]  # [tokens, layers, top_k]


def matches(source: Opened) -> bool:
    return b"\0" not in source.head and _RESPONSE.search(source.head) is not None


def read_part(source: Opened, model: Model | None) -> list[_Response]:
    data = source.file.read()
    responses = []
    for field in _FIELD.finditer(data):
        try:
            if payload := _payload(field[1]):
                responses.append(_decode(payload, model))
        except InputError as error:
            line = data.count(b"\n", 0, field.start()) + 1
            raise InputError(f"line {line}: routed_experts: {error}") from error
    return responses


def _payload(text: bytes) -> bytes:
    if text == b"[":
        raise InputError("it is a list, not base64. Use the response as it came, or save the array with numpy.save")
    try:
        return binascii.a2b_base64("".join(decode_json(text, str).split()), strict_mode=True)
    except ValueError as error:
        raise InputError("it is cut short, or is not base64. Save the whole response") from error


def _decode(payload: bytes, model: Model | None) -> _Response:
    if payload.startswith(np.lib.format.MAGIC_PREFIX):
        ids = whole_numbers(read_npy(BytesIO(payload)))
        if ids.ndim != 3:
            raise InputError(f"its shape is {ids.shape}, not [tokens, layers, top_k]. Use the response as it came")
        return "vllm", ids
    if model is None:
        raise InputError("SGLang does not say how many layers it holds. Give --model a preset or a config.json")
    if len(payload) % (4 * model.num_layers * model.top_k):
        raise InputError(
            f"its {len(payload):,} bytes are not whole tokens of {model.num_layers} layers and top-{model.top_k}, "
            f"as {model.name} has. Check --model"
        )
    return "sglang", np.frombuffer(payload, "<i4").reshape(-1, model.num_layers, model.top_k)


def join(parts: Iterable[list[_Response]], name: str) -> Trace:
    responses = [(runtime, ids) for runtime, ids in chain.from_iterable(parts) if len(ids)]
    if not responses:
        raise InputError(
            "no response in it has routed_experts. Start the server with --enable-return-routed-experts, "
            'and for SGLang add "return_routed_experts": true to each request'
        )
    runtimes, sequences = zip(*responses, strict=True)
    if len(set(runtimes)) > 1 or len({ids.shape[1:] for ids in sequences}) > 1:
        raise InputError("its responses come from different servers or models. Keep each in a file of its own")
    sequence_ids = np.repeat(np.arange(len(sequences)), list(map(len, sequences)))
    return without_filler(np.concatenate(sequences), name, runtimes[0], sequence_ids)
