"""Renumber a checkpoint's experts, so that a runtime's contiguous blocks of ids are a plan's ranks."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..core.arrays import Ints
from ..core.errors import InputError
from ..core.parallel import Progress
from ..core.plan import Plan
from ..core.replicas import ReplicaPlan
from ..formats.files import blame
from ..formats.folders import new_folder
from ..formats.plans import read_plan
from .blocks import find_blocks, stray_tensors
from .companions import sort_companions
from .folder import CONFIG, Checkpoint, read_checkpoint
from .history import HISTORY, extended_history
from .moves import Move, block_moves, not_understood
from .renumbering import old_ids_by_layer
from .tensor_files import TensorFile, encode_header, opened


@dataclass(frozen=True)
class Permutation:
    """What `permute` wrote."""

    output: str
    num_ranks: int  # The expert-parallel size that gives the plan's placement.
    layers: tuple[int, ...]  # The decoder layers that were renumbered.
    unplanned_layers: tuple[int, ...]  # MoE layers that the plan does not place.
    num_experts: int  # Over all renumbered layers.
    num_moved: int  # Those of them that are on another rank than in the source.
    weight_bytes: int
    copied: tuple[str, ...]
    left_out: tuple[str, ...]  # Files and subfolders that may hold weights under the old ids.
    was_permuted: bool  # Whether the source was itself written by `permute`.


def permute(
    checkpoint: str | Path,
    plan: str | Path | Plan | ReplicaPlan,
    output: str | Path,
    *,
    on_progress: Progress | None = None,
) -> Permutation:
    """Write a copy of a safetensors checkpoint that computes the same, with its experts in the plan's order.

    `plan` is a `replicas` plan without spare slots, or its file. `output` is a folder that does not exist yet;
    it appears whole or not at all. Progress is counted in megabytes.
    """
    source = read_checkpoint(checkpoint)
    if Path(os.path.realpath(output)).is_relative_to(source.folder.resolve()):
        raise InputError(f"{output}: it is within the checkpoint, which is never changed. Choose a folder outside it")
    with blame(plan if isinstance(plan, str | Path) else "the plan"):
        old_ids = old_ids_by_layer(read_plan(plan) if isinstance(plan, str | Path) else plan, source.model)
    history = extended_history(source.folder, old_ids)
    moves = _moves(source, old_ids)
    companions, left_out = sort_companions(source)
    was_permuted = Path(HISTORY) in companions
    companions = [path for path in companions if path != Path(HISTORY)]
    total, done = sum(tensor.size for tensor in source.tensors.values()), 0

    def counting(chunks: Iterable[bytes]) -> Iterator[bytes]:
        nonlocal done
        for chunk in chunks:
            yield chunk
            done += len(chunk)
            if on_progress:
                on_progress("Writing MB", min(done, total) // 10**6, total // 10**6)

    with new_folder(output, total) as write:
        for file in source.files:
            write(Path(file.path.name), counting(_new_content(file, moves)))
        write(Path(HISTORY), [history])
        # The configuration comes last, so that what a killed process leaves behind cannot be loaded.
        for path in sorted(companions, key=lambda path: path == Path(CONFIG)):
            with opened(source.folder / path) as companion:
                content = companion.read()
            write(path, [content])
    return Permutation(
        output=str(output),
        num_ranks=len(next(iter(old_ids.values()))),
        layers=tuple(old_ids),
        unplanned_layers=tuple(layer for layer in source.model.moe_layers if layer not in old_ids),
        num_experts=len(old_ids) * source.model.num_experts,
        num_moved=sum(map(_count_moved, old_ids.values())),
        weight_bytes=total,
        copied=tuple(map(str, companions)),
        left_out=tuple(left_out),
        was_permuted=was_permuted,
    )


def _moves(source: Checkpoint, old_ids: Mapping[int, Ints]) -> dict[str, Move]:
    """A move for every tensor, so that all refusals come before anything is written."""
    moves = {name: Move(tensor) for name, tensor in source.tensors.items()}
    with blame(source.folder):
        if strays := stray_tensors(source):
            raise not_understood(strays[0])
        for layer, block in find_blocks(source, old_ids).items():
            moves |= block_moves(block, old_ids[layer].ravel())
    return moves


def _new_content(file: TensorFile, moves: Mapping[str, Move]) -> Iterator[bytes]:
    yield encode_header({tensor.name: moves[tensor.name].source for tensor in file.tensors}, file.metadata)
    for tensor in file.tensors:
        yield from moves[tensor.name].chunks()


def _count_moved(old_ids: Ints) -> int:
    num_ranks, per_rank = old_ids.shape
    return int(np.count_nonzero(old_ids // per_rank != np.arange(num_ranks)[:, None]))
