"""Everything about a solve but its inputs, so that one description serves one trace or many."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import asdict

from ..core.arguments import conform_fields
from ..core.cluster import Cluster
from ..core.errors import InputError
from ..core.hardware import Hardware
from ..core.loads import Loads
from ..core.model import Model
from ..core.options import Options
from ..core.parallel import Progress
from ..core.replicas import ReplicaOptions, ReplicaPlan
from ..core.trace import Trace
from ..formats.hardware import read_cluster
from .inputs import Inputs, ModelLike, find_model, load_hardware, load_workloads, require_model

if TYPE_CHECKING:
    from .replicas.solve import ReplicaSolution
    from .solve import Solution


@dataclass(frozen=True)
class Recipe:
    """The arguments of `solve`, or with `ranks`, `slots` or `current` those of `solve_replicas`.

    `weight_bytes` replaces that of the model, wherever the model comes from.
    """

    model: ModelLike | None = None
    hardware: Hardware | Cluster | str | Path | None = None
    options: Options | ReplicaOptions | None = None
    ranks: int | None = None
    slots: int | None = None
    current: ReplicaPlan | str | Path | None = None
    placement: ReplicaPlan | str | Path | None = None
    weight_bytes: float | None = None

    def __post_init__(self) -> None:
        conform_fields(self)
        for part in (self.hardware, self.options):
            if self.replicas and isinstance(part, Hardware | Options):
                raise InputError(f"{type(part).__name__} is for shards, but ranks, slots and current ask for replicas")
            if not self.replicas and isinstance(part, Cluster | ReplicaOptions):
                raise InputError(f"{type(part).__name__} is for replicas. Give ranks and slots too")

    @property
    def replicas(self) -> bool:
        return any(each is not None for each in (self.ranks, self.slots, self.current))

    def loaded(self) -> "Recipe":
        """With defaults filled in and files read. Only `placement`, which `read` alone needs, may still be a path."""
        model, hardware = find_model(self.model, []), self.hardware
        if not self.replicas:
            assert not isinstance(hardware, Cluster)
            return replace(self, model=model, hardware=load_hardware(hardware), options=self.options or Options())
        hardware = read_cluster(hardware) if isinstance(hardware, str | Path) else hardware
        current = None
        if self.current is not None:
            from .replicas.setting import load_replica_plan  # It brings in numba, which a batch leaves to its workers.

            current = load_replica_plan(self.current, model, self.ranks)
            model, hardware = model or current.model, hardware or current.cluster
        return replace(self, model=model, hardware=hardware, options=self.options or ReplicaOptions(), current=current)

    def read(self, inputs: Inputs) -> list[Trace | Loads]:
        return load_workloads(inputs, self.loaded().model, self.placement)

    def solve(
        self, inputs: Inputs, *, jobs: int | None = None, on_progress: Progress | None = None
    ) -> "Solution | ReplicaSolution":
        recipe = self.loaded()
        workloads, model, hardware, options = recipe.read(inputs), recipe.model, recipe.hardware, recipe.options
        if self.weight_bytes is not None:
            sizes = asdict(require_model(model, workloads))
            sizes["weight_bytes"] = self.weight_bytes
            model = Model(**sizes)
        # Each kind's solver is slow to import.
        if isinstance(options, Options):
            from .solve import solve

            assert isinstance(hardware, Hardware)
            return solve(workloads, model, hardware, options, jobs=jobs, on_progress=on_progress)
        from .replicas.solve import solve_replicas

        assert isinstance(hardware, Cluster | None) and isinstance(recipe.current, ReplicaPlan | None)
        return solve_replicas(
            workloads, self.ranks, self.slots, model, hardware, options,
            current=recipe.current, jobs=jobs, on_progress=on_progress,
        )  # fmt: skip
