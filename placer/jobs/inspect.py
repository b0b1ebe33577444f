"""What is in a trace: skew, co-activation and drift."""

from itertools import combinations

import numpy as np
from msgspec import Struct

from ..core.arrays import Floats, Ints
from ..core.trace import Trace
from .inputs import ModelLike, Traces, find_model, load_traces

_PAIR_TOKENS = 20_000


class LayerSummary(Struct, frozen=True):
    """`skew` is the hottest expert's load over the mean.

    `pair` is the two experts whose joint choices most exceed chance: `pair_share` of tokens choose both,
    which is `pair_lift` times as many as if they were independent. `drift` is the share of the load that
    moves to other experts between the halves of the trace, and `drift_noise` what sampling alone moves.
    """

    layer: int
    skew: float
    hottest_expert: int
    unused_experts: int
    pair: tuple[int, int] | None
    pair_share: float
    pair_lift: float
    drift: float
    drift_noise: float
    loads: list[int]


class TraceSummary(Struct, frozen=True):
    name: str
    model: str | None
    tokens: int
    sequences: int | None
    num_experts: int
    top_k: int
    has_scores: bool
    layers: list[LayerSummary]


class Difference(Struct, frozen=True):
    """The share of the load that lies on other experts in one trace than in another, averaged over layers."""

    first: str
    second: str
    drift: float


class Inspection(Struct, frozen=True):
    traces: list[TraceSummary]
    differences: list[Difference]


def inspect(traces: Traces, model: ModelLike | None = None) -> Inspection:
    """Summarise traces, and compare those with the same layers. With a model, check them against it."""
    loaded = load_traces(traces)
    if (given := find_model(model, [])) is not None:
        loaded = [trace.for_model(given) for trace in loaded]
    summaries = [_summarise(trace) for trace in loaded]
    differences = []
    for first, second in combinations(summaries, 2):
        shapes = [(each.num_experts, [layer.layer for layer in each.layers]) for each in (first, second)]
        if shapes[0] == shapes[1]:
            moved = [
                _moved(np.array(a.loads), np.array(b.loads)) for a, b in zip(first.layers, second.layers, strict=True)
            ]
            differences.append(Difference(first.name, second.name, float(np.mean(moved))))
    return Inspection(summaries, differences)


def _summarise(trace: Trace) -> TraceSummary:
    num_experts = max(trace.model.num_experts if trace.model else 0, int(trace.topk_ids.max()) + 1)
    # Servers fill dense layers with zeros, which no router with a top-k above 1 could choose.
    rows = [row for row in range(len(trace.layers)) if trace.top_k == 1 or trace.topk_ids[:, row].any()]
    return TraceSummary(
        name=trace.name,
        model=trace.model.name if trace.model else None,
        tokens=trace.num_tokens,
        sequences=None if trace.sequence_ids is None else len(np.unique(trace.sequence_ids)),
        num_experts=num_experts,
        top_k=trace.top_k,
        has_scores=trace.scores is not None,
        layers=[_summarise_layer(trace.layers[row], trace.topk_ids[:, row].copy(), num_experts) for row in rows],
    )


def _summarise_layer(layer: int, chosen: Ints, num_experts: int) -> LayerSummary:
    """`chosen` is [tokens, top_k]."""
    early, late = (np.bincount(half.ravel(), minlength=num_experts) for half in np.array_split(chosen, 2))
    loads = early + late
    # The mean absolute difference of two binomial counts of half the tokens each.
    noise = np.sqrt(2 / np.pi * loads * (1 - loads / len(chosen)).clip(0)).sum() / loads.sum()
    pair, share, lift = _strongest_pair(chosen[:: -(-len(chosen) // _PAIR_TOKENS)], num_experts)
    return LayerSummary(
        layer=layer,
        skew=float(loads.max() / loads.mean()),
        hottest_expert=int(loads.argmax()),
        unused_experts=int((loads == 0).sum()),
        pair=pair,
        pair_share=share,
        pair_lift=lift,
        drift=_moved(early, late) if late.any() else 0.0,
        drift_noise=float(noise),
        loads=loads.tolist(),
    )


def _strongest_pair(chosen: Ints, num_experts: int) -> tuple[tuple[int, int] | None, float, float]:
    tokens, top_k = chosen.shape
    if top_k == 1:
        return None, 0.0, 0.0
    ordered, (low, high) = np.sort(chosen, axis=1).astype(np.int32), np.triu_indices(top_k, 1)
    pairs, counts = np.unique(ordered[:, low] * num_experts + ordered[:, high], return_counts=True)
    first, second = np.divmod(pairs, num_experts)
    share: Floats = np.bincount(ordered.ravel(), minlength=num_experts) / tokens
    # A token that has chosen one expert has one choice fewer, among one expert fewer.
    chance = share[first] * share[second] * (top_k - 1) / top_k * num_experts / max(num_experts - 1, 1)
    best = np.argmax(counts / tokens - chance)
    return (
        (int(first[best]), int(second[best])),
        float(counts[best] / tokens),
        float(counts[best] / tokens / chance[best]),
    )


def _moved(first: Ints, second: Ints) -> float:
    """The total variation distance between two sets of loads, [experts]."""
    return float(np.abs(first / first.sum() - second / second.sum()).sum() / 2)
