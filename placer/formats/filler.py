"""Servers keep rows for dense layers and padding tokens, filled with 0 or -1. Neither is routing."""

import numpy as np

from ..core.arrays import Bools, Ints
from ..core.choices import Runtime
from ..core.errors import InputError
from ..core.trace import Trace

# With top-1, a row of zeros is also a real choice, but not for this many tokens on end.
_TOP_1_TOKENS = 100


def without_filler(
    ids: Ints, name: str, runtime: Runtime | None = None, sequence_ids: Ints | None = None, step_ids: Ints | None = None
) -> Trace:
    """The trace in `ids` [tokens, layers, top_k]. Where dense layers are dropped, the others keep their numbers."""
    if ids.ndim != 3 or not ids.size or not (blank := _blank(ids)).any():
        return Trace(ids, sequence_ids=sequence_ids, step_ids=step_ids, runtime=runtime, name=name)
    tokens, layers = np.asarray(~blank.all(axis=1)), ~blank.all(axis=0)
    if not tokens.any():
        raise InputError("it holds only padding. Record again, while the server is answering requests")
    if (stray := blank & tokens[:, None] & layers).any():
        token, layer = np.argwhere(stray)[0]
        raise InputError(
            f"token {token} has no experts in layer {layer}, only {ids[token, layer].tolist()}, though others do. "
            "Check --model, and that the axes are [tokens, layers, top_k]"
        )
    return Trace(
        ids.compress(layers, axis=1).compress(tokens, axis=0),
        layer_ids=None if layers.all() else tuple(np.flatnonzero(layers).tolist()),
        sequence_ids=None if sequence_ids is None else sequence_ids[tokens],
        step_ids=None if step_ids is None else step_ids[tokens],
        runtime=runtime,
        name=name,
    )


def _blank(ids: Ints) -> Bools:
    """Which rows hold no choice, [tokens, layers]. A router never chooses an expert twice."""
    first = ids[:, :, 0]
    if ids.shape[2] == 1:
        return np.asarray((first < 0) | ((first <= 0).all(axis=0) & (len(ids) >= _TOP_1_TOKENS)))
    blank: Bools = first == ids[:, :, 1]
    if blank.any():
        rows = ids[blank]
        blank[blank] = (rows == rows[:, :1]).all(axis=1) & (rows[:, 0] <= 0)
    return blank
