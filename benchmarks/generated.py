"""Generated routing traces, with skewed experts and topics that favour groups of them."""

import numpy as np

import placer

_SEQUENCE_TOKENS, _TOPICS, _PATTERNS = 500, 32, 1024


def generate_trace(model, tokens, seed=0):
    """Each sequence mixes three topics. To be quick, tokens reuse 1,024 routing patterns for each topic."""
    rng, layers = np.random.default_rng(seed), model.moe_layers
    sequences = np.arange(tokens) // _SEQUENCE_TOKENS
    topics = rng.integers(_TOPICS, size=(sequences[-1] + 1, 3))[sequences, rng.integers(3, size=tokens)]
    ids = np.empty((tokens, len(layers), model.top_k), np.min_scalar_type(model.num_experts - 1))
    for row in range(len(layers)):
        appeal = 0.5 * rng.normal(size=model.num_experts) + rng.normal(size=(_TOPICS, 1, model.num_experts))
        noise = np.log(rng.standard_exponential((_TOPICS, _PATTERNS, model.num_experts), np.float32) + 1e-20)
        patterns = np.argpartition(noise - appeal, model.top_k - 1, axis=2)[..., : model.top_k].astype(ids.dtype)
        ids[:, row] = patterns[topics, rng.integers(_PATTERNS, size=tokens)]
    return placer.Trace(ids, layers, sequences, model=model, name="generated")
