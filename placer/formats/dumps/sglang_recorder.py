"""The .pt files of SGLang's expert distribution recorder, and a bare tensor of counts."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from ...core.arrays import Ints
from ...core.errors import InputError, require_range
from ...core.limits import MAX_EXPERTS
from ...core.loads import Loads
from ...core.model import Model
from ...core.trace import Trace
from ..files import blame
from ..filler import without_filler
from ..limits import require_expansion
from ..opened import Opened
from ..tensors import is_torch_file, load_torch_file, tensor_field, whole_tensor
from .logical_count import loads_of
from .parts import fold_slots, only_part, require_all_ranks, several_dumps, wide_counts

_MAP = "last_physical_to_logical_map"
_MAX_RANK = 1_000_000
_IDLE = 4  # The `forward_mode` of a rank that runs dummy tokens to keep step with the others.


@dataclass(frozen=True)
class _RankFile:
    """One rank's `per_pass` or `per_token` records, as lists of (forward pass, array)."""

    name: str
    rank: int | None  # Unknown where there are no records.
    slot_to_expert: Ints  # [layers, slots]
    counts: list[tuple[int, Ints]]  # [layers, slots]
    choices: list[tuple[int, Ints]]  # [tokens, layers, 8], expert ids and -1


def matches(source: Opened) -> bool:
    return is_torch_file(source)


def read_part(source: Opened, model: Model | None) -> Loads | _RankFile:
    content = load_torch_file(source)
    if not isinstance(content, dict):
        counts = whole_tensor(content)
        if counts.ndim != 2:
            raise InputError(
                f"it is a bare tensor of shape {counts.shape}, which could be counts or expert ids. "
                'Save counts as {"logical_count": tensor}, and a trace with numpy.save'
            )
        return loads_of(counts, source.name)
    if "logical_count" in content:
        with blame("logical_count"):
            counts = whole_tensor(content["logical_count"])
        return loads_of(_in_time_order(counts) if counts.ndim == 3 else counts, source.name, "sglang")
    if not isinstance(content.get("records"), list):
        found = ", ".join(map(str, list(content)[:5]))[:200] or "nothing"
        raise InputError(f"it has no logical_count or records, but {found}. Use a dump of SGLang's recorder")
    return _rank_file(content, source.name, source.file.seek(0, os.SEEK_END))


def _in_time_order(ring: Ints) -> Ints:
    """A dump clears the ring buffer but not its write position, so the next recording starts after the unused rows."""
    busy = np.asarray(ring.any(axis=(1, 2)))
    starts = np.flatnonzero(busy & ~np.roll(busy, 1))
    return np.roll(ring, -starts[0], axis=0) if len(starts) == 1 and busy[0] and busy[-1] else ring


def _rank_file(content: dict[Any, Any], name: str, file_bytes: int) -> _RankFile:
    slot_to_expert = tensor_field(content, _MAP, ("layers", "slots"))
    if not slot_to_expert.size or not 0 <= slot_to_expert.min() <= slot_to_expert.max() < MAX_EXPERTS:
        raise InputError(f"{_MAP} must hold expert ids from 0 to {MAX_EXPERTS - 1}. Record again")
    rank, counts, choices, values = None, [], [], 0
    for index, record in enumerate(content["records"]):
        with blame(f"records[{index}]"):
            step, rank = (int(tensor_field(record, key, ())) for key in ("forward_pass_id", "rank"))
            require_range("its rank", rank, 0, _MAX_RANK)
            if "topk_ids_of_layer" not in record:
                by_slot = tensor_field(record, "global_physical_count", ("layers", "slots"))
                if by_slot.shape != slot_to_expert.shape:
                    raise InputError(f"it counts {by_slot.shape}, but {_MAP} is {slot_to_expert.shape}. Record again")
                counts.append((step, wide_counts(by_slot)))
                values += by_slot.size
            elif tensor_field(record, "forward_mode", ()) != _IDLE:
                slots = tensor_field(record, "topk_ids_of_layer", ("layers", "tokens", "top_k"))
                choices.append((step, _to_experts(slots, slot_to_expert)))
                values += slots.size
        require_expansion(values, file_bytes)  # A pickle can list one record many times over.
    return _RankFile(name, rank, slot_to_expert, counts, choices)


def _to_experts(slots: Ints, slot_to_expert: Ints) -> Ints:
    """Turn chosen slots [layers, tokens, 8] into experts [tokens, layers, 8], keeping -1."""
    num_layers, num_slots = slot_to_expert.shape
    if len(slots) != num_layers or slots.max(initial=0) >= num_slots:
        raise InputError(
            f"topk_ids_of_layer does not fit the {num_layers} layers of {num_slots} slots in {_MAP}. "
            "Record again with --disable-shared-experts-fusion"
        )
    experts = slot_to_expert.astype(np.int16)[np.arange(num_layers)[:, None, None], slots.clip(0)]
    return np.where(slots < 0, np.int16(-1), experts).swapaxes(0, 1)


def join(parts: Iterable[Any], name: str) -> Trace | Loads:
    remaining = iter(parts)
    first = next(remaining)
    if isinstance(first, Loads):
        return only_part(chain([first], remaining), name)
    counts: dict[int, Ints] = {}
    choices: dict[int, list[tuple[int, Ints]]] = defaultdict(list)
    used_slots: dict[int, Ints] = {}
    for rank, part in _of_one_dump(first, remaining):
        for step, by_slot in part.counts:
            counts[step] = counts.get(step, 0) + by_slot
        for step, experts in part.choices:
            choices[step].append((rank, experts))
        if part.counts:
            used_slots[rank] = np.flatnonzero(np.any([by_slot.any(axis=0) for _, by_slot in part.counts], axis=0))
    if counts and choices:
        raise several_dumps("some records are per_pass and some per_token")
    if choices:
        return _to_trace(choices, name)
    if not counts:
        raise InputError("it has no forward passes. Send requests between starting and stopping the recorder")
    _require_all_receivers(used_slots, first.slot_to_expert.shape[1])
    by_step = np.stack([counts.pop(step) for step in sorted(counts)])
    return Loads(fold_slots(by_step, first.slot_to_expert), runtime="sglang", name=name)


def _of_one_dump(first: _RankFile, others: Iterator[Any]) -> Iterator[tuple[int, _RankFile]]:
    """The files that have records, with their ranks."""
    ranks = []
    for part in chain([first], others):
        if isinstance(part, Loads) or not np.array_equal(part.slot_to_expert, first.slot_to_expert):
            raise several_dumps(f"{first.name} and {part.name}")
        if part.rank is not None:
            ranks.append(part.rank)
            yield part.rank, part
    require_all_ranks(ranks)


def _require_all_receivers(used_slots: dict[int, Ints], num_slots: int) -> None:
    """In DeepEP's low-latency mode a rank counts only its own slots, so a missing file hides whole experts."""
    per_rank = len(next(iter(used_slots.values())))
    own_only = all(np.array_equal(used, rank * per_rank + np.arange(per_rank)) for rank, used in used_slots.items())
    if own_only and per_rank and num_slots % per_rank == 0 and len(used_slots) < num_slots // per_rank:
        raise InputError(
            f"each rank counted only its own slots, and only {len(used_slots)} of {num_slots // per_rank} ranks are "
            "here. Put the files of all ranks in one folder, and name the folder"
        )


def _to_trace(choices: dict[int, list[tuple[int, Ints]]], name: str) -> Trace:
    steps: list[int] = []
    blocks: list[Ints] = []
    for step in sorted(choices):
        # Without data-parallel attention, the ranks all route, and record, the same tokens.
        distinct = {experts.tobytes(): experts for _, experts in sorted(choices[step], key=lambda each: each[0])}
        blocks += distinct.values()
        steps += [step] * len(distinct)
    if len({block.shape[1:] for block in blocks}) > 1:
        raise several_dumps("its records differ in shape")
    ids = np.concatenate(blocks)
    top_k = int((ids >= 0).any(axis=(0, 1)).sum())
    step_ids = np.repeat(steps, list(map(len, blocks)))
    return without_filler(ids[:, :, : max(top_k, 1)], name, runtime="sglang", step_ids=step_ids)
