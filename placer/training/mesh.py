"""A device mesh: the same ranks seen as (dp_replicate, fsdp, tp) and as (dp_replicate, efsdp, ep)."""

import re

import numpy as np
from msgspec import Struct

from ..core.arguments import conform_fields
from ..core.arrays import Ints
from ..core.errors import InputError, require_range

MAX_RANKS = 1 << 18
DENSE_AXES = ("dp_replicate", "fsdp", "tp")
EXPERT_AXES = ("dp_replicate", "efsdp", "ep")


class Mesh(Struct, frozen=True):
    """The sizes that a user sets. Whether a framework takes them is for `rules` to say."""

    dp_replicate: int = 1
    fsdp: int = 1
    tp: int = 1
    ep: int = 1

    def __post_init__(self) -> None:
        conform_fields(self)
        for axis in self.__struct_fields__:
            require_range(f"the mesh's {axis}", getattr(self, axis), 1, MAX_RANKS)

    def __str__(self) -> str:
        return f"{self.dp_replicate},{self.fsdp},{self.tp},{self.ep}"

    @property
    def num_ranks(self) -> int:
        return self.dp_replicate * self.fsdp * self.tp

    @property
    def dp_size(self) -> int:
        """The number of different batches that run at once. Summed gradients are divided by it, experts' too."""
        return self.dp_replicate * self.fsdp

    @property
    def efsdp(self) -> int:
        """The ranks of one replica that share the same experts."""
        return self.fsdp * self.tp // self.ep

    def ranks(self, axes: tuple[str, ...]) -> Ints:
        """Global ranks in the shape of `DENSE_AXES` or `EXPERT_AXES`. The last axis varies fastest."""
        return np.arange(self.num_ranks).reshape([getattr(self, axis) for axis in axes])

    def groups(self, axis: str) -> Ints:
        """The ranks that differ only along `axis`, [groups, size]. Both views have the same dp_replicate groups."""
        axes = DENSE_AXES if axis in DENSE_AXES else EXPERT_AXES
        return np.moveaxis(self.ranks(axes), axes.index(axis), -1).reshape(-1, getattr(self, axis))


def parse_mesh(text: str) -> Mesh:
    """Read `2,8,1,4`, or `dp_replicate=2,fsdp=8,ep=4`, where an axis that is left out is 1."""
    parts = re.split(r"\s*,\s*", text.strip("() ").lower().replace("dp-", "dp_"))
    axes = Mesh.__struct_fields__
    if len(parts) == len(axes) and "=" not in text:
        parts = [f"{axis}={part}" for axis, part in zip(axes, parts, strict=True)]
    found = [re.fullmatch(rf"({'|'.join(axes)})\s*=\s*(\d{{1,9}})", part) for part in parts]
    sizes = {match[1]: int(match[2]) for match in found if match}
    if len(sizes) != len(parts):
        raise InputError(
            f"--mesh {text!r} is not a mesh. Give dp_replicate,fsdp,tp,ep, as in 2,8,1,4 or dp_replicate=2,fsdp=8,ep=4"
        )
    return Mesh(**sizes)
