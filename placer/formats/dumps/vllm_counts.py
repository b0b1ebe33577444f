"""vLLM's `expert_counts_dp<rank>.npz`: totals per expert, one file for each data-parallel rank."""

from collections.abc import Iterable
from dataclasses import dataclass

from ...core.arrays import Ints
from ...core.errors import InputError, require_range
from ...core.limits import MAX_LAYERS
from ...core.loads import Loads
from ...core.model import Model
from ..arrays import read_npz, whole_numbers
from ..limits import MAX_TRACE_BYTES
from ..opened import Opened
from .parts import require_all_ranks, several_dumps, wide_counts


@dataclass(frozen=True)
class _RankFile:
    name: str
    rank: int | None
    layer_ids: tuple[int, ...]
    counts: Ints  # [layers, experts]


def matches(source: Opened) -> bool:
    return {"counts", "layer_ids"} <= source.members and "topk_ids" not in source.members


def read_part(source: Opened, model: Model | None) -> _RankFile:
    arrays = read_npz(source.file, MAX_TRACE_BYTES, ["counts", "layer_ids"], ["dp_rank"])
    counts, layer_ids = whole_numbers(arrays["counts"]), whole_numbers(arrays["layer_ids"])
    require_range("the number of its layers", layer_ids.size, 1, MAX_LAYERS)
    if counts.ndim != 2 or layer_ids.shape != counts.shape[:1]:
        raise InputError(
            f"counts is {counts.shape} and layer_ids {layer_ids.shape}. Save them as [layers, experts] and [layers]"
        )
    rank = int(whole_numbers(arrays["dp_rank"]).sum()) if "dp_rank" in arrays else None
    return _RankFile(source.name, rank, tuple(layer_ids.tolist()), wide_counts(counts))


def join(parts: Iterable[_RankFile], name: str) -> Loads:
    first, *others = files = list(parts)
    require_all_ranks([part.rank for part in files if part.rank is not None])
    total = first.counts
    for part in others:
        if (part.layer_ids, part.counts.shape) != (first.layer_ids, total.shape):
            raise several_dumps(f"{first.name} and {part.name} differ in their layers or experts")
        total = total + part.counts
    return Loads(total[None], first.layer_ids, runtime="vllm", name=name)
