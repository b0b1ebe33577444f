"""The settings of a training run that a mesh is planned for."""

from typing import get_args

from msgspec import Struct

from ..core.arguments import conform_fields
from ..core.choices import Effort
from ..core.errors import require_choice, require_range
from .choices import Framework, Precision, Recompute

MAX_MICRO_BATCH = 4096


class MeshOptions(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Each field is the `placer mesh` option of the same name; `framework` is `--for`. Batches count sequences.

    A plan fills in `servers` and `global_batch`. Without `micro_batch` or `recompute`, each mesh gets the fastest
    that fits. Without a `framework`, a mesh must suit both. The last three are for the expert order.
    """

    servers: int | None = None
    framework: Framework | None = None
    sequence_length: int = 4096
    global_batch: int | None = None
    micro_batch: int | None = None
    recompute: Recompute | None = None
    precision: Precision = "mixed"
    efficiency: float = 0.45
    effort: Effort | None = None
    seed: int | None = None
    skip_steps: int | None = None

    def __post_init__(self) -> None:
        conform_fields(self)
        require_choice("--for", self.framework or "transformers", get_args(Framework))
        require_choice("--recompute", self.recompute or "none", get_args(Recompute))
        require_choice("--precision", self.precision, get_args(Precision))
        require_choice("--effort", self.effort or "normal", get_args(Effort))
        require_range("--sequence-length", self.sequence_length, 1, 1 << 24)
        require_range("--efficiency (a share of peak FLOPS)", self.efficiency, 0.001, 1)
        require_range("--seed", self.seed or 0, 0, 2**32 - 1)
        for name, value, most in (
            ("--servers", self.servers, 1 << 20),
            ("--global-batch", self.global_batch, 1 << 24),
            ("--micro-batch", self.micro_batch, MAX_MICRO_BATCH),
        ):
            if value is not None:
                require_range(name, value, 1, most)

    @property
    def frameworks(self) -> tuple[Framework, ...]:
        return (self.framework,) if self.framework else get_args(Framework)
