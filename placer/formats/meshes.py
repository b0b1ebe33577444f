"""A training mesh as rank groups, and as the settings of Transformers 5.27 and torchtitan 0.5."""

from ..core.version import VERSION
from ..training.mesh import DENSE_AXES, EXPERT_AXES, Mesh
from ..training.ranking import Candidate
from ..training.run import Run
from .documents import json_line

SCALING = {
    "Transformers 5.23 to 5.27": "divides by dp_size itself",
    "torchtitan 0.2.0 and 0.2.1": "divides by dp_size itself",
    "torchtitan 0.2.2 to 0.5.0": "sums, and divides the loss by the step's tokens",
}


def encode_mesh(chosen: Candidate, run: Run) -> bytes:
    """Everything that a training loop of one's own needs. Lists of ranks stay on one line."""
    mesh = chosen.mesh
    document = {
        "format": "placer-mesh",
        "version": 1,
        "placer_version": VERSION,
        "model": run.model.name,
        "num_ranks": run.num_ranks,
        "ranks_per_server": run.ranks_per_server,
        "mesh": mesh,
        "dp_size": mesh.dp_size,
        "experts_per_rank": run.model.num_experts // mesh.ep,
        "sequence_length": run.options.sequence_length,
        "global_batch": run.global_batch,
        "micro_batch": chosen.micro_batch,
        "accumulation": chosen.accumulation,
        "recompute": chosen.recompute,
        "precision": run.options.precision,
        "scaling": SCALING,
        "dense": _view(mesh, DENSE_AXES),
        # Without expert parallelism the frameworks treat experts like any other weight.
        "expert": _view(mesh, EXPERT_AXES if mesh.ep > 1 else DENSE_AXES),
    }
    return _lines(document) + b"\n"


def _view(mesh: Mesh, axes: tuple[str, ...]) -> dict[str, object]:
    replicate, shard, _ = axes
    return {
        "axes": axes,
        "shape": mesh.ranks(axes).shape,
        "gradients": {"reduce_scatter": shard, "all_reduce": replicate, "divisor": mesh.dp_size},
        "ranks": mesh.ranks(axes).tolist(),
        "groups": {axis: mesh.groups(axis).tolist() for axis in axes},
    }


def _lines(value: object, indent: bytes = b"") -> bytes:
    if not isinstance(value, dict):
        return json_line(value).encode()
    inner = indent + b"  "
    fields = (b'%s"%s": %s' % (inner, key.encode(), _lines(each, inner)) for key, each in value.items())
    return b"{\n%s\n%s}" % (b",\n".join(fields), indent)


def encode_transformers(chosen: Candidate, run: Run) -> bytes:
    """Keyword arguments for `from_pretrained` and for `TrainingArguments`."""
    mesh, mixed = chosen.mesh, run.options.precision == "mixed"
    distributed = {
        "dp_replicate_size": mesh.dp_replicate,
        "fsdp_size": mesh.fsdp,
        "tp_size": mesh.tp,
        "ep_size": mesh.ep,
        "ep_implementation": "all_to_all",
        "fsdp_mixed_precision": mixed,
    }
    arguments: dict[str, object] = {
        "per_device_train_batch_size": chosen.micro_batch,
        "gradient_accumulation_steps": chosen.accumulation,
        "activation_checkpointing": chosen.recompute == "full",
    }
    if mesh.dp_size == 1:
        arguments["bf16"] = mixed  # There is no FSDP to cast the weights.
    elif mesh.dp_replicate == 1 and chosen.accumulation > 1:
        # Without replicas, Trainer would put off the reduce-scatter too, and hold unsharded gradients of every layer.
        arguments["accelerator_config"] = {"gradient_accumulation_kwargs": {"sync_each_batch": True}}
    loading = {"dtype": "float32" if mixed else "bfloat16", "distributed_config": distributed}
    return _lines({"from_pretrained": loading, "training_arguments": arguments}) + b"\n"


def encode_torchtitan(chosen: Candidate, run: Run) -> bytes:
    """torchtitan takes Python recipes and has no settings file. Only numbers and fixed words go into the code."""
    mesh, length = chosen.mesh, run.options.sequence_length
    dtype, full = "float32" if run.options.precision == "mixed" else "bfloat16", chosen.recompute == "full"
    remat = "\nfrom torchtitan.distributed.activation_remat import FullActivationRematConfig\n" * full
    return f'''"""A mesh of {run.num_ranks:d} GPUs for torchtitan 0.5, written by placer. Use it in a recipe:

    def my_run():
        return configure(base_recipe(), build_model_config, FLAVOR)

Take `build_model_config` and FLAVOR from the model's package in torchtitan.models. Apply transforms afterwards.
torchtitan sums gradients and divides the loss by the global number of tokens, so set no divide factor.
"""
{remat}

def configure(config, build_model_config, flavor):
    """Put a recipe's `config` on the mesh. The model is built again, since its layout depends on the mesh."""
    config.parallelism.data_parallel_replicate_degree = {mesh.dp_replicate:d}
    config.parallelism.data_parallel_shard_degree = {mesh.fsdp:d}
    config.parallelism.tensor_parallel_degree = {mesh.tp:d}
    config.parallelism.expert_parallel_degree = {mesh.ep:d}
    config.parallelism.context_parallel_degree = 1
    config.parallelism.pipeline_parallel_degree = 1
    config.parallelism.fsdp_defer_gradient_reduction = False
    config.model = build_model_config(flavor, seq_len={length:d}, parallelism=config.parallelism)
    config.training.num_tokens_per_microbatch_per_dp_rank = {chosen.micro_batch * length:d}
    config.training.num_tokens_per_train_step = {run.global_batch * length:d}
    config.training.disable_accelerator_graphs = True  # They cannot capture the plain all-to-all.
    config.precision.dtype = config.precision.reduce_dtype = "{dtype}"
    config.precision.param_dtype = "bfloat16"
    config.activation_remat = {"FullActivationRematConfig()" if full else None}
    return config
'''.encode()
