"""Check `placer mesh` against torchtitan 0.5, which must be importable. No GPU is needed.

For each mesh, the written recipe is applied and validated, and the model is sharded on the meta device as one rank of
a fake process group. torchtitan must accept exactly the meshes that placer does, with the same groups and shard sizes.
"""

import importlib
import logging
import runpy
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from harness import print_header, print_row
from msgspec.structs import replace
from torch.distributed.fsdp import MixedPrecisionPolicy
from torch.testing._internal.distributed.fake_pg import FakeStore
from torchtitan.components.loss import CrossEntropyLoss
from torchtitan.config import TrainingConfig
from torchtitan.config.parallelism import ParallelismConfig
from torchtitan.distributed import fsdp, parallelism_context
from torchtitan.distributed.parallelism_context import DistributedTopology, ParallelismContext
from torchtitan.trainer import Trainer

import placer
from placer.core.arithmetic import divisors
from placer.formats.meshes import encode_torchtitan
from placer.training.mesh import Mesh
from placer.training.rules import broken_rules
from placer.training.shares import Share

CASES = [
    ("qwen3-30b-a3b", "qwen3", "30B-A3B", 24),
    ("deepseek-v2-lite", "deepseek_v3", "16B", 256),
    ("deepseek-v3", "deepseek_v3", "671B", 4096),
    ("gpt-oss-20b", "gpt_oss", "20b", 128),
]
AXES = {"dp_replicate": "dp_replicate", "fsdp": "dp_shard", "tp": "tp", "efsdp": "edp_shard", "ep": "ep"}
LAYERS = 4  # Enough to have a dense and an MoE layer, and much quicker to build.


def adapt_to_cpu():
    """PyTorch 2.13 lacks two things that torchtitan passes to FSDP: a dtype override, and meshes with further axes."""

    def plain(context, axis):
        return context.get_mesh(["dp_replicate"] * context.dp_replicate_enabled + [axis]), None

    parallelism_context.device_type = "cpu"
    fsdp.mixed_precision_policy = lambda *_, **__: MixedPrecisionPolicy()
    fsdp.resolve_fsdp_mesh = lambda context: plain(context, "dp_shard")
    fsdp.resolve_sparse_fsdp_mesh = lambda context: plain(context, "edp_shard") if context.ep > 1 else (None, None)


def shard(recipe, family, flavor, num_ranks):
    """The parallelism context and the sharded model, or torchtitan's error."""
    build = importlib.import_module(f"torchtitan.models.{family}").build_model_config
    blank = Trainer.Config(
        model=build(flavor, parallelism=ParallelismConfig()), loss=CrossEntropyLoss.Config(),
        training=TrainingConfig(disable_accelerator_graphs=True),
    )  # fmt: skip
    config = recipe["configure"](blank, build, flavor)
    config.model.layers = config.model.layers[:LAYERS]
    config.__post_init__()
    context = ParallelismContext.from_config(config.parallelism, DistributedTopology(num_ranks), dump_folder="")
    with torch.device("meta"):
        network = config.model.build()
    network.parallelize(
        parallelism_context=context, precision=config.precision, parallelism=config.parallelism,
        local_compile=config.model.local_compile, activation_remat=config.activation_remat, dump_folder="",
    )  # fmt: skip
    return context, network


def first_layers(model):
    attention = tuple(replace(kind, num_layers=LAYERS // len(model.body.attention)) for kind in model.body.attention)
    layers = tuple(layer for layer in model.moe_layers if layer < LAYERS)
    return replace(model, num_layers=LAYERS, moe_layers=layers, body=replace(model.body, attention=attention))


def check(preset, family, flavor, num_ranks, path):
    options = placer.MeshOptions(framework="torchtitan", sequence_length=3072)
    plan = placer.plan_mesh(first_layers(placer.read_model(preset)), num_ranks, options=options)
    sizes = divisors(num_ranks)
    meshes = [
        Mesh(replicas, num_ranks // replicas // tp, tp, ep)
        for replicas in (1, 2, sizes[-2] // 2) for tp in (1, 2, 3, 8) for ep in (1, 4, 8, 12, 32)
        if num_ranks % (replicas * tp) == 0
    ]  # fmt: skip
    accepted, disagreements, worst = 0, 0, 0.0
    for mesh in meshes:
        path.write_bytes(encode_torchtitan(replace(plan.meshes[0], mesh=mesh), plan.run))
        broken, refusal = broken_rules(mesh, plan.run), None
        dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=num_ranks)
        try:
            context, network = shard(runpy.run_path(path), family, flavor, num_ranks)
        except (ValueError, NotImplementedError) as error:
            refusal = str(error)
        else:
            accepted += 1
            for ours, theirs in AXES.items():
                if not broken and getattr(mesh, ours) > 1 and (mesh.ep > 1 or ours != "efsdp"):
                    assert context.get_mesh(theirs).mesh.tolist() == mesh.groups(ours)[0].tolist(), (mesh, ours)
            stored = sum(weights.to_local().numel() for weights in network.parameters())
            worst = max(worst, 0 if broken else abs(Share.of(mesh, plan.run).stored / stored - 1))
        dist.destroy_process_group()
        if bool(broken) != bool(refusal):
            disagreements += 1
            print(f"{mesh}: placer says {broken}, and torchtitan {refusal}")
    print_row(preset, num_ranks, len(meshes), accepted, disagreements, f"{worst:.1%}")
    return disagreements


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    adapt_to_cpu()
    print_header("Model", "Ranks", "Meshes", "Accepted", "Disagreements", "Largest error in a rank's weights")
    with tempfile.TemporaryDirectory() as folder:
        raise SystemExit(sum(check(*case, Path(folder, "recipe.py")) for case in CASES) > 0)
