"""On real torch.distributed, the written meshes give the gradients of one process on the whole batch."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

import placer
from placer.training.mesh import parse_mesh

pytestmark = pytest.mark.extras

# The trainer, dp_replicate,fsdp,tp,ep, and the accumulation steps. The small MoE has 24 experts, and Transformers' 8.
CASES = [
    ("own", "1,8,1,8", 1),
    ("own", "1,8,1,2", 2),
    ("own", "2,4,1,1", 2),
    ("own", "2,4,1,2", 3),
    ("own", "2,4,1,4", 1),
    ("own", "4,2,1,2", 4),
    ("own", "8,1,1,1", 1),
    ("own", "2,3,1,3", 2),
    ("own", "3,2,1,2", 1),
    ("own", "2,2,1,2", 2),
    ("transformers", "1,8,1,4", 2),
    ("transformers", "2,4,1,2", 1),
    ("transformers", "2,4,1,4", 3),
    ("transformers", "4,2,1,1", 2),
    ("transformers", "2,2,2,4", 2),
    ("transformers", "2,2,2,2", 1),
]
ROUNDING = 2e-5


def name_of(trainer, mesh, steps):
    return f"{trainer}-{mesh}-{steps}"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """For each case, its plan and what each rank found."""
    import torch
    from transformers import Qwen3MoeConfig, Qwen3MoeForCausalLM

    folder = tmp_path_factory.mktemp("meshes")
    torch.manual_seed(0)
    config = Qwen3MoeConfig(
        vocab_size=64, hidden_size=32, moe_intermediate_size=16, num_hidden_layers=1, num_attention_heads=4,
        num_key_value_heads=2, head_dim=8, num_experts=8, num_experts_per_tok=2, initializer_range=0.2,
    )  # fmt: skip
    Qwen3MoeForCausalLM(config).save_pretrained(folder / "checkpoint")
    model, plans = placer.read_model(folder / "checkpoint"), {}
    for trainer, text, steps in CASES:
        mesh, name = parse_mesh(text), name_of(trainer, text, steps)
        options = placer.MeshOptions(sequence_length=8, micro_batch=2, global_batch=2 * steps * mesh.dp_size)
        sizes = replace(model, num_experts=24) if trainer == "own" else model
        plans[name] = placer.plan_mesh(sizes, mesh.num_ranks, options=options, mesh=mesh)
        placer.write_mesh(plans[name], folder / name)
    script = Path(__file__).with_name("train_ranks.py")
    subprocess.run([sys.executable, script, folder], check=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    ranks = [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(8)]
    return {name: (plan, [rank[name] for rank in ranks[: plan.run.num_ranks]]) for name, plan in plans.items()}


@pytest.mark.parametrize(("trainer", "mesh", "steps"), CASES)
def test_every_rank_has_the_gradients_of_one_process(trained, trainer, mesh, steps):
    plan, ranks = trained[name_of(trainer, mesh, steps)]
    assert plan.chosen.accumulation == steps
    worst = {kind: max(rank["written"][kind] for rank in ranks) for kind in ("experts", "dense")}
    print(worst)
    assert max(worst.values()) < ROUNDING


@pytest.mark.parametrize(("trainer", "mesh", "steps"), CASES)
def test_the_expert_meshs_size_as_divisor_scales_expert_gradients(trained, trainer, mesh, steps):
    """dp_size over dp_replicate x efsdp is ep / tp, so the gradients are too large by that factor."""
    plan, ranks = trained[name_of(trainer, mesh, steps)]
    factor = plan.chosen.mesh.ep / plan.chosen.mesh.tp
    assert max(rank["control"]["experts"] for rank in ranks) == pytest.approx(factor - 1, abs=factor * ROUNDING)
    assert max(rank["control"]["dense"] for rank in ranks) < ROUNDING


@pytest.mark.parametrize(("trainer", "mesh", "steps"), [case for case in CASES if case[0] == "transformers"])
def test_the_fullest_rank_stores_the_modelled_weights(trained, trainer, mesh, steps):
    plan, ranks = trained[name_of(trainer, mesh, steps)]
    assert 4 * max(rank["stored"] for rank in ranks) == pytest.approx(plan.chosen.memory_gb.weights * 1e9)
