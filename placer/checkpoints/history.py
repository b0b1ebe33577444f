"""The record that a permuted checkpoint carries, since earlier traces and plans use the old expert ids."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from ..core.arrays import Ints
from ..core.errors import InputError
from ..formats.documents import decode_json
from ..formats.files import reading, utf8_bytes
from ..formats.limits import MAX_PLAN_BYTES

HISTORY = "placer-permutation.json"


class _Renumbering(Struct):
    ranks: int
    old_ids: dict[int, list[int]]  # By decoder layer: the id that each expert had before.


class _History(Struct):
    format: Literal["placer-permutation"]
    version: Literal[1]
    renumberings: list[_Renumbering]  # Oldest first.


def extended_history(source: Path, old_ids: Mapping[int, Ints]) -> bytes:
    """The record for a copy of the folder `source`, renumbered by `old_ids` [ranks, experts per rank]."""
    num_ranks = len(next(iter(old_ids.values())))
    latest = _Renumbering(num_ranks, {layer: ids.ravel().tolist() for layer, ids in old_ids.items()})
    earlier = []
    if (source / HISTORY).exists():
        with reading(source / HISTORY, MAX_PLAN_BYTES) as file:
            earlier = decode_json(utf8_bytes(file), _History).renumberings
    if latest in earlier:
        raise InputError(
            f"{source}: this plan has already been applied to it, and a second time would undo the balance. "
            "Serve it as it is, or permute the original checkpoint"
        )
    return msgspec.json.encode(_History("placer-permutation", 1, [*earlier, latest])) + b"\n"
