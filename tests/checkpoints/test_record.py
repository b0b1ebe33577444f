import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from placer.checkpoints.record import record
from placer.core.errors import InputError
from placer.formats.models import read_model
from placer_cli.record import command

from .models import DEEPSEEK, EXPERTS, FAMILIES, GRANITE, GROUPS, TOP_K, VOCABULARY, save_tiny_model

pytestmark = pytest.mark.extras

SAMPLES = Path(__file__).parents[2] / "data" / "samples"

TEXT = "\n\nt h e q u i c k\nb r o w n\n \n\nf o x\n\nj u m p s o v e r\n"
SEQUENCES = [[0, *map(VOCABULARY.index, letters)] for letters in ("thequickbrown", "fox", "jumpsover")]


@pytest.fixture(scope="module")
def mixtral(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "tiny-mixtral"
    save_tiny_model(folder, "mixtral", FAMILIES["mixtral"][0])
    return folder


@pytest.fixture
def text(tmp_path):
    path = tmp_path / "letters.txt"
    path.write_text(TEXT, encoding="utf-8-sig")
    return path


def moe_inputs(network, layer):
    """What enters a layer's MoE block, [tokens, hidden], taken from the norm before it."""
    import torch

    outputs = []
    norm = network.model.layers[layer].post_attention_layernorm
    with norm.register_forward_hook(lambda _, __, output: outputs.append(output[0])), torch.no_grad():
        for sequence in SEQUENCES:
            network(torch.tensor([sequence]))
    return torch.cat(outputs).double().numpy()


def route(family, router, hidden):
    """The family's routing rule in NumPy: ids [tokens, top_k], best first, and scores [tokens, experts]."""
    weights = {key: tensor.numpy() for key, tensor in router.state_dict().items()}
    logits = hidden @ weights["weight"].T + weights.get("bias", 0)
    if family != "deepseek_v3":
        return np.argsort(-logits)[:, :TOP_K], np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    scores = 1 / (1 + np.exp(-logits))
    ids = []
    for token in scores:
        biased = token + weights["e_score_correction_bias"]
        groups = sorted(np.split(np.arange(EXPERTS), GROUPS), key=lambda group: -sum(sorted(biased[group])[-2:]))
        allowed = np.concatenate(groups[: DEEPSEEK["topk_group"]])
        chosen = allowed[np.argsort(-biased[allowed])[:TOP_K]]
        ids.append(chosen[np.argsort(-token[chosen])])
    assert (ids != np.argsort(-logits)[:, :TOP_K]).any(), "this case must differ from plain top-k"
    return np.array(ids), scores


@pytest.mark.parametrize("family", FAMILIES)
def test_choices_scores_and_predictions_follow_the_familys_rule(family, tmp_path, text):
    settings, layers, router_path = FAMILIES[family]
    network = save_tiny_model(tmp_path / family, family, settings)

    trace = record(tmp_path / family, text, scores=True)

    assert trace.layer_ids == trace.model.moe_layers == layers
    assert (trace.predicted_ids[:, 0] == -1).all()
    inputs = [moe_inputs(network, layer) for layer in layers]
    for row, layer in enumerate(layers):
        router = network.model.layers[layer].get_submodule(router_path)
        ids, scores = route(family, router, inputs[row])
        np.testing.assert_array_equal(trace.topk_ids[:, row], ids)
        np.testing.assert_allclose(trace.scores[:, row], scores, atol=1e-3)
        if row > 0:
            predicted, _ = route(family, router, inputs[row - 1])
            np.testing.assert_array_equal(trace.predicted_ids[:, row], predicted)


def test_plain_recording_is_silent_and_names_the_model_without_its_path(mixtral, text, capfd):
    progress = []
    trace = record(mixtral, text, on_progress=lambda *counts: progress.append(counts))

    assert trace.model.name == "tiny-mixtral"
    assert trace.scores is None and trace.predicted_ids is None
    assert progress == [("Recording", done, 28) for done in (0, 14, 18, 28)]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "lengths"),
    [
        ({}, [14, 4, 10]),  # 13, 3 and 9 words, each after a start token.
        ({"sequence_length": 8}, [8, 7, 4, 8, 3]),  # 7 + 6, 3, and 7 + 2 words.
        ({"max_tokens": 17}, [14, 3]),
        ({"max_tokens": 18}, [14, 4]),
        ({"max_tokens": 19}, [14, 4, 1]),
        ({"max_tokens": 1000}, [14, 4, 10]),
    ],
)
def test_documents_become_sequences(mixtral, text, options, lengths):
    assert np.bincount(record(mixtral, text, **options).sequence_ids).tolist() == lengths


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (None, {}, "No such file"),
        (b" \n\n\t\n", {}, "no text"),
        (b"caf\xe9", {}, "not UTF-8"),
        (b"a b", {"max_tokens": 0}, "--max-tokens"),
        (b"a b", {"sequence_length": 7}, "--sequence-length"),
    ],
)
def test_bad_text_or_limits_are_refused(mixtral, tmp_path, content, options, message):
    path = tmp_path / "text.txt"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=message):
        record(mixtral, path, **options)


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def keep_only_pickled_weights(folder):
    import torch
    from safetensors.torch import load_file

    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def require_own_code(folder):
    (folder / "custom.py").write_text("raise AssertionError('code from the checkpoint ran')")
    edit_config(folder, model_type="custom", auto_map={"AutoConfig": "custom.Config"})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "no such folder"),
        (require_own_code, "built into Transformers"),
        (lambda folder: [path.unlink() for path in folder.glob("tokenizer*")], "tokenizer.json"),
        (keep_only_pickled_weights, "cannot load its weights"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut"), "cannot load its weights"),
        (lambda folder: edit_config(folder, hidden_size=64), "cannot load its weights"),
        (lambda folder: edit_config(folder, num_hidden_layers=5), r"lacks weights such as model\.layers\.4"),
    ],
    ids=["missing", "own code", "no tokenizer", "pickle", "truncated", "other sizes", "missing layer"],
)
def test_unusable_checkpoints_are_refused(mixtral, tmp_path, text, damage, message):
    folder = shutil.copytree(mixtral, tmp_path / "damaged")
    damage(folder)
    with pytest.raises(InputError, match=message):
        record(folder, text)


def test_a_dense_model_is_refused(tmp_path, text):
    from transformers import LlamaConfig

    LlamaConfig().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="mixture-of-experts model"):
        record(tmp_path, text)


def test_scores_are_not_guessed_for_an_unknown_family(tmp_path, text):
    save_tiny_model(tmp_path, "phimoe", {"num_local_experts": EXPERTS})
    with pytest.raises(InputError, match="not for phimoe"):
        record(tmp_path, text, scores=True)


def test_without_torch_the_error_says_how_to_install_it(text, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r'pip install "\.\[torch\]"'):
        record("any-model", text)


def test_the_command_writes_the_trace(mixtral, text, tmp_path):
    output = tmp_path / "trace.npz"
    arguments = [str(mixtral), str(text), "-o", str(output), "--scores", "--max-tokens", "20"]

    result = CliRunner().invoke(command, arguments, catch_exceptions=False)

    assert result.stdout == f"Wrote {output}: 20 tokens, 4 MoE layers, top-4, with scores.\n"
    with np.load(output) as saved:
        np.testing.assert_array_equal(saved["topk_ids"], record(mixtral, text).topk_ids[:20])
        assert saved["scores"].dtype == np.float16
        assert (saved["predicted_ids"][:, 0] == -1).all()


@pytest.mark.parametrize(("sample", "scores"), [("granite", False), ("granite-scores", True)])
def test_granite_reproduces_the_start_of_the_samples(sample, scores):
    tokens = 48
    text = SAMPLES / f"{sample}.txt"
    trace = record(GRANITE, text, scores=scores, max_tokens=tokens, name="granite-3.1-1b-a400m", float32=True)

    assert trace.model == read_model("granite-3.1-1b-a400m")
    # Processors round differently, which can swap two experts that nearly tie.
    with np.load(SAMPLES / f"{sample}.npz") as saved:
        assert (trace.topk_ids == saved["topk_ids"][:tokens]).mean() > 0.99
        if scores:
            assert (trace.predicted_ids == saved["predicted_ids"][:tokens]).mean() > 0.99
            assert np.isclose(trace.scores, saved["scores"][:tokens], atol=1e-3).mean() > 0.99


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [("config.json", "sliding_window", "wide"), ("tokenizer.json", "added_tokens", ["x"])],
)
def test_a_damaged_file_of_the_checkpoint_gives_one_error(mixtral, text, tmp_path, name, field, value):
    folder = shutil.copytree(mixtral, tmp_path / "damaged")
    (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | {field: value}))
    with pytest.raises(InputError, match="damaged: cannot load its"):
        record(folder, text)
