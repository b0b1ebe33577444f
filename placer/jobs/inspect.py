"""What is in a trace or in loads: skew, co-activation and drift."""

from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import numpy as np
from msgspec import Struct

from ..core.arrays import Floats, Ints
from ..core.choices import Runtime
from ..core.errors import InputError
from ..core.loads import Loads
from ..core.replicas import ReplicaPlan
from ..core.trace import Trace
from .drop_rates import DropOptions, DropRates, drop_rates
from .inputs import Inputs, ModelLike, find_model, load_workloads

_PAIR_TOKENS = 20_000


class Pair(Struct, frozen=True):
    """`share` of the tokens choose both `experts`: `lift` times as many as if they chose independently."""

    experts: tuple[int, int]
    share: float
    lift: float


class LayerSummary(Struct, frozen=True):
    """`skew` is the hottest expert's load over the mean, and `step_skew` the same within a recorded step.

    `pair` is the experts whose joint choices most exceed chance. `drift` is the share of the load that moves
    to other experts between the halves of the input, and `drift_noise` what sampling alone moves.
    Each is None where the input cannot tell.
    """

    layer: int
    skew: float
    step_skew: float | None
    hottest_expert: int
    unused_experts: int
    pair: Pair | None
    drift: float | None
    drift_noise: float | None
    loads: list[int]


class WorkloadSummary(Struct, frozen=True):
    """Loads have no `tokens`, and say nothing of co-activation or `capacity`. Totals have no `steps`.

    `choices` is the mean layer's count over all experts. `idle_layers` had none, and are not among `layers`.
    """

    name: str
    model: str | None
    runtime: Runtime | None
    tokens: int | None
    sequences: int | None
    steps: int | None
    choices: int
    num_experts: int
    top_k: int | None
    has_scores: bool
    layers: list[LayerSummary]
    idle_layers: list[int]
    warnings: list[str]
    capacity: DropRates | None = None


class Difference(Struct, frozen=True):
    """The share of the load that lies on other experts in one input than in another, averaged over layers."""

    first: str
    second: str
    drift: float


class Inspection(Struct, frozen=True):
    workloads: list[WorkloadSummary]
    differences: list[Difference]


def inspect(
    inputs: Inputs,
    model: ModelLike | None = None,
    placement: ReplicaPlan | str | Path | None = None,
    drops: DropOptions | None = None,
) -> Inspection:
    """Summarise traces and loads, and compare those with the same layers. With a model, check them against it.

    `placement` is what TensorRT-LLM ran while it counted slots. `drops` changes the drop rates shown for traces.
    """
    given = find_model(model, [])
    loaded = [each.for_model(given) if given else each for each in load_workloads(inputs, given, placement)]
    if drops and not any(isinstance(each, Trace) for each in loaded):
        raise InputError(f"{loaded[0].name}: it holds loads. Drop rates need a trace, such as `placer record` writes")
    summaries = [
        _of_trace(each, drops or DropOptions()) if isinstance(each, Trace) else _of_loads(each) for each in loaded
    ]
    return Inspection(summaries, _differences(summaries))


def _differences(summaries: list[WorkloadSummary]) -> list[Difference]:
    """Between each two inputs that have the same layers and experts."""
    tables = [
        (each.name, [layer.layer for layer in each.layers], np.array([layer.loads for layer in each.layers]))
        for each in summaries
    ]
    return [
        Difference(first, second, _moved(first_loads, second_loads))
        for (first, layers, first_loads), (second, other_layers, second_loads) in combinations(tables, 2)
        if layers and layers == other_layers and first_loads.shape == second_loads.shape
    ]


def _of_trace(trace: Trace, drops: DropOptions) -> WorkloadSummary:
    num_experts = max(trace.model.num_experts if trace.model else 0, int(trace.topk_ids.max()) + 1)
    if trace.model is None and trace.scores is not None:
        num_experts = max(num_experts, trace.scores.shape[2])
    steps, step_of = (None, None) if trace.step_ids is None else np.unique(trace.step_ids, return_inverse=True)
    # Servers fill dense layers with zeros, which no router with a top-k above 1 could choose.
    busy = {
        layer: _traced_layer(layer, chosen, num_experts, step_of)
        for layer, chosen in zip(trace.layers, _by_layer(trace.topk_ids), strict=True)
        if trace.top_k == 1 or chosen.any()
    }
    return WorkloadSummary(
        name=trace.name,
        model=trace.model.name if trace.model else None,
        runtime=trace.runtime,
        tokens=trace.num_tokens,
        sequences=None if trace.sequence_ids is None else len(np.unique(trace.sequence_ids)),
        steps=None if steps is None else len(steps),
        choices=trace.num_tokens * trace.top_k,
        num_experts=num_experts,
        top_k=trace.top_k,
        has_scores=trace.scores is not None,
        layers=list(busy.values()),
        idle_layers=[layer for layer in trace.layers if layer not in busy],
        warnings=[],
        capacity=drop_rates(trace, list(busy), num_experts, drops) if busy else None,
    )


def _by_layer(topk_ids: Ints) -> Iterator[Ints]:
    """Each layer's [tokens, top_k], contiguous. A token's choices are copied as one item, which is far quicker."""
    whole = np.ascontiguousarray(topk_ids).view(f"V{topk_ids.shape[2] * topk_ids.itemsize}")
    return (whole[:, row].copy().view(topk_ids.dtype) for row in range(whole.shape[1]))


def _of_loads(loads: Loads) -> WorkloadSummary:
    idle = loads.idle_layers
    layers = [
        _counted_layer(layer, loads.counts[:, row]) for row, layer in enumerate(loads.layers) if layer not in idle
    ]
    return WorkloadSummary(
        name=loads.name,
        model=loads.model.name if loads.model else None,
        runtime=loads.runtime,
        tokens=None,
        sequences=None,
        steps=loads.num_steps if loads.num_steps > 1 else None,
        choices=sum(sum(layer.loads) for layer in layers) // len(layers),
        num_experts=loads.num_experts,
        top_k=loads.model.top_k if loads.model else None,
        has_scores=False,
        layers=layers,
        idle_layers=list(idle),
        warnings=loads.warnings(),
    )


def _traced_layer(layer: int, chosen: Ints, num_experts: int, step_of: Ints | None) -> LayerSummary:
    """`chosen` is [tokens, top_k], and `step_of` [tokens] counts from 0."""
    early, late = (np.bincount(half.ravel(), minlength=num_experts) for half in np.array_split(chosen, 2))
    loads = early + late
    step_skew = None if step_of is None else _step_skew(chosen, step_of, num_experts)
    # The mean absolute difference of two binomial counts of half the tokens each.
    noise = float(np.sqrt(2 / np.pi * loads * (1 - loads / len(chosen)).clip(0)).sum() / loads.sum())
    pair = _strongest_pair(chosen[:: -(-len(chosen) // _PAIR_TOKENS)], num_experts)
    return _summary(layer, loads, step_skew, pair, (_moved(early, late), noise) if late.any() else None)


def _counted_layer(layer: int, counts: Ints) -> LayerSummary:
    """`counts` is [steps, experts]."""
    steps = counts[counts.any(axis=1)]
    drift = None
    if len(steps) >= 4:
        early, late = (half.sum(axis=0) for half in np.array_split(steps, 2))
        # Counts may be a multiple of the tokens, so noise is measured, between odd and even steps.
        drift = _moved(early, late), _moved(steps[::2].sum(axis=0), steps[1::2].sum(axis=0))
    return _summary(layer, steps.sum(axis=0), _skew(steps) if len(counts) > 1 else None, None, drift)


def _summary(
    layer: int, loads: Ints, step_skew: float | None, pair: Pair | None, drift: tuple[float, float] | None
) -> LayerSummary:
    return LayerSummary(
        layer=layer,
        skew=_skew(loads[None]),
        step_skew=step_skew,
        hottest_expert=int(loads.argmax()),
        unused_experts=int((loads == 0).sum()),
        pair=pair,
        drift=drift[0] if drift else None,
        drift_noise=drift[1] if drift else None,
        loads=loads.tolist(),
    )


def _skew(steps: Ints) -> float:
    """The hottest expert's load over the mean, averaged over `steps` [steps, experts]."""
    return float((steps.max(axis=1) / steps.mean(axis=1)).mean())


def _step_skew(chosen: Ints, step_of: Ints, num_experts: int) -> float:
    """`_skew` of a trace's steps, without a table of steps by experts, which can be far larger than the trace."""
    end = (step_of.max() + 1) * num_experts
    firsts = np.arange(0, end, num_experts, dtype=np.promote_types(np.min_scalar_type(end), np.uint32))
    cells, counts = np.unique(firsts[step_of, None] + chosen.astype(firsts.dtype), return_counts=True)
    starts = np.searchsorted(cells, firsts)
    return float((np.maximum.reduceat(counts, starts) / np.add.reduceat(counts, starts)).mean() * num_experts)


def _strongest_pair(chosen: Ints, num_experts: int) -> Pair | None:
    tokens, top_k = chosen.shape
    if top_k == 1:
        return None
    ordered, (low, high) = np.sort(chosen, axis=1).astype(np.int32), np.triu_indices(top_k, 1)
    pairs, counts = np.unique(ordered[:, low] * num_experts + ordered[:, high], return_counts=True)
    first, second = np.divmod(pairs, num_experts)
    share: Floats = np.bincount(ordered.ravel(), minlength=num_experts) / tokens
    chance = by_chance(share[first] * share[second], top_k, num_experts)
    best = np.argmax(counts / tokens - chance)
    together = float(counts[best] / tokens)
    return Pair((int(first[best]), int(second[best])), together, together / float(chance[best]))


def by_chance(shares_multiplied: Floats, top_k: int, num_experts: int) -> Floats:
    """The share of tokens that would choose both of two experts, if their choices were independent.

    A token that has chosen one expert has one choice fewer, among one expert fewer.
    """
    return shares_multiplied * (top_k - 1) / top_k * num_experts / max(num_experts - 1, 1)


def _moved(first: Ints, second: Ints) -> float:
    """The total variation distance between two sets of loads, [experts], or its mean over [layers, experts]."""
    shares = [each / each.sum(axis=-1, keepdims=True) for each in (first, second)]
    return float(np.abs(shares[0] - shares[1]).sum(axis=-1).mean() / 2)
