"""The settings of the run-time policies, which a plan carries for runtimes to read."""

from typing import Literal, get_args

from msgspec import Struct

from .arguments import conform_fields
from .choices import GatingRule
from .errors import InputError, require_choice, require_range
from .limits import MAX_EXPERTS, MAX_TOP_K
from .model import Model

MAX_PENALTY = 1e3
MAX_SKIP = 1 << 20


class Gating(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Hardware-aware gating, which changes the model's output. The penalties have no unit, and 0 changes nothing.

    `compute` steers tokens away from busy nodes, and `traffic` away from busy links. A token always keeps its
    `protect` best experts, and the `skip_first` tokens that open a sequence keep them all: every later token attends
    to those, so changing them costs the most.
    """

    rule: GatingRule = "placer"
    compute: float
    traffic: float
    protect: int = 1
    skip_first: int = 4

    def __post_init__(self) -> None:
        conform_fields(self)
        require_choice("the gating rule", self.rule, get_args(GatingRule))
        require_range("the compute penalty", self.compute, 0, MAX_PENALTY)
        require_range("the traffic penalty", self.traffic, 0, MAX_PENALTY)
        require_range("--protect", self.protect, 0, MAX_TOP_K)
        require_range("--skip-first", self.skip_first, 0, MAX_SKIP)


class Policies(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Each is off by default.

    `prebroadcast` is how many predicted hot experts are copied to every node before a layer runs, or "auto" for as
    many as time and memory allow. With `migrate`, shards leave the busiest node as load drifts.
    """

    gating: Gating | None = None
    prebroadcast: Literal["auto"] | int | None = None
    migrate: bool = False

    def __post_init__(self) -> None:
        conform_fields(self)
        if isinstance(self.prebroadcast, int):
            require_range("--prebroadcast", self.prebroadcast, 1, MAX_EXPERTS)
        elif self.prebroadcast not in (None, "auto"):
            raise InputError(f"--prebroadcast is {self.prebroadcast!r}, but must be auto or a number of experts")

    def require_possible(self, model: Model) -> None:
        if isinstance(self.prebroadcast, int) and self.prebroadcast > model.num_experts:
            raise InputError(f"--prebroadcast is {self.prebroadcast}, but {model.name} has {model.num_experts} experts")
