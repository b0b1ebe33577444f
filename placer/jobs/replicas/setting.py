"""Filling in and checking what a replica job runs on."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ...core.cluster import Cluster
from ...core.errors import InputError
from ...core.limits import MAX_REPLICA_BATCH
from ...core.loads import Loads
from ...core.model import Model
from ...core.plan import Plan
from ...core.replicas import DISPATCH_OF, ReplicaOptions, ReplicaPlan, require_whole_servers
from ...core.trace import Trace
from ...cost.capacity import DEFAULT_GROUP
from ...formats.hardware import read_cluster
from ...formats.plans import read_plan
from ...formats.runtimes import read_runtime_plan
from ...formats.slots import is_placed
from .workloads import has_steps

ClusterLike = Cluster | str | Path
ReplicaPlanLike = ReplicaPlan | str | Path


def read_any_plan(path: str | Path, model: Model | None = None, ranks: int | None = None) -> Plan | ReplicaPlan:
    """Our placement file of either kind, HD-MoE's folder, or a runtime's own file, some of which need `ranks`."""
    # Our own replica files are matched with a model by `numbered_for`, as one made without it may list dense layers.
    return read_runtime_plan(path, model, ranks) or read_plan(path, model if Path(path).is_dir() else None)


def load_replica_plan(plan: ReplicaPlanLike, model: Model | None = None, ranks: int | None = None) -> ReplicaPlan:
    read = plan if isinstance(plan, ReplicaPlan) else read_any_plan(plan, model, ranks)
    if not isinstance(read, ReplicaPlan):
        raise InputError(f"{plan}: it places shards, not replicas")
    if ranks not in (None, read.num_ranks):
        raise InputError(f"the placement is for {read.num_ranks} ranks, not {ranks}. Leave out --ranks")
    return read


def numbered_for(plan: ReplicaPlan, model: Model | None) -> ReplicaPlan:
    """The plan with its model. One made without a model may list dense layers, or number only the MoE layers."""
    if model is None or model == plan.model:
        return plan
    layers, whole = dict(sorted(plan.layers.items())), plan.options.layers is None
    if plan.model is None and whole and list(layers) == list(range(len(model.moe_layers))):
        layers = dict(zip(model.moe_layers, layers.values(), strict=True))
    elif plan.model is None:
        if whole and not set(model.moe_layers) <= set(layers):
            raise InputError(f"the placement's {len(layers)} layers are not those of {model.name}. Check --model")
        layers = {layer: ranks for layer, ranks in layers.items() if is_placed(layer, model)}
    return dataclasses.replace(plan, layers=layers, model=model)


def load_cluster(cluster: ClusterLike | None, model: Model | None) -> Cluster | None:
    if cluster is not None and not isinstance(cluster, Cluster):
        cluster = read_cluster(cluster)
    if cluster and model is None:
        raise InputError("times on a cluster need the experts' sizes. Give --model a preset or a config.json")
    return cluster


def settled(
    options: ReplicaOptions, workloads: Sequence[Trace | Loads], num_ranks: int, cluster: Cluster | None
) -> ReplicaOptions:
    """With the servers, the runtime and its dispatch rule filled in, and under a capacity limit the batch."""
    servers = options.servers or (-(-num_ranks // cluster.gpus_per_server) if cluster else 1)
    require_whole_servers(num_ranks, servers)
    if cluster and num_ranks // servers > cluster.gpus_per_server:
        raise InputError(
            f"{num_ranks} ranks on {servers} servers need more than the {cluster.gpus_per_server} GPUs that a "
            f"server of {cluster.name} has. Check --servers"
        )
    if options.skip_steps and not any(map(has_steps, workloads)):
        raise InputError("--skip-steps needs an input with recorded steps, and these have none")
    dumped = {each.runtime: each.name for each in workloads if each.runtime}
    if not (options.runtime or options.dispatch) and len({DISPATCH_OF[runtime] for runtime in dumped}) > 1:
        sources = " and ".join(f"{name} from {runtime}" for runtime, name in dumped.items())
        raise InputError(f"the inputs come from different runtimes: {sources}. Name the one to plan for with --for")
    runtime = options.runtime or next(iter(dumped), None)
    dispatch = options.dispatch or (DISPATCH_OF[runtime] if runtime else "even")
    if options.capacity_factor is not None and options.batch is None:
        if (batch := num_ranks * (options.group_size or DEFAULT_GROUP)) > MAX_REPLICA_BATCH:
            raise InputError(
                f"a group on each of {num_ranks} ranks makes a batch of {batch:,} tokens, above the limit of "
                f"{MAX_REPLICA_BATCH:,}. Lower --group-size, or give --batch"
            )
        options = replace(options, batch=batch)
    return replace(options, servers=servers, runtime=runtime, dispatch=dispatch)
