"""Generated tokens that stand in for loads, where the cost model needs to follow single tokens."""

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.compiled import kernel
from ..core.loads import Loads
from ..core.trace import Trace

_TOKENS = 1 << 14
_STEP_TOKENS = 256  # A longer step is thinned, to leave room for other steps.
_SHUFFLES = 4


def stand_in(loads: Loads, top_k: int) -> Trace:
    """Tokens whose choices add up to the loads, and are otherwise independent: no co-activation is made up."""
    rng = np.random.default_rng(0)
    real_tokens = np.maximum(loads.counts.sum(axis=2).max(axis=1) // top_k, 1)
    tokens = np.minimum(real_tokens, max(_STEP_TOKENS, _TOKENS // loads.num_steps))
    if loads.num_steps == 1:
        tokens[:] = _TOKENS  # Totals say nothing of a step's size, and may be averages.
    order = rng.permutation(loads.num_steps)
    steps = np.sort(order[np.cumsum(tokens[order]) <= _TOKENS])
    ids = np.concatenate([_deal(_quotas(loads.counts[step], tokens[step], top_k, rng), top_k, rng) for step in steps])
    step_ids = np.repeat(steps, tokens[steps]) if loads.num_steps > 1 else None
    return Trace(ids, loads.layer_ids, step_ids, model=loads.model, name=loads.name, step_ids=step_ids)


def _quotas(counts: Ints, tokens: int, top_k: int, rng: np.random.Generator) -> Ints:
    """How many of `tokens` choose each expert, [layers, experts]: the `counts` themselves where they add up."""
    quotas = np.where(counts.sum(axis=1, keepdims=True) == tokens * top_k, counts, 0)
    while True:
        quotas = np.minimum(quotas, tokens)
        missing = tokens * top_k - quotas.sum(axis=1)
        if not missing.any():
            return quotas
        odds: Floats = np.where(quotas < tokens, counts + 1e-9, 1e-30)
        quotas += rng.multinomial(missing, odds / odds.sum(axis=1, keepdims=True))


def _deal(quotas: Ints, top_k: int, rng: np.random.Generator) -> Ints:
    """Choices [tokens, layers, top_k] that meet `quotas` [layers, experts], with no expert twice for a token."""
    experts = np.tile(np.arange(quotas.shape[1], dtype=np.int16), len(quotas))
    ids = np.repeat(experts, quotas.ravel()).reshape(len(quotas), top_k, -1).transpose(0, 2, 1).copy()
    _shuffle(ids, int(rng.integers(2**32)))
    return ids.transpose(1, 0, 2)


@kernel
def _shuffle(ids: Ints, seed: int) -> None:
    """Trade choices between tokens of `ids` [layers, tokens, top_k], except where that would repeat an expert."""
    np.random.seed(seed)
    num_layers, num_tokens, top_k = ids.shape
    for layer in range(num_layers):
        for turn in range(_SHUFFLES * num_tokens * top_k):
            drawn = int(np.random.random() * num_tokens * top_k)
            mine, theirs = ids[layer, turn // top_k % num_tokens], ids[layer, drawn // top_k]
            given, taken = mine[turn % top_k], theirs[drawn % top_k]
            repeats = False
            for rank in range(top_k):
                repeats |= (mine[rank] == taken) | (theirs[rank] == given)
            if not repeats:
                mine[turn % top_k], theirs[drawn % top_k] = taken, given
