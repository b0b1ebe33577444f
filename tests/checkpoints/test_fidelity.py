import json

import numpy as np
import pytest

import placer
from placer import Gating, Hardware, InputError, Options

from .models import LAYOUTS, VOCABULARY, save_tiny_model

pytestmark = pytest.mark.extras

RNG = np.random.default_rng(0)
SEQUENCES = [[0, *RNG.integers(1, len(VOCABULARY), length).tolist()] for length in (9, 30, 17)]
STRONG, NONE = Gating(compute=20, traffic=20), Gating(compute=0, traffic=0)


def prepare(folder, family, **settings):
    """A tiny network, a plan for it and a text."""
    network = save_tiny_model(folder / "model", family, LAYOUTS[family] | settings)
    text = folder / "text.txt"
    text.write_text("\n\n".join(" ".join(VOCABULARY[token] for token in each[1:]) for each in SEQUENCES))
    hardware, options = Hardware(topology="mesh:2x2", memory_bandwidth=1e6), Options(strategy="ep", batch=16)
    plan = placer.solve(placer.record(folder / "model", text), hardware=hardware, options=options, jobs=1).plan
    return network, plan, text


def log_probabilities(network):
    """Of each next token's distribution, with every sequence run alone, [predicted tokens, vocabulary]."""
    import torch

    with torch.no_grad():
        return torch.cat([network(torch.tensor([each])).logits[0, :-1].log_softmax(-1) for each in SEQUENCES]).numpy()


def perplexity(log_probabilities):
    following = [token for each in SEQUENCES for token in each[1:]]
    return np.exp(-log_probabilities[np.arange(len(following)), following].mean())


@pytest.mark.parametrize("family", LAYOUTS)
def test_zero_penalties_leave_the_models_own_perplexity(tmp_path, family):
    network, plan, text = prepare(tmp_path, family, **({"logits_scaling": 6} if family == "granitemoe" else {}))
    result = placer.fidelity(plan, tmp_path / "model", text, [NONE, STRONG])
    none, strong = result.effects
    assert result.num_tokens == 56
    assert result.perplexity == pytest.approx(perplexity(log_probabilities(network)), rel=1e-4)
    assert (none.perplexity_ratio, none.kl, none.agreement, none.speedup) == (1, 0, 1, 1)
    assert strong.kl > 0 and strong.speedup > 1 and strong.fidelity.mass_kept < strong.fidelity.top1_retention == 1


@pytest.mark.parametrize(
    ("family", "settings", "weigh"),
    [
        ("mixtral", {}, lambda logits, ids: logits.gather(1, ids).softmax(1)),
        ("gpt_oss", {}, lambda logits, ids: logits.gather(1, ids).softmax(1)),
        ("olmoe", {}, lambda logits, ids: logits.softmax(1).gather(1, ids)),
        ("qwen3_moe", {"norm_topk_prob": True}, lambda logits, ids: logits.gather(1, ids).softmax(1)),
        ("deepseek_v2", {"routed_scaling_factor": 3.0}, lambda logits, ids: 3 * logits.softmax(1).gather(1, ids)),
        ("deepseek_v3", {}, lambda logits, ids: 2.5 * logits.gather(1, ids).sigmoid().log().softmax(1)),
    ],
)
def test_figures_match_a_network_rerouted_by_hand(tmp_path, monkeypatch, family, settings, weigh):
    """Gating is replaced by a rule that needs no batch: the last slot takes the lowest unused expert."""
    from dataclasses import replace

    import torch

    from placer.checkpoints import gated_network
    from placer.checkpoints.routers import find_routers

    def lowest_unused(ids):
        ids = ids.copy()
        ids[..., -1] = (ids[..., None] == np.arange(16)).any(axis=-2).argmin(axis=-1)
        return ids

    def gate(batches, *others, real=gated_network.gate):
        return replace(real(batches, *others), batches=replace(batches, experts=lowest_unused(batches.experts)))

    def reroute(router, _, output):
        logits, weights, ids = output
        ids = torch.tensor(lowest_unused(ids.gather(1, weights.argsort(descending=True)).numpy()))
        return logits, weigh(logits, ids), ids

    network, plan, text = prepare(tmp_path, family, **settings)
    before = log_probabilities(network)
    for router in find_routers(network.base_model, plan.model):
        router.register_forward_hook(reroute)
    after = log_probabilities(network)
    monkeypatch.setattr(gated_network, "gate", gate)
    monkeypatch.setattr(gated_network, "_PASS_TOKENS", 40)  # Two passes, one with padding,
    monkeypatch.setattr(gated_network, "_HEAD_TOKENS", 16)  # each compared in two parts.
    (effect,) = placer.fidelity(plan, tmp_path / "model", text).effects
    assert effect.perplexity_ratio == pytest.approx(perplexity(after) / perplexity(before), rel=1e-4)
    assert effect.kl == pytest.approx((np.exp(before) * (before - after)).sum(axis=1).mean(), rel=1e-2)
    assert effect.agreement == pytest.approx((before.argmax(axis=1) == after.argmax(axis=1)).mean())


def test_the_command(tmp_path, placer_command):
    from dataclasses import replace

    _, plan, text = prepare(tmp_path, "mixtral")
    placer.write_plan(replace(plan, policies=placer.Policies(gating=STRONG)), "plan.json")
    arguments = ("fidelity", "plan.json", "model", text)
    assert "compute 20, traffic 20 (from the plan)" in placer_command(*arguments).stdout
    (effect,) = json.loads(placer_command(*arguments, "--compute", 0, "--traffic", 0, "--json").stdout)["effects"]
    assert effect["kl"] == 0
    assert "59 tokens are fewer than one batch of 64" in placer_command(*arguments, "--batch", 64, status=2).stderr


def test_another_models_plan_is_refused(tmp_path):
    _, plan, text = prepare(tmp_path, "mixtral")
    save_tiny_model(tmp_path / "other", "deepseek_v3", LAYOUTS["deepseek_v3"])
    with pytest.raises(InputError, match="Give the checkpoint that the plan was made for"):
        placer.fidelity(plan, tmp_path / "other", text)
