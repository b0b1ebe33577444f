"""A training run, for which meshes are compared."""

from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from ..core.body import Body, Weights
from ..core.cluster import Cluster
from ..core.errors import InputError, require_range
from ..core.model import Model
from .mesh import MAX_RANKS
from .options import MeshOptions

_SEQUENCES_PER_RANK = 8
_USABLE_MEMORY = 0.9  # The rest is left to CUDA, NCCL's buffers and fragmentation.


@dataclass(frozen=True)
class Run:
    """`global_batch` is sequences per optimiser step, and `usable_gb` what a run may plan on in each GPU."""

    model: Model
    cluster: Cluster
    options: MeshOptions
    num_ranks: int
    ranks_per_server: int
    global_batch: int
    usable_gb: float

    @classmethod
    def of(cls, model: Model, cluster: Cluster, num_ranks: int, options: MeshOptions) -> "Run":
        model.require_body()
        require_range("--ranks", num_ranks, 1, MAX_RANKS)
        fewest = -(-num_ranks // cluster.gpus_per_server)
        servers = options.servers or fewest
        if servers < fewest or num_ranks % servers:
            fitting = next(count for count in range(fewest, num_ranks + 1) if num_ranks % count == 0)
            raise InputError(
                f"{num_ranks} ranks cannot be spread evenly over {servers} of {cluster.name}'s servers, which have "
                f"{cluster.gpus_per_server} GPUs each. Change --ranks, or give --servers {fitting}"
            )
        if cluster.gpu_memory is None:
            raise InputError(f"{cluster.name} does not say how much memory a GPU has. Set gpu_memory, or --gpu-memory")
        per_rank = _SEQUENCES_PER_RANK + -_SEQUENCES_PER_RANK % (options.micro_batch or 1)
        batch = options.global_batch or num_ranks * per_rank
        options = replace(options, servers=servers, global_batch=batch)
        return cls(model, cluster, options, num_ranks, num_ranks // servers, batch, _USABLE_MEMORY * cluster.gpu_memory)

    @cached_property
    def body(self) -> Body:
        return self.model.require_body()

    @cached_property
    def weights(self) -> Weights:
        return self.model.weights()

    @property
    def as_torchtitan(self) -> bool:
        """A mesh for both frameworks is priced as Transformers runs it, which pads more and splits less."""
        return self.options.framework == "torchtitan"

    @property
    def state_bytes(self) -> int:
        """Of a stored weight, its gradient and each of Adam's two moments. Gradients are reduced in this size too."""
        return 4 if self.options.precision == "mixed" else 2
