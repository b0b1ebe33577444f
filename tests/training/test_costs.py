"""Step time and memory, worked out by hand on the run in conftest.py."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict

import placer
from placer import Mesh
from placer.core.arithmetic import divisors
from placer.training.collectives import Group
from placer.training.memory import memory, saved_bytes
from placer.training.ranking import rank, valid_meshes
from placer.training.run import Run
from placer.training.shares import Balance, Share
from placer.training.timing import StepModel


def seconds(mesh, run, micro_batch=1, recompute=False, balance=1.0):
    return StepModel.of(mesh, run, Share.of(mesh, run), balance).time(micro_batch, recompute)


@pytest.mark.parametrize(
    ("size", "stride", "ring", "all_to_all"),
    [
        (1, 1, 0, 0),
        (2, 1, 4 / 10 + 1e-6, 4 / 10 + 1e-6),  # Half of 8 GB, within a server.
        (2, 2, 4 / 1 + 5e-6, 4 / 1 + 5e-6),  # The same between servers.
        (4, 1, 6 / 2 + 7e-6, 4 / 1 + 5e-6),  # The ring has two cards a server, and three hops of which one crosses.
    ],
)
def test_collectives_of_8_gb(make_run, size, stride, ring, all_to_all):
    group = Group.of(size, stride, make_run(4, cluster={"link_latency": 1, "network_latency": 5}))
    assert (group.ring(8e9, 1), group.all_to_all(8e9, 1)) == pytest.approx((ring, all_to_all), rel=1e-9)


@given(*[st.integers(1, 6)] * 3, st.data())
def test_the_worst_placed_group_counts(make_run, replicas, fsdp, tp, data):
    mesh = Mesh(replicas, fsdp, tp)
    per_server = data.draw(st.sampled_from(divisors(mesh.num_ranks)))
    group = Group.of(fsdp, tp, make_run(mesh.num_ranks, cluster={"gpus_per_server": per_server}))
    members = [np.unique(ranks // per_server, return_counts=True)[1] for ranks in mesh.groups("fsdp")]
    assert (group.per_server, group.servers) == (min(map(min, members)), max(map(len, members)))


def test_a_step_on_two_replicas_of_two_expert_ranks(make_run):
    """Three passes of 1,000 tokens on each GPU, with the busiest rank at 1.5 times the mean."""
    step = seconds(Mesh(2, 2, 1, 2), make_run(4, global_batch=12), balance=1.5)
    # Forward, in ms: experts 2 layers x top-2 x 3e6 FLOPs = 12; attention and routers 2 x 2.008e6 = 4.016;
    # scores 2 x 4000 x 500.5 positions = 4.004; output 2. The busiest rank's experts take 6 more.
    assert step.compute == pytest.approx(3 * 3 * 22.02e-3)
    assert step.imbalance == pytest.approx(3 * 3 * 6e-3)
    # 4,000 choices x 4,000 bytes there and back x 1.5, half of it to the other GPU, forward and backward.
    assert step.all_to_all == pytest.approx(3 * 2 * 12e6 / 10e9)
    # Experts are whole on their rank. Half of the 3.008e6 other weights arrive twice, and leave once in float32.
    assert step.all_gather == step.reduce_scatter == pytest.approx(3 * 2 * 3.008e6 / 10e9)
    assert step.fsdp == pytest.approx((step.all_gather + step.reduce_scatter) / 2)  # One layer of two shows.
    # 1.504e6 + 6e6 stored weights, of which half go out and half come back, once a step.
    assert step.replica_all_reduce == pytest.approx(4 * 7.504e6 / 1e9)
    assert step.replicas == pytest.approx(step.replica_all_reduce / 2)
    assert step.update == pytest.approx((3 * (9.008e6 * 14 + 7.504e6 * 12) + 7.504e6 * 28) / 1e12)
    assert step.tensor_parallel == 0
    assert step.total == pytest.approx(sum(list(asdict(step).values())[1:8]))


def test_collectives_show_where_compute_is_too_short_to_hide_them(make_run):
    step = seconds(Mesh(1, 4, 1, 1), make_run(4, global_batch=4, cluster={"network_bandwidth": 0.01}))
    # Three quarters of 15.008e6 weights, at 2 + 2 + 4 bytes, through two cards.
    assert step.all_gather + step.reduce_scatter == pytest.approx(0.75 * 15.008e6 * 8 / 0.02e9)
    assert step.compute + step.fsdp == pytest.approx(step.all_gather + step.reduce_scatter)


def test_recomputing_repeats_the_layers_and_their_traffic_but_not_the_output(make_run):
    plain, again = (seconds(Mesh(1, 1, 2, 2), make_run(2, global_batch=1), recompute=each) for each in (False, True))
    # Each of two ranks does half of everything but the routers.
    assert again.compute - plain.compute == pytest.approx((12 + 4 + 4.004) / 2e3 + 0.016e-3)
    # Four all-reduces of 2e6 bytes between two ranks, forward and backward.
    assert plain.tensor_parallel == pytest.approx(2 * 4 * 2e6 / 10e9)
    assert again.tensor_parallel / plain.tensor_parallel == pytest.approx(1.5) == again.all_to_all / plain.all_to_all


def test_a_window_limits_attention():
    """12 of gpt-oss's layers see 128 positions. Doubling 4,096 adds 1 to their mean, and 2,048 to the others'."""
    model, cluster = placer.read_model("gpt-oss-20b"), placer.read_cluster("h100-cluster")
    runs = [Run.of(model, cluster, 1, placer.MeshOptions(sequence_length=length)) for length in (4096, 8192)]
    short, long = (seconds(Mesh(), run).compute / (8 * run.options.sequence_length) for run in runs)
    assert (long - short) * 989e12 * 0.45 == pytest.approx(3 * 12 * (4 * 64 * 64) * 2049, rel=1e-4)


def test_memory_on_two_replicas_of_two_expert_ranks(make_run):
    mesh, run = Mesh(2, 2, 1, 2), make_run(4)
    plain, again = (memory(mesh, run, Share.of(mesh, run), Balance(), 3, each) for each in (False, True))
    assert (plain.weights, plain.gradients, plain.optimiser) == pytest.approx((0.030016, 0.030016, 0.060032))
    # A token keeps 8,000 values in a layer's norms, 4,000 in attention, and 6,000 for each of two experts: 48 kB.
    assert plain.activations == pytest.approx(3000 * (2 * 48e3 + 48e3) / 1e9)
    assert again.activations == pytest.approx(3000 * (2 * 2e3 + 2 * 48e3) / 1e9)
    assert plain.buffers == pytest.approx((4.004e6 * 12 + 4e6) / 1e9)
    assert plain.total == pytest.approx(0.120064 + plain.activations + plain.buffers)


@pytest.mark.parametrize(("framework", "experts_a_layer"), [(None, 1), ("transformers", 1), ("torchtitan", 0.5)])
def test_only_torchtitan_stores_less_than_an_expert(make_run, framework, experts_a_layer):
    share = Share.of(Mesh(1, 8, 1, 2), make_run(8, framework=framework))
    assert share.stored == pytest.approx(3.008e6 / 8 + 2 * 1.5e6 * experts_a_layer)
    assert share.experts == pytest.approx(4 * 2 * 1.5e6 * experts_a_layer)  # The padding is gathered too.


@given(st.sampled_from([1, 2, 4, 6, 8]), st.floats(0.1, 3), st.floats(1, 2), st.sampled_from([None, "torchtitan"]))
def test_each_mesh_gets_the_fastest_way_that_fits(make_run, ranks, gigabytes, uneven, framework):
    run = make_run(ranks, cluster={"gpu_memory": gigabytes, "network_latency": 50}, framework=framework)
    balances = {ep: Balance(uneven, 2) for ep in (2, 4)}
    ranked = rank(valid_meshes(run), run, balances)
    for each in ranked:
        mesh, balance = each.mesh, balances.get(each.mesh.ep, Balance())
        assert each.micro_batch * each.accumulation * mesh.dp_size == run.global_batch
        fitting = [
            seconds(mesh, run, size, recompute, balance.mean).total
            for size in divisors(run.global_batch // mesh.dp_size)
            for recompute in (False, True)
            if memory(mesh, run, Share.of(mesh, run), balance, size, recompute).total <= 0.9 * gigabytes
        ]
        assert each.fits == bool(fitting)
        assert not fitting or each.seconds.total == pytest.approx(min(fitting))
    order = [(not each.fits, each.seconds.total) for each in ranked]
    assert order == sorted(order)


@pytest.mark.extras
@pytest.mark.parametrize("preset", ["granite-3.1-1b-a400m", "qwen3-30b-a3b", "deepseek-v2-lite"])
def test_a_transformers_layer_keeps_about_the_modelled_activations(preset):
    """One MoE layer at its real widths, with few experts, whose number does not change what a token keeps."""
    import json

    import torch
    from transformers import AutoConfig, AutoModel

    from placer.formats.models import model_from_config
    from placer.formats.presets import locate

    sizes = json.loads(locate(preset, "models").read_text())
    sizes |= {key: 8 for key in sizes if key in ("num_experts", "num_local_experts", "n_routed_experts")}
    sizes |= {"num_hidden_layers": 1, "first_k_dense_replace": 0, "vocab_size": 64}
    run = Run.of(model_from_config(sizes, preset), placer.read_cluster("h100-cluster"), 1, placer.MeshOptions())
    network, kept = AutoModel.from_config(AutoConfig.for_model(**{"q_lora_rank": None} | sizes)).train(), {}
    network.norm = torch.nn.Identity()
    weights = {each.untyped_storage().data_ptr() for each in network.parameters()}

    def keep(tensor):
        storage = tensor.untyped_storage()
        kept[storage.data_ptr()] = storage.nbytes() * (storage.data_ptr() not in weights)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        network(torch.arange(32)[None], use_cache=False)
    ratio = saved_bytes(Mesh(), run, Share.of(Mesh(), run), 1) / (sum(kept.values()) / 32)
    print(f"modelled over measured: {ratio:.2f}")
    assert 0.85 < ratio < 1.15
