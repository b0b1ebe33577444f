"""Which meshes the frameworks accept: Transformers 5.27 and torchtitan 0.5."""

from collections.abc import Iterator
from math import log2

from msgspec.structs import astuple

from ..core.arithmetic import divisors
from .mesh import Mesh
from .run import Run


def broken_rules(mesh: Mesh, run: Run) -> list[str]:
    """Each names who requires it, the rule, and the values that break it."""
    frameworks = run.options.frameworks
    everyone = "Transformers and torchtitan need" if len(frameworks) > 1 else _NEEDS[frameworks[0]]
    broken = [f"{everyone} {rule}" for rule in _shared(mesh, run)]
    broken += [f"The batch needs {rule}" for rule in _batch(mesh, run)]
    for framework in frameworks:
        broken += [f"{_NEEDS[framework]} {rule}" for rule in _OWN_RULES[framework](mesh, run)]
    return broken


def _shared(mesh: Mesh, run: Run) -> Iterator[str]:
    if mesh.num_ranks != run.num_ranks:
        yield f"dp_replicate x fsdp x tp ({mesh.num_ranks}) to equal the ranks ({run.num_ranks}); ep is not a factor"
    if mesh.fsdp * mesh.tp % mesh.ep:
        yield f"ep ({mesh.ep}) to divide fsdp x tp ({mesh.fsdp * mesh.tp}), since experts stay within a replica"
    if run.model.num_experts % mesh.ep:
        yield f"ep ({mesh.ep}) to divide the number of experts ({run.model.num_experts})"
    heads = [count for kind in run.body.attention for count in (kind.heads, kind.kv_heads) if count % mesh.tp]
    if heads:
        yield f"tp ({mesh.tp}) to divide the numbers of attention heads and key-value heads ({min(heads)})"


def _batch(mesh: Mesh, run: Run) -> Iterator[str]:
    micro_batch = run.options.micro_batch
    if run.global_batch % (at_once := mesh.dp_size * (micro_batch or 1)):
        factors = "dp_replicate x fsdp" + " x --micro-batch" * bool(micro_batch)
        yield f"{factors} ({at_once}) to divide --global-batch ({run.global_batch})"


def _transformers(mesh: Mesh, run: Run) -> Iterator[str]:
    if mesh.ep > 1 and mesh.ep % mesh.tp:
        yield f"ep ({mesh.ep}) to be 1 or a multiple of tp ({mesh.tp})"


def _torchtitan(mesh: Mesh, run: Run) -> Iterator[str]:
    model, body, length = run.model, run.body, run.options.sequence_length
    if mesh.ep < mesh.tp:
        yield f"ep ({mesh.ep}) to be at least tp ({mesh.tp})"
    if length % mesh.tp:
        yield f"tp ({mesh.tp}) to divide --sequence-length ({length}), for sequence parallelism"
    # It shards these matrices by their rows, and FSDP pads only a tensor's first dimension.
    replica = mesh.fsdp * mesh.tp
    if (
        replica > model.num_experts
        and replica % mesh.ep == 0
        and (model.width % mesh.efsdp or model.hidden % mesh.efsdp)
    ):
        yield (
            f"efsdp ({mesh.efsdp}) to divide an expert's rows ({model.width} and {model.hidden}) "
            "when a replica has more ranks than experts"
        )
    if run.weights.dense_layers and body.dense_width % replica:
        yield f"fsdp x tp ({replica}) to divide the dense layers' width ({body.dense_width})"
    if body.shared_width % mesh.fsdp:
        yield f"fsdp ({mesh.fsdp}) to divide the shared experts' width ({body.shared_width})"


_NEEDS = {"transformers": "Transformers needs", "torchtitan": "torchtitan needs"}
_OWN_RULES = {"transformers": _transformers, "torchtitan": _torchtitan}


def possible_meshes(run: Run) -> Iterator[Mesh]:
    """Those that divide up the ranks, the heads and the experts, whatever else they break."""
    ep_sizes = divisors(run.model.num_experts)
    for tp in divisors(run.body.attention[0].heads):
        if run.num_ranks % tp == 0:
            for fsdp in divisors(run.num_ranks // tp):
                yield from (Mesh(run.num_ranks // (fsdp * tp), fsdp, tp, ep) for ep in ep_sizes if fsdp * tp % ep == 0)


def distance(one: Mesh, other: Mesh) -> float:
    """Doublings and halvings, over all axes."""
    return sum(abs(log2(mine / theirs)) for mine, theirs in zip(astuple(one), astuple(other), strict=True))
