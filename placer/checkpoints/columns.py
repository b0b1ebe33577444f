"""Load a range of one expert's intermediate columns from a checkpoint, and compute with it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.nn.functional import linear, silu

from ..core.errors import InputError
from ..formats.config_fields import Config, get
from ..formats.files import blame
from ..formats.models import read_config
from .blocks import find_blocks
from .folder import CONFIG, Checkpoint
from .tensor_files import StoredTensor

# The names of the gate, up and down matrices. Stacked layouts keep gate and up in one tensor.
_SEPARATE = (("gate_proj.weight", "up_proj.weight", "down_proj.weight"), ("w1.weight", "w3.weight", "w2.weight"))
_STACKED = (("gate_up_proj", "down_proj"), ("input_linear.weight", "output_linear.weight"))
_ALL = slice(None)


@dataclass(frozen=True)
class Columns:
    """A gated expert cut down to some columns. The results of all its ranges add up to the expert's."""

    gate: Tensor  # [columns, hidden]
    up: Tensor  # [columns, hidden]
    down: Tensor  # [hidden, columns]

    def __call__(self, tokens: Tensor) -> Tensor:
        """This range's partial result [tokens, hidden] for `tokens` [tokens, hidden]."""
        return linear(silu(linear(tokens, self.gate)) * linear(tokens, self.up), self.down)


@dataclass(frozen=True)
class GptOssColumns(Columns):
    """gpt-oss has biases and a clamped activation."""

    gate_bias: Tensor  # [columns]
    up_bias: Tensor  # [columns]
    down_bias: Tensor | None  # [hidden]. It belongs to no column, so only the leader's shard adds it.
    alpha: float
    limit: float

    def __call__(self, tokens: Tensor) -> Tensor:
        gate = linear(tokens, self.gate, self.gate_bias).clamp(max=self.limit)
        up = linear(tokens, self.up, self.up_bias).clamp(-self.limit, self.limit)
        return linear(gate * torch.sigmoid(self.alpha * gate) * (up + 1), self.down, self.down_bias)


class ColumnReader:
    """Reads from one layer. `dtype` and `device` are where the columns go; by default as stored, on the CPU."""

    def __init__(
        self, checkpoint: Checkpoint, layer: int, dtype: torch.dtype | None = None, device: torch.device | str = "cpu"
    ) -> None:
        self._model, self._dtype, self._device = checkpoint.model, dtype, device
        self._block = find_blocks(checkpoint, [layer])[layer]
        outer = read_config(checkpoint.folder / CONFIG)
        with blame(checkpoint.folder / CONFIG):
            config = get(outer, Config, "text_config") or outer
            self._alpha, self._limit = get(config, float, "swiglu_alpha"), get(config, float, "swiglu_limit")
        self._is_gpt_oss = config.get("model_type") == "gpt_oss"
        is_plain = config.get("hidden_act", "silu") == "silu" and not self._limit
        if not (is_plain or self._is_gpt_oss):
            raise InputError("the reference runtime has only plain SiLU experts and gpt-oss's. Use such a model")

    def read(self, expert: int, start: int, stop: int, *, leads: bool) -> Columns:
        """Columns `start` to `stop` of an expert. `leads` is true for the expert's first shard."""
        num_experts, hidden, width = self._model.num_experts, self._model.hidden, self._model.width
        columns = slice(start, stop)
        if self._is_gpt_oss:
            return self._read_gpt_oss(expert, start, stop, leads)
        if self._block.separate:
            shapes = (width, hidden), (width, hidden), (hidden, width)
            gate, up, down = _matrices(self._block.separate[expert], _SEPARATE, shapes)
            return Columns(self._cut(gate, columns), self._cut(up, columns), self._cut(down, _ALL, columns))
        stacked_shapes = (num_experts, 2 * width, hidden), (num_experts, hidden, width)
        gate_up, down = _matrices(self._block.stacked, _STACKED, stacked_shapes)
        return Columns(
            gate=self._cut(gate_up, expert, columns),
            up=self._cut(gate_up, expert, slice(width + start, width + stop)),
            down=self._cut(down, expert, _ALL, columns),
        )

    def _read_gpt_oss(self, expert: int, start: int, stop: int, leads: bool) -> Columns:
        """Its matrices are stored transposed, and gate and up columns alternate."""
        num_experts, hidden, width = self._model.num_experts, self._model.hidden, self._model.width
        names = ("gate_up_proj", "gate_up_proj_bias", "down_proj", "down_proj_bias")
        shapes = [(num_experts, *shape) for shape in ((hidden, 2 * width), (2 * width,), (width, hidden), (hidden,))]
        gate_up, gate_up_bias, down, down_bias = _matrices(self._block.stacked, [names], shapes)
        pairs = slice(2 * start, 2 * stop)
        weights, biases = self._cut(gate_up, expert, _ALL, pairs).T, self._cut(gate_up_bias, expert, pairs)
        return GptOssColumns(
            gate=weights[0::2],
            up=weights[1::2],
            down=self._cut(down, expert, slice(start, stop)).T,
            gate_bias=biases[0::2],
            up_bias=biases[1::2],
            down_bias=self._cut(down_bias, expert) if leads else None,
            alpha=self._alpha or 1.702,
            limit=self._limit or 7.0,
        )

    def _cut(self, tensor: StoredTensor, *index: int | slice) -> Tensor:
        try:
            with safe_open(tensor.path, framework="pt") as file:
                view: Tensor = file.get_slice(tensor.name)[index]
                # The copy lets go of the mapped file, so that a process keeps only its own columns.
                return view.to(self._device, self._dtype, copy=True)
        except SafetensorError as error:
            raise InputError(f"{tensor.path}: cannot load it ({error!s:.200}). Download the file again") from error


def _matrices(
    parts: dict[str, StoredTensor], spellings: Sequence[Sequence[str]], shapes: Sequence[tuple[int, ...]]
) -> list[StoredTensor]:
    """The tensors under one of the `spellings`. Any further tensor, such as a scale, would change the result."""
    for names in spellings:
        if set(names) == parts.keys():
            tensors = [parts[name] for name in names]
            is_float = all(tensor.dtype in ("F64", "F32", "F16", "BF16") for tensor in tensors)
            if is_float and [tensor.shape for tensor in tensors] == list(shapes):
                return tensors
    found = ", ".join(f"{name} ({tensor.dtype} {list(tensor.shape)})" for name, tensor in parts.items())
    raise InputError(
        f"the reference runtime cannot cut experts made of {found}. "
        "Use an unquantised checkpoint of a family listed in docs/reference-runtime.md"
    )
