"""The settings that decide what a solve returns."""

from typing import TYPE_CHECKING, get_args

from msgspec import Struct

from .choices import Accounting, Effort, Phase, Strategy
from .errors import require_choice, require_range
from .limits import MAX_BATCH

if TYPE_CHECKING:
    from .replicas import ReplicaOptions


class Options(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Each field is the `placer solve` option of the same name."""

    accounting: Accounting = "physical"
    strategy: Strategy = "placer"
    effort: Effort = "normal"
    batch: int = 128
    phase: Phase = "decode"
    weights: tuple[float, ...] | None = None
    layers: tuple[int, ...] | None = None
    memory_cap: float | None = None
    drift: float = 1.0
    seed: int = 0
    time_limit: float | None = None

    def __post_init__(self) -> None:
        check_shared_options(self)
        require_choice("--accounting", self.accounting, get_args(Accounting))
        require_choice("--strategy", self.strategy, get_args(Strategy))
        if self.memory_cap is not None:
            require_range("--memory-cap (a node's bytes relative to the mean)", self.memory_cap, 1, 1e6)


def check_shared_options(options: "Options | ReplicaOptions") -> None:
    """Check the settings that both kinds of placement have."""
    require_choice("--effort", options.effort, get_args(Effort))
    require_choice("--phase", options.phase, get_args(Phase))
    require_range("--drift", options.drift, 0, 10)
    require_range("--seed", options.seed, 0, 2**32 - 1)
    for weight in options.weights or ():
        require_range("one of --weights", weight, 1e-9, 1e12)
    if options.batch is not None:
        require_range("--batch", options.batch, 1, MAX_BATCH)
    if options.time_limit is not None:
        require_range("--time-limit", options.time_limit, 1e-3, 1e7)
