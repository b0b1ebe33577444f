"""How many tokens each expert received, without knowing which tokens."""

from dataclasses import dataclass

from .arrays import Ints
from .choices import Runtime
from .model import Model


@dataclass(frozen=True, eq=False)
class Loads:
    """One workload's counts. A single step means totals."""

    counts: Ints  # [steps, layers, experts], tokens
    layer_ids: tuple[int, ...] | None = None  # Decoder layer indices, where the source gives them.
    model: Model | None = None
    runtime: Runtime | None = None  # The server that wrote them.
    name: str = "loads"
