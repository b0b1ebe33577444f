"""The generated files that the cases of commands.py read. No preset has these sizes, and nothing was tuned on them."""

import json
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from generated import generate_trace

import placer

_WORDS = [f"w{number}" for number in range(1000)]
_DOCUMENT_WORDS = 1000
_BATCH_TRACE_TOKENS = 5000


def _config(layers, experts=60, top_k=4, hidden=2048, width=1408):
    return {
        "model_type": "qwen3_moe", "num_experts": experts, "num_experts_per_tok": top_k, "num_hidden_layers": layers,
        "hidden_size": hidden, "moe_intermediate_size": width, "num_attention_heads": hidden // 64, "head_dim": 64,
        "num_key_value_heads": min(hidden // 64, 4), "vocab_size": len(_WORDS), "dtype": "bfloat16",
    }  # fmt: skip


def _model(config):
    """By way of a config.json, which gives the family and the attention's sizes that `export` and `mesh` need."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{config['num_experts']}-experts", "config.json")
        path.parent.mkdir()
        path.write_text(json.dumps(config))
        return placer.read_model(path)


def _trace(config, tokens, path):
    placer.write_trace(generate_trace(_model(config), tokens), path)


def _scored_trace(config, tokens, path):
    """The router's scores are the softmax of noise, with the highest given to the chosen experts."""
    trace = generate_trace(_model(config), tokens)
    rng, shape = np.random.default_rng(0), (tokens, len(trace.layers), trace.model.num_experts)
    logits = rng.standard_normal(shape, np.float32)
    highest = logits.max(axis=2, keepdims=True) + 0.2 * np.arange(trace.top_k, 0, -1)
    np.put_along_axis(logits, trace.topk_ids, highest, axis=2)
    scores = np.exp(logits) / np.exp(logits).sum(axis=2, keepdims=True)
    placer.write_trace(replace(trace, scores=scores.astype(np.float16)), path)


def _traces(count, folder):
    folder.mkdir()
    trace = generate_trace(_model(_config(2)), count * _BATCH_TRACE_TOKENS)
    for index in range(count):
        part = slice(index * _BATCH_TRACE_TOKENS, (index + 1) * _BATCH_TRACE_TOKENS)
        cut = replace(trace, topk_ids=trace.topk_ids[part], sequence_ids=trace.sequence_ids[part])
        placer.write_trace(cut, folder / f"{index}.npz")


def _checkpoint(config, folder):
    """Random weights, and a tokenizer with a token for each word."""
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast, logging

    logging.disable_progress_bar()
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(AutoConfig.for_model(**config)).save_pretrained(folder, max_shard_size="500MB")
    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate(_WORDS)}))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)


def _text(tokens, path):
    documents = np.random.default_rng(0).choice(_WORDS, (tokens // _DOCUMENT_WORDS, _DOCUMENT_WORDS))
    path.write_text("\n\n".join(map(" ".join, documents)))


def _order(config, path):
    """A plan that gives each expert of a checkpoint one slot."""
    trace = generate_trace(_model(config), 5000)
    options = placer.ReplicaOptions(effort="quick")
    placer.write_plan(placer.solve_replicas(trace, 6, config["num_experts"], options=options).plan, path)


def _shards(config, path):
    trace, options = generate_trace(_model(config), 5000), placer.Options(strategy="hybrid")
    placer.write_plan(placer.solve(trace, None, placer.Hardware(topology="mesh:5x7", tile=16), options).plan, path)


_TINY, _HEAVY = _config(4, hidden=64, width=32), _config(24, hidden=512, width=256)

# What writes each file or folder, given its path.
INPUTS = {
    "small.npz": partial(_scored_trace, _config(2), 10_000),
    "scores.npz": partial(_scored_trace, _config(2), 100_000),
    "long.npz": partial(_trace, _config(24), 1_000_000),
    "wide.npz": partial(_trace, _config(40, experts=240, top_k=8, hidden=6144, width=2048), 100_000),
    "4-traces": partial(_traces, 4),
    "100-traces": partial(_traces, 100),
    "tiny-model": partial(_checkpoint, _TINY),
    "1gb-model": partial(_checkpoint, _HEAVY),
    "tiny-order.json": partial(_order, _TINY),
    "1gb-order.json": partial(_order, _HEAVY),
    "tiny-shards.json": partial(_shards, _TINY),
    "short.txt": partial(_text, 2000),
    "long.txt": partial(_text, 20_000),
}
NEED_TORCH = {"tiny-model", "1gb-model"}
