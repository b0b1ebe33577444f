"""The modelled time of one optimiser step."""

from dataclasses import dataclass

from msgspec import Struct

from .collectives import Group
from .mesh import Mesh
from .run import Run
from .shares import ACTIVE_BYTES, Share, expert_shards


class StepTime(Struct, frozen=True, kw_only=True):
    """Seconds. The fields down to `update` add up to `total`.

    `imbalance` is the wait for the busiest rank's experts. `fsdp` and `replicas` are what compute does not hide of
    the three collectives at the end, which are given in full. `update` is memory traffic: FSDP's copies, gradient
    accumulation and the optimiser.
    """

    total: float
    compute: float
    imbalance: float
    all_to_all: float
    tensor_parallel: float
    fsdp: float
    replicas: float
    update: float
    all_gather: float
    reduce_scatter: float
    replica_all_reduce: float


@dataclass(frozen=True)
class StepModel:
    """What does not depend on the micro-batch. Seconds are for one forward pass, or one collective over all layers."""

    run: Run
    mesh: Mesh
    share: Share
    balance: float  # The busiest rank's expert tokens over the mean rank's.
    ep: Group
    tp: Group
    gather: float
    scatter: float
    all_reduce: float

    @classmethod
    def of(cls, mesh: Mesh, run: Run, share: Share, balance: float) -> "StepModel":
        layers, moe_layers = run.model.num_layers, len(run.model.moe_layers)
        fsdp = Group.of(mesh.fsdp, mesh.tp, run)
        efsdp = Group.of(expert_shards(mesh), mesh.ep, run) if mesh.ep > 1 else fsdp
        expert_units = moe_layers * (mesh.ep > 1)  # Dispatched experts have collectives of their own.

        def rings(size: int) -> float:
            return fsdp.ring(share.dense * size, layers) + efsdp.ring(share.experts * size, expert_units)

        replicas = Group.of(mesh.dp_replicate, mesh.fsdp * mesh.tp, run)
        all_reduce = 2 * replicas.ring(share.stored * run.state_bytes, layers + expert_units)
        ep, tp = Group.of(mesh.ep, 1, run), Group.of(mesh.tp, 1, run)
        return cls(run, mesh, share, balance, ep, tp, rings(ACTIVE_BYTES), rings(run.state_bytes), all_reduce)

    def time(self, micro_batch: int, recompute: bool) -> StepTime:
        run, model, share = self.run, self.run.model, self.share
        tokens = micro_batch * run.options.sequence_length
        passes = run.global_batch // (micro_batch * self.mesh.dp_size)
        flops = run.cluster.tflops * 1e12 * run.options.efficiency
        pairs = tokens / share.token_split * model.top_k * len(model.moe_layers)
        read = run.weights.routed_experts / self.mesh.ep * ACTIVE_BYTES / (run.cluster.memory_bandwidth * 1e9)
        even = pairs * 6 * model.hidden * model.width / flops
        experts, waiting = max(even, read), max(even * self.balance, read) - max(even, read)
        layers = experts + tokens * (2 * share.multiplied + self._attention_flops()) / flops
        output = tokens * 2 * share.output / flops

        # Backward is twice forward's arithmetic and once its traffic. Recomputing runs the layers forward again.
        sent = pairs * model.hidden * (run.cluster.dispatch_bytes + run.cluster.combine_bytes) * self.balance
        all_to_all = (2 + recompute) * self.ep.all_to_all(sent, 2 * len(model.moe_layers))
        tensor_parallel = (2 + recompute) * self._tensor_parallel(tokens)
        forward = layers + waiting + output
        backward = 2 * forward + recompute * (layers + waiting)
        late = self._exposed(self.gather + self.scatter, backward)
        parts = {
            "compute": passes * ((3 + recompute) * layers + 3 * output),
            "imbalance": passes * (3 + recompute) * waiting,
            "all_to_all": passes * all_to_all,
            "tensor_parallel": passes * tensor_parallel,
            "fsdp": passes * (self._exposed(self.gather, forward) + late),
            # Replicas are summed once a step, during the last backward pass.
            "replicas": self._exposed(self.gather + self.scatter + self.all_reduce, backward) - late,
            "update": self._update(passes),
        }
        return StepTime(
            total=sum(parts.values()), **parts, all_gather=2 * passes * self.gather,
            reduce_scatter=passes * self.scatter, replica_all_reduce=self.all_reduce,
        )  # fmt: skip

    def _exposed(self, collectives: float, compute: float) -> float:
        """One layer's collectives run during another's arithmetic, so one layer's worth always shows."""
        return max(collectives - compute, collectives / self.run.model.num_layers)

    def _attention_flops(self) -> float:
        """For the mean token of a causal sequence."""
        length, total = self.run.options.sequence_length, 0.0
        for kind in self.run.body.attention:
            reach = kind.positions(length)
            total += kind.num_layers * kind.flops * (reach - reach * (reach - 1) / (2 * length))
        return total / self.share.attention_split

    def _tensor_parallel(self, tokens: int) -> float:
        """An all-reduce after each attention and each feed-forward block, which is two rings."""
        rings = 4 * self.run.model.num_layers
        return self.tp.ring(rings * tokens * self.run.model.hidden * ACTIVE_BYTES, rings)

    def _update(self, passes: int) -> float:
        share, size = self.share, self.run.state_bytes
        # In each pass, gathered weights are copied twice, gradients are copied once, and their shard is added on.
        each_pass = (share.dense + share.experts) * (5 * ACTIVE_BYTES + size) + share.stored * 3 * size
        optimiser = share.stored * 7 * size  # Adam reads four values and writes three.
        return (passes * each_pass + optimiser) / (self.run.cluster.memory_bandwidth * 1e9)
