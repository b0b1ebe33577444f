"""Batches in the order of their traces, for policies that follow drift."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.arrays import Ints
from ..core.choices import Phase
from ..cost.batches import Batches, Draw, Workload

_MOST_TOKENS, _FEWEST_STEPS, _MOST_STEPS = 1 << 15, 32, 1024
_MIXED_STEPS = 8  # A decode batch takes its tokens from a stretch of about this many batches.
_FEWEST_TIMED_STEPS = 8


def replay(workloads: Sequence[Workload], batch: int, num_nodes: int, rng: np.random.Generator, phase: Phase) -> Draw:
    """One workload after another, with no token twice. Each needs at least `batch` tokens.

    A long workload is thinned to evenly spaced steps, which makes it drift faster than it did.
    """
    most = max(int(np.clip(_MOST_TOKENS // batch, _FEWEST_STEPS, _MOST_STEPS)) // len(workloads), 1)
    steps = [_steps(workload, batch, most, rng, phase) for workload in workloads]
    counts = np.array([len(each) for each in steps])
    owner = np.repeat(np.arange(len(steps)), counts)
    weights = (np.array([workload.weight for workload in workloads]) / counts)[owner]
    drawn = Draw.of(workloads, len(owner), batch, num_nodes, rng, phase)
    return replace(drawn, workload=owner, tokens=np.vstack(steps), weights=weights / weights.sum())


@dataclass(frozen=True)
class Timed:
    """The steps of a replay that are simulated. Where all would take long, a random one stands for each stretch."""

    starts: Ints  # [stretches], each one's first step
    steps: Ints  # [stretches]
    draw: Draw  # Of those steps.

    @classmethod
    def of(cls, replayed: Draw, num_nodes: int, rng: np.random.Generator) -> "Timed":
        most = max(_MOST_TOKENS // replayed.tokens.shape[1] // max(1, num_nodes // 64), _FEWEST_TIMED_STEPS)
        counts = np.bincount(replayed.workload)
        kept = np.minimum(counts, max(most // len(counts), 2))
        firsts = np.cumsum(counts) - counts
        starts = np.concatenate(
            [first + np.arange(some) * count // some for first, count, some in zip(firsts, counts, kept, strict=True)]
        )
        steps = rng.integers(starts, [*starts[1:], counts.sum()])
        draw = replace(
            replayed, workload=replayed.workload[steps], tokens=replayed.tokens[steps], homes=replayed.homes[steps],
            picks=replayed.picks[steps], weights=np.add.reduceat(replayed.weights, starts),
        )  # fmt: skip
        return cls(starts, steps, draw)


def part_of(batches: Batches, steps: slice) -> Batches:
    weights = batches.weights[steps]
    return Batches(batches.experts[steps], batches.homes[steps], batches.picked[steps], weights / weights.sum())


def _steps(workload: Workload, batch: int, most: int, rng: np.random.Generator, phase: Phase) -> Ints:
    """Tokens, [steps, batch]."""
    tokens = workload.tokens
    if phase == "decode" and not workload.recorded:
        tokens = tokens[np.argsort(np.arange(len(tokens)) + _MIXED_STEPS * batch * rng.random(len(tokens)))]
    count = len(tokens) // batch
    kept = min(count, most)
    return tokens[: count * batch].reshape(count, batch)[np.arange(kept) * count // kept]
