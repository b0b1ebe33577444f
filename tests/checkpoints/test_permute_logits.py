"""Transformers computes the same logits from a permuted checkpoint, and others if the routers stay behind."""

import shutil

import numpy as np
import pytest

import placer
from placer.checkpoints import renumbering
from placer.core.replicas import ReplicaPlan

from .models import EXPERTS, GROUPS, LAYOUTS, granite_folder, granite_tokens, save_tiny_model

pytestmark = pytest.mark.extras


def shuffled_plan(model, num_groups=1):
    rng = np.random.default_rng(0)
    groups = np.arange(model.num_experts).reshape(num_groups, -1)
    return ReplicaPlan(
        {layer: rng.permutation(rng.permuted(groups, axis=1)).reshape(8, -1) for layer in model.moe_layers}
    )


def load(folder):
    import torch
    from transformers import AutoModelForCausalLM

    network, report = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not report["missing_keys"]
    return network.requires_grad_(False)


def routers(network):
    return [module for module in network.modules() if type(module).__name__.endswith("Router")]


def logit_differences(source, permuted, token_ids):
    """The largest change of any logit: as permuted, and with the original routers put back as a control."""
    network = load(source)
    expected = network(token_ids).logits
    old_routers = [{key: value.clone() for key, value in router.state_dict().items()} for router in routers(network)]
    del network
    network = load(permuted)
    difference = (network(token_ids).logits - expected).abs().max()
    for router, state in zip(routers(network), old_routers, strict=True):
        router.load_state_dict(state)
    control = (network(token_ids).logits - expected).abs().max()
    print(f"logits up to {expected.abs().max():.1f} differ by {difference:.1e}; with the old routers, by {control:.1f}")
    return float(difference), float(control)


def tiny_tokens():
    import torch

    return torch.tensor(np.random.default_rng(0).integers(27, size=(2, 32)))


@pytest.mark.parametrize("as_published", [True, False], ids=["published names", "in-memory names"])
@pytest.mark.parametrize("family", LAYOUTS)
def test_a_tiny_model_keeps_its_logits(tmp_path, family, as_published):
    source, output = tmp_path / "source", tmp_path / "output"
    save_tiny_model(source, family, LAYOUTS[family], max_shard_size="40KB", save_original_format=as_published)
    plan = shuffled_plan(placer.read_model(source), GROUPS if "n_group" in LAYOUTS[family] else 1)
    placer.permute(source, plan, output)
    difference, control = logit_differences(source, output, tiny_tokens())
    assert difference < 1e-4
    assert control > 0.1


def test_the_renumbering_that_is_refused_for_its_groups_would_change_the_logits(tmp_path, monkeypatch):
    source, output = tmp_path / "source", tmp_path / "output"
    save_tiny_model(source, "deepseek_v3", LAYOUTS["deepseek_v3"])
    plan = ReplicaPlan({1: np.arange(EXPERTS).reshape(GROUPS, -1).T})
    with pytest.raises(placer.InputError, match="routing groups"):
        placer.permute(source, plan, output)
    monkeypatch.setattr(renumbering, "_keeps_groups", lambda *_: True)
    placer.permute(source, plan, output)
    assert logit_differences(source, output, tiny_tokens())[0] > 0.1


def test_the_real_granite_keeps_its_logits(tmp_path):
    source, output = granite_folder(), tmp_path / "granite"
    try:
        placer.permute(source, shuffled_plan(placer.read_model(source)), output)
        difference, control = logit_differences(source, output, granite_tokens(output))
    finally:
        shutil.rmtree(output, ignore_errors=True)  # pytest would keep these 2.7 GB.
    assert difference < 1e-3
    assert control > 1
