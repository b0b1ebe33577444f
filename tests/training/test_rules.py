"""Meshes, their groups, and which of them the frameworks take."""

from itertools import product

import pytest

import placer
from placer import InputError, Mesh, MeshOptions
from placer.training.mesh import parse_mesh
from placer.training.ranking import require_valid, valid_meshes
from placer.training.rules import broken_rules
from placer.training.run import Run


def preset_run(model, ranks, **options):
    return Run.of(placer.read_model(model), placer.read_cluster("h100-cluster"), ranks, MeshOptions(**options))


def test_groups_follow_the_axes_with_the_last_fastest():
    mesh = Mesh(dp_replicate=2, fsdp=4, tp=2, ep=4)
    assert (mesh.num_ranks, mesh.dp_size, mesh.efsdp) == (16, 8, 2)
    assert mesh.groups("tp")[:2].tolist() == [[0, 1], [2, 3]]
    assert mesh.groups("fsdp").tolist() == [[0, 2, 4, 6], [1, 3, 5, 7], [8, 10, 12, 14], [9, 11, 13, 15]]
    assert mesh.groups("ep").tolist() == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11], [12, 13, 14, 15]]
    assert mesh.groups("efsdp")[3:5].tolist() == [[3, 7], [8, 12]]
    assert mesh.groups("dp_replicate").tolist() == [[rank, rank + 8] for rank in range(8)]


@pytest.mark.parametrize(
    "text", ["2,8,1,4", " (2, 8, 1, 4)", "ep=4,fsdp=8,dp_replicate=2", "DP-replicate = 2,fsdp=8,ep=4"]
)
def test_a_mesh_is_read_by_position_or_by_name(text):
    assert parse_mesh(text) == Mesh(2, 8, 1, 4)


@pytest.mark.parametrize("text", ["", "2,8,4", "2,8,1,4,1", "2,-1,1,4", "pp=2", "ep=2,ep=4", "2,8,1,ep=4", "2,0,1,1"])
def test_anything_else_is_refused(text):
    with pytest.raises(InputError, match="mesh"):
        parse_mesh(text)


def test_the_valid_meshes_of_four_ranks(make_run):
    """tp is 1 or 2, for two key-value heads. ep divides fsdp x tp, and only Transformers lets it be below tp."""
    both = ["4,1,1,1", "2,2,1,1", "2,2,1,2", "1,4,1,1", "1,4,1,2", "1,4,1,4", "2,1,2,2", "1,2,2,2", "1,2,2,4"]
    assert sorted(map(str, valid_meshes(make_run(4)))) == sorted(both)
    only = valid_meshes(make_run(4, framework="transformers"))
    assert sorted(map(str, only)) == sorted([*both, "2,1,2,1", "1,2,2,1"])


@pytest.mark.parametrize(
    ("model", "ranks", "mesh", "options", "rule"),
    [
        ("qwen3-30b-a3b", 64, "2,4,1,4", {}, "dp_replicate x fsdp x tp (8) to equal the ranks (64)"),
        ("qwen3-30b-a3b", 64, "8,8,1,16", {}, "Transformers and torchtitan need ep (16) to divide fsdp x tp (8)"),
        ("mixtral-8x7b", 64, "1,64,1,16", {}, "ep (16) to divide the number of experts (8)"),
        ("qwen3-30b-a3b", 64, "1,8,8,8", {}, "tp (8) to divide the numbers of attention heads and key-value heads (4)"),
        ("qwen3-30b-a3b", 64, "1,16,4,2", {}, "Transformers needs ep (2) to be 1 or a multiple of tp (4)"),
        ("qwen3-30b-a3b", 64, "1,16,4,1", {}, "torchtitan needs ep (1) to be at least tp (4)"),
        ("qwen3-30b-a3b", 64, "1,16,4,4", {"sequence_length": 1002}, "tp (4) to divide --sequence-length (1002)"),
        ("deepseek-v3", 2048, "1,2048,1,1", {}, "efsdp (2048) to divide an expert's rows (2048 and 7168)"),
        ("deepseek-v2-lite", 128, "1,128,1,8", {}, "fsdp x tp (128) to divide the dense layers' width (10944)"),
        ("deepseek-v3", 24, "1,24,1,8", {}, "fsdp (24) to divide the shared experts' width (2048)"),
        ("qwen3-30b-a3b", 64, "1,64,1,8", {"global_batch": 96}, "fsdp (64) to divide --global-batch (96)"),
    ],
)
def test_a_refusal_names_the_rule_and_meshes_that_are_valid(model, ranks, mesh, options, rule):
    run = preset_run(model, ranks, **options)
    with pytest.raises(InputError) as refusal:
        require_valid(parse_mesh(mesh), run)
    rules, *nearest = str(refusal.value).split("--mesh ")
    assert rule in rules
    assert len(nearest) >= 3
    assert not any(broken_rules(parse_mesh(line.split()[0]), run) for line in nearest)


def test_the_nearest_mesh_is_one_halving_away():
    with pytest.raises(InputError, match=r"Nearest valid:\n  --mesh 8,8,1,8 "):
        require_valid(Mesh(8, 8, 1, 16), preset_run("qwen3-30b-a3b", 64))


def test_the_suggested_batch_has_a_mesh():
    with pytest.raises(InputError, match="multiple of 64, such as 128"):
        valid_meshes(preset_run("qwen3-30b-a3b", 64, global_batch=101))
    assert valid_meshes(preset_run("qwen3-30b-a3b", 64, global_batch=128))


@pytest.mark.extras
def test_transformers_rejects_exactly_the_meshes_that_placer_does():
    """Every ep here divides the experts and every tp the heads, which DistributedConfig does not know."""
    from transformers.distributed import DistributedConfig

    verdicts = set()
    for sizes in product((1, 2, 3), (1, 2, 3, 4, 6, 8), (1, 2, 4, 8), (1, 2, 4, 8, 16, 32)):
        mesh = Mesh(*sizes)
        run = preset_run("deepseek-v3", mesh.num_ranks, servers=mesh.num_ranks, framework="transformers")
        try:
            config = DistributedConfig(
                dp_replicate_size=sizes[0], fsdp_size=sizes[1], tp_size=sizes[2], ep_size=sizes[3]
            )
        except ValueError:
            config = None
        assert bool(config) != bool(broken_rules(mesh, run)), mesh
        assert not config or (config.dp_size, config.efsdp_size) == (mesh.dp_size, mesh.efsdp)
        verdicts.add(bool(config))
    assert verdicts == {True, False}
