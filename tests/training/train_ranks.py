"""Train on every written mesh in a folder, in eight processes, and record how far the gradients are from one process's.

Run as `python train_ranks.py FOLDER`. FOLDER has `own-*` and `transformers-*` folders from `placer mesh`, and a
`checkpoint`. Each mesh is trained twice: as written, and with the expert mesh's size as the experts' divisor.
"""

import json
import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed._functional_collectives import all_to_all_single_autograd
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor
from transformers import Qwen3MoeForCausalLM
from transformers.utils import logging

PROCESSES, HIDDEN, EXPERTS, TOP_K = 8, 12, 24, 3


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = (nn.Parameter(torch.randn(EXPERTS, HIDDEN, HIDDEN) / 3) for _ in range(2))

    def forward(self, tokens, ids):
        inner = (tokens[..., None] * self.up[ids]).sum(1).tanh()
        return (inner[..., None] * self.down[ids]).sum(1)


class SmallMoe(nn.Module):
    """A dense layer, a router and experts, which are reached by an all-to-all if there is an EP `group`."""

    def __init__(self):
        super().__init__()
        self.dense, self.router, self.experts = nn.Linear(HIDDEN, HIDDEN), nn.Linear(HIDDEN, EXPERTS), Experts()
        self.group = None

    def forward(self, batch):
        tokens = self.dense(batch).flatten(0, 1)
        gates, ids = self.router(tokens).softmax(-1).topk(TOP_K)
        order = ids.flatten().argsort()
        results = self.run_experts(tokens[order // TOP_K], ids.flatten()[order])[order.argsort()]
        mixed = (results.view(-1, TOP_K, HIDDEN) * gates[..., None]).sum(1)
        return (mixed - batch.flatten(0, 1)).square().mean()

    def run_experts(self, tokens, ids):
        if self.group is None:
            return self.experts(tokens, ids)
        size = self.group.size()
        sent, received = (ids // (EXPERTS // size)).bincount(minlength=size), torch.empty(size, dtype=torch.long)
        dist.all_to_all_single(received, sent, group=self.group)
        sent, received, local_ids = sent.tolist(), received.tolist(), ids.new_empty(int(received.sum()))
        dist.all_to_all_single(local_ids, ids % (EXPERTS // size), received, sent, group=self.group)
        results = self.experts(all_to_all_single_autograd(tokens, received, sent, self.group), local_ids)
        return all_to_all_single_autograd(results, sent, received, self.group)


def gradients(network, loss_of, batch, written=None):
    """Of the mean loss, on the whole batch or on this rank's part of it, accumulated as `written`."""
    network.zero_grad()
    parts = [batch]
    if written:
        (dp_rank,) = [index for index, group in enumerate(written["dense"]["groups"]["tp"]) if dist.get_rank() in group]
        parts = batch.chunk(written["dp_size"])[dp_rank].split(written["micro_batch"])
        assert len(parts) == written["accumulation"]
    for part in parts:
        if written and written["dp_size"] > 1:
            network.set_requires_all_reduce(part is parts[-1])
        (loss_of(network, part) / len(parts)).backward()
    return {name: weights.grad for name, weights in network.named_parameters()}


def error(found, expected):
    """The largest in this rank's shard, relative to the tensor's largest gradient."""
    scale = expected.abs().max()
    if isinstance(found, DTensor):
        expected = distribute_tensor(expected, found.device_mesh, found.placements, src_data_rank=None).to_local()
        found = found.to_local()
    return float((found - expected).abs().max() / scale) if found.numel() else 0.0


def compare(network, experts, loss_of, batch, expected, written):
    """The largest errors, as written and with the wrong divisor."""
    outcome = {}
    for trial in ("written", "control"):
        found = gradients(network, loss_of, batch, written)
        errors = {name: error(found[name], grad) for name, grad in expected.items()}
        outcome[trial] = {
            "experts": max(each for name, each in errors.items() if "experts." in name),
            "dense": max(each for name, each in errors.items() if "experts." not in name),
        }
        for module in experts:
            module.set_gradient_divide_factor(float(written["expert"]["shape"][0] * written["expert"]["shape"][1]))
    return outcome


def has_written_groups(view, mesh_of):
    return all(dist.get_process_group_ranks(mesh_of(axis).get_group()) in view["groups"][axis] for axis in view["axes"])


def shard_as_written(module, view, mesh):
    rule = view["gradients"]
    fully_shard(module, mesh=mesh[rule["all_reduce"], rule["reduce_scatter"]])
    module.set_gradient_divide_factor(float(rule["divisor"]))
    # gloo cannot scale while it sums. With a single shard FSDP divides by itself, and forcing this would divide twice.
    module.set_force_sum_reduction_for_comms(mesh[rule["reduce_scatter"]].size() > 1)


def train_own(folder, written):
    """A loop that knows nothing but mesh.json."""
    views = written["dense"], written["expert"]
    dense, expert = (DeviceMesh("cpu", view["ranks"], mesh_dim_names=tuple(view["axes"])) for view in views)
    assert has_written_groups(views[0], dense.__getitem__) and has_written_groups(views[1], expert.__getitem__)
    network, batch = SmallMoe(), torch.randn(written["global_batch"], written["sequence_length"], HIDDEN)
    expected = gradients(network, nn.Module.__call__, batch)
    if "ep" in views[1]["axes"]:
        network.group, count = expert["ep"].get_group(), written["experts_per_rank"]
        mine = slice(expert["ep"].get_local_rank() * count, (expert["ep"].get_local_rank() + 1) * count)
        for name, weights in list(network.experts.named_parameters()):
            setattr(network.experts, name, nn.Parameter(weights.detach()[mine].clone()))
            expected[f"experts.{name}"] = expected[f"experts.{name}"][mine]
    shard_as_written(network.experts, views[1], expert)
    shard_as_written(network, views[0], dense)
    return compare(network, [network.experts], nn.Module.__call__, batch, expected, written)


def train_transformers(folder, written):
    """Transformers builds the meshes and sets the divisor itself, from the written settings."""

    def loss_of(network, tokens):
        return network(tokens, labels=tokens).loss

    checkpoint, loading = folder.parent / "checkpoint", json.loads((folder / "transformers.json").read_text())
    loading = loading["from_pretrained"]
    loading["distributed_config"]["fsdp_mixed_precision"] = False  # bfloat16 would blur the comparison.
    whole = Qwen3MoeForCausalLM.from_pretrained(checkpoint, dtype=loading["dtype"]).train()
    batch = torch.randint(whole.config.vocab_size, (written["global_batch"], written["sequence_length"]))
    network = Qwen3MoeForCausalLM.from_pretrained(checkpoint, **loading).train()
    assert all(has_written_groups(written[view], network._mesh_manager.get_mesh) for view in ("dense", "expert"))
    experts = [layer.mlp.experts for layer in network.model.layers]
    experts = [module for module in experts if hasattr(module, "set_gradient_divide_factor")]
    outcome = compare(network, experts, loss_of, batch, gradients(whole, loss_of, batch), written)
    stored = [each.to_local() if isinstance(each, DTensor) else each for each in network.parameters()]
    return outcome | {"stored": sum(each.numel() for each in stored if each.dim() > 1)}


def run_rank(rank, folder):
    os.environ.update(GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo", LOCAL_RANK=str(rank))
    outcomes = {}
    for path in sorted(folder.glob("*/mesh.json")):
        written, case = json.loads(path.read_text()), path.parent
        if rank < (size := written["num_ranks"]):
            store = dist.FileStore(str(case / "store"), size)
            dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=timedelta(minutes=5))
            torch.manual_seed(0)
            outcomes[case.name] = (train_own if case.name.startswith("own") else train_transformers)(case, written)
            dist.barrier()
            dist.destroy_process_group()
    (folder / f"rank-{rank}.json").write_text(json.dumps(outcomes))


if __name__ == "__main__":
    torch.set_num_threads(1)
    logging.disable_progress_bar()
    # Forked, since importing PyTorch eight times would take most of the time.
    torch.multiprocessing.start_processes(run_rank, (Path(sys.argv[1]),), PROCESSES, start_method="fork")
