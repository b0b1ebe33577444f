"""What a solve measured, kept in the plan so that later commands can tell what has changed."""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from .arrays import Floats
from .choices import Basis
from .errors import InputError

Unit = Literal["tokens", "steps", "totals"]
_Gain = Annotated[float, Meta(ge=1e-6, le=1e6)]
_Size = Annotated[float, Meta(ge=0, le=1e18)]


class Stage(Struct, frozen=True, forbid_unknown_fields=True):
    """The objective on test tokens after a stage of the search: modelled microseconds per layer, or balance."""

    name: str
    value: _Size


class Rung(Struct, frozen=True, forbid_unknown_fields=True):
    """Each layer's gain to expect from a sample whose shares are this far from the fitted ones by chance.

    `distance` is a squared distance, as a multiple of the workload's mean `share_noise`.
    """

    distance: _Size
    gains: tuple[_Gain, ...]


class WorkloadEvidence(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One input's figures. A gain is the reference's objective over the plan's, and an error two standard errors.

    `gains`, `errors`, `shares` and `share_noise` have an entry for each layer. `degrees` are the errors' degrees of
    freedom, and 0 if the input was too small to have any. `share_noise` is the sampling variance of the fitted
    shares, summed over experts. `shares` has a byte for each expert, in proportion to the root of its share.
    """

    unit: Unit
    basis: Basis
    gain: _Gain
    error: _Size
    degrees: Annotated[int, Meta(ge=0, le=10**6)]
    gains: tuple[_Gain, ...]
    errors: tuple[_Size, ...]
    curve: tuple[Rung, ...]
    share_noise: tuple[_Size, ...]
    shares: tuple[bytes, ...]


class Evidence(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The plan's gain over a reference that needs no fitting, for each of its inputs in order.

    `leaders` are the reference's, [layers][experts], where the cost model uses any.
    """

    cost_model: int
    reference: Literal["tp", "default"]
    objective: Literal["us", "balance"]
    stages: tuple[Stage, ...]
    layers: tuple[int, ...]
    workloads: tuple[WorkloadEvidence, ...]
    leaders: tuple[tuple[Annotated[int, Meta(ge=0, le=1 << 20)], ...], ...] = ()

    def __post_init__(self) -> None:
        by_layer = [
            row
            for each in self.workloads
            for row in (each.gains, each.errors, each.share_noise, each.shares, *(rung.gains for rung in each.curve))
        ]
        by_expert = [*self.leaders, *(row for each in self.workloads for row in each.shares)]
        sizes = {*map(len, by_layer), len(self.leaders or self.layers), len(set(self.layers))}
        if not self.workloads or sizes != {len(self.layers)} or len(set(map(len, by_expert))) != 1:
            raise InputError("its lists differ in length. Solve again, or remove the evidence")

    @property
    def num_experts(self) -> int:
        return len(self.workloads[0].shares[0])


def pack_shares(shares: Floats) -> tuple[bytes, ...]:
    """A byte for each of `shares` [layers, experts]. Taking roots keeps the small ones to about 1 %."""
    codes = np.rint(255 * np.sqrt(shares / np.maximum(shares.max(axis=1, keepdims=True), 1e-300)))
    return tuple(row.tobytes() for row in codes.astype(np.uint8))


def unpack_shares(packed: tuple[bytes, ...]) -> Floats:
    """[layers, experts]. A row sums to 1, or to 0 for a layer that had no tokens."""
    squares = np.array([np.frombuffer(row, np.uint8) for row in packed], float) ** 2
    return np.asarray(squares / np.maximum(squares.sum(axis=1, keepdims=True), 1))
