"""The settings that decide what a solve returns."""

from typing import TYPE_CHECKING, cast, get_args

from msgspec import UNSET, Struct
from msgspec.structs import force_setattr

from .arguments import conform_fields
from .choices import Accounting, Effort, Overflow, Phase, Strategy
from .errors import InputError, require_choice, require_range
from .limits import MAX_BATCH, MAX_EXPERTS, MAX_REPLICA_BATCH

if TYPE_CHECKING:
    from .replicas import ReplicaOptions

# Becomes "decode", or with a capacity factor "prefill", since a group in training is a run of tokens.
USUAL_PHASE = cast(Phase, UNSET)


class Options(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Each field is the `placer solve` option of the same name."""

    accounting: Accounting = "physical"
    strategy: Strategy = "placer"
    effort: Effort = "normal"
    batch: int = 128
    phase: Phase = USUAL_PHASE
    weights: tuple[float, ...] | None = None
    layers: tuple[int, ...] | None = None
    memory_cap: float | None = None
    capacity_factor: float | None = None
    group_size: int | None = None
    overflow: Overflow | None = None
    drift: float = 1.0
    seed: int = 0
    time_limit: float | None = None

    def __post_init__(self) -> None:
        conform_fields(self)
        check_shared_options(self, MAX_BATCH)
        require_choice("--accounting", self.accounting, get_args(Accounting))
        require_choice("--strategy", self.strategy, get_args(Strategy))
        if self.memory_cap is not None:
            require_range("--memory-cap (a node's bytes relative to the mean)", self.memory_cap, 1, 1e6)


def check_shared_options(options: "Options | ReplicaOptions", max_batch: int = MAX_REPLICA_BATCH) -> None:
    """Check the settings that both kinds of placement have, and fill in the phase."""
    if options.phase is USUAL_PHASE:
        force_setattr(options, "phase", "decode" if options.capacity_factor is None else "prefill")
    require_choice("--effort", options.effort, get_args(Effort))
    require_choice("--phase", options.phase, get_args(Phase))
    require_range("--drift", options.drift, 0, 10)
    require_range("--seed", options.seed, 0, 2**32 - 1)
    for weight in options.weights or ():
        require_range("one of --weights", weight, 1e-9, 1e12)
    if options.batch is not None:
        require_range("--batch", options.batch, 1, max_batch)
    if options.time_limit is not None:
        require_range("--time-limit", options.time_limit, 1e-3, 1e7)
    check_capacity(options.capacity_factor, options.group_size, options.overflow)
    if options.capacity_factor is None and (options.group_size or options.overflow):
        raise InputError(f"{'--group-size' if options.group_size else '--overflow'} needs --capacity-factor")
    if options.group_size and options.batch and options.group_size > options.batch:
        raise InputError(
            f"--group-size {options.group_size} is more than a batch of {options.batch} tokens. Give a larger --batch"
        )


def check_capacity(factor: float | None, group_size: int | None, overflow: Overflow | None) -> None:
    require_choice("--overflow", overflow or "drop", get_args(Overflow))
    if factor is not None:
        require_range("--capacity-factor", factor, 0.01, MAX_EXPERTS)
    if group_size is not None:
        require_range("--group-size", group_size, 1, MAX_REPLICA_BATCH)
