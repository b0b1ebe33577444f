"""One GPU's share of a model's weights and work on a mesh."""

from dataclasses import dataclass

from msgspec import Struct

from .mesh import Mesh
from .run import Run

ACTIVE_BYTES = 2  # Weights are gathered, and activations kept, in bfloat16.

# What Transformers' tensor-parallel plans leave whole on every rank, beside the routers.
_WHOLE_ATTENTION, _WHOLE_SHARED_EXPERTS = {"gpt_oss"}, {"qwen2_moe"}


class Balance(Struct, frozen=True):
    """The busiest rank's expert tokens over the mean rank's: averaged over layers, and in the most uneven one."""

    mean: float = 1.0
    peak: float = 1.0


@dataclass(frozen=True)
class Share:
    """Numbers of weights, over all layers, as FSDP gathers them. A `_split` counts the ranks that divide a job."""

    dense: float
    multiplied: float  # Of the dense weights in decoder layers, those that every token of the rank's batch meets.
    output: float
    experts: float  # With FSDP's padding.
    stored: float  # Dense and expert weights, after FSDP has sharded them.
    attention_split: int
    shared_split: int
    token_split: int  # Of a batch's tokens, on their way to the experts.
    stream_split: int  # Of the residual stream.

    @classmethod
    def of(cls, mesh: Mesh, run: Run) -> "Share":
        model, weights, tp, titan = run.model, run.weights, mesh.tp, run.as_torchtitan
        attention_split = tp if titan or model.family not in _WHOLE_ATTENTION else 1
        shared_split = tp if titan or model.family not in _WHOLE_SHARED_EXPERTS else 1
        stream_split, output = tp if titan else 1, weights.output / tp
        split = weights.attention / attention_split + weights.shared_experts / shared_split + weights.dense_layers / tp
        dense = split + weights.routers + output + weights.embedding / tp
        shards = expert_shards(mesh)
        held: float = model.num_experts / mesh.ep / shards
        # FSDP cuts a stack of experts between experts, and pads every shard to the largest. Where that would
        # leave ranks without an expert, torchtitan cuts the matrices' rows instead.
        if not (titan and held < 1):
            held = -(-model.num_experts // (mesh.ep * shards))
        held *= weights.routed_experts / model.num_experts
        return cls(
            dense=dense, multiplied=split + weights.routers / stream_split, output=output, experts=held * shards,
            stored=dense / mesh.fsdp + held, attention_split=attention_split, shared_split=shared_split,
            token_split=tp if mesh.ep > 1 else 1, stream_split=stream_split,
        )  # fmt: skip


def expert_shards(mesh: Mesh) -> int:
    """Without expert parallelism, experts are sharded like any other weight, and whole on each rank of a TP group."""
    return mesh.efsdp if mesh.ep > 1 else mesh.fsdp
