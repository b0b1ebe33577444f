"""Where the bytes of each tensor come from once a layer's experts are renumbered."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np

from ..core.arrays import Ints
from ..core.errors import InputError
from .blocks import Block
from .tensor_files import StoredTensor, opened

_CHUNK_BYTES = 8 << 20

# Router tensors go by name, since a shape can mislead: GPTQ's `qweight` is [hidden / 8, experts], often square.
_ROUTER_ROWS = ("weight", "weight_packed", "bias", "e_score_correction_bias", "expert_bias")
_ROUTER_SCALES = re.compile(r"weight_(scale(_inv|_2)?|global_scale|zero_point)|scales?|biases")
_ONE_FOR_ALL = re.compile(r".*(scale|zero_point).*")  # If it has a single value, that serves every expert.
_ID_TABLE = "tid2eid"  # DeepSeek-V4's hash routing: expert ids for each token id.
_ID_DTYPES = {"I16": "<i2", "I32": "<i4", "I64": "<i8"}


@dataclass(frozen=True)
class Move:
    """A new tensor made of `source`, with rows taken in the order `rows`, or values mapped through `new_ids`."""

    source: StoredTensor
    rows: Ints | None = None  # [experts]
    new_ids: Ints | None = None  # [experts]

    def chunks(self) -> Iterator[bytes]:
        source = self.source
        rows = [0] if self.rows is None else self.rows.tolist()
        row_bytes = source.size // len(rows)
        with opened(source.path) as file:
            for row in rows:
                file.seek(source.offset + row * row_bytes)
                for done in range(0, row_bytes, _CHUNK_BYTES):
                    size = min(_CHUNK_BYTES, row_bytes - done)
                    if len(chunk := file.read(size)) != size:
                        raise InputError("it became shorter while it was read. Wait until it is written")
                    yield chunk if self.new_ids is None else self._relabel(chunk, self.new_ids)

    def _relabel(self, chunk: bytes, new_ids: Ints) -> bytes:
        ids = np.frombuffer(chunk, _ID_DTYPES[self.source.dtype])
        if ids.min() < 0 or ids.max() >= len(new_ids):
            raise InputError(f"{self.source.name} has values that are not expert ids. Download the file again")
        return np.asarray(new_ids[ids], ids.dtype).tobytes()


def block_moves(block: Block, old_ids: Ints) -> dict[str, Move]:
    """By tensor name, what changes when expert `old_ids[j]` [experts] becomes expert `j`."""
    if block.unknown:
        raise not_understood(block.unknown[0])
    if not block.router.keys() & {"weight", "weight_packed", "qweight"}:
        example = next(iter((block.stacked or block.separate[0]).values()))
        raise InputError(f"there is no router weight beside {example.name}. Use a complete checkpoint")
    moves = {tensor.name: _router_move(part, tensor, old_ids) for part, tensor in block.router.items()}
    moves |= {tensor.name: _stacked_move(part, tensor, old_ids) for part, tensor in block.stacked.items()}
    # Names stay in their files and the contents move, so the index holds and no file changes its layout.
    for new, parts in block.separate.items():
        sources = block.separate[int(old_ids[new])]
        if _storage(parts) != _storage(sources):
            raise InputError(
                f"{next(iter(parts.values())).name} and expert {old_ids[new]} of its layer are stored differently, "
                "so settings that name experts would go stale. Permute the unquantised model, then quantise it"
            )
        moves |= {tensor.name: Move(sources[part]) for part, tensor in parts.items()}
    return moves


def _storage(parts: dict[str, StoredTensor]) -> dict[str, object]:
    """What must be alike in a layer's experts. A bitsandbytes `quant_state` is text, whose length varies."""
    return {part: None if "quant_state" in part else (tensor.dtype, tensor.shape) for part, tensor in parts.items()}


def _router_move(part: str, tensor: StoredTensor, old_ids: Ints) -> Move:
    is_scale = _ROUTER_SCALES.fullmatch(part)
    if (is_scale or part in _ROUTER_ROWS) and _has_a_row_each(tensor, len(old_ids)):
        return Move(tensor, rows=old_ids)
    if part == _ID_TABLE and tensor.dtype in _ID_DTYPES:
        return Move(tensor, new_ids=np.argsort(old_ids))
    serves_all = tensor.shape[:1] in ((), (1,)) if is_scale else _is_one_for_all(part, tensor)
    if serves_all or part == "weight_shape":
        return Move(tensor)
    if is_scale:
        raise InputError(
            f"{tensor.name} has {tensor.shape[0]} rows for {len(old_ids)} experts: a block of router rows shares "
            "each value, so the rows cannot be moved apart. Use a checkpoint whose routers are not quantised"
        )
    raise not_understood(tensor)


def _stacked_move(part: str, tensor: StoredTensor, old_ids: Ints) -> Move:
    if _has_a_row_each(tensor, len(old_ids)):
        return Move(tensor, rows=old_ids)
    if _is_one_for_all(part, tensor):
        return Move(tensor)
    raise not_understood(tensor)


def _has_a_row_each(tensor: StoredTensor, num_experts: int) -> bool:
    """Rows of 4-bit values must also end on a byte."""
    return tensor.shape[:1] == (num_experts,) and tensor.size % num_experts == 0


def _is_one_for_all(part: str, tensor: StoredTensor) -> bool:
    return prod(tensor.shape) == 1 and bool(_ONE_FOR_ALL.fullmatch(part))


def not_understood(tensor: StoredTensor) -> InputError:
    return InputError(
        f"cannot tell how {tensor.name} ({tensor.dtype} {list(tensor.shape)}) depends on expert ids, and leaving it "
        "could break the model. Use a layout listed in docs/permute.md, or a placement file from `placer export`"
    )
