"""The expected busiest rank and server, under changes to the replicas of two experts.

Ranks, and servers after them, are *bins*. A *view* is one workload as the ranks see it, or as the servers do. In a
view, each bin has a mean and a second moment, which give its *level*: for a rank the mean load plus a margin for
its spread, and for a server the chance that a token from elsewhere needs it. The cost is a weighted sum, over
the views, of a soft maximum of the levels.
"""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Floats
from ...core.compiled import step
from ..search.changes import Changes, forget, no_changes, note

_MEAN, _SECOND, _LEVEL, _TERM = 0, 1, 2, 3
_KEPT, _TRIAL = 0, 1
_SQUARINGS = 6
_CANCELLED = 1e-6
_ALWAYS_READ = 2.0  # Tokens a step.


class Views(NamedTuple):
    """The workloads as ranks see them, in units of a mean rank's load, and then as servers do, per token."""

    mean: Floats  # [views, experts]
    variance: Floats  # [views, experts]
    pairs: Floats  # [views, experts, experts], covariances with a zero diagonal; [views, 0, 0] if unknown
    weights: Floats  # [views]
    read: Floats  # [workloads], what reading an expert's weights costs
    tokens: Floats  # [workloads], in a unit of load; infinite where idle replicas save no time
    hidden: float  # The share of a token's cost that can overlap with that read.
    margin: float  # In standard deviations.
    top_k: int


class Ledger(NamedTuple):
    held: Floats  # [bins, experts], the share of the expert's tokens
    trial: Floats  # [bins, 2], the same for the two experts on trial; valid in the changed bins
    changes: Changes
    linked: Floats  # [bins, workloads, experts], each expert's covariance with the bin's others
    sums: Floats  # [2, bins, workloads, 3], kept and on trial
    totals: Floats  # [2, views], of the bins' terms
    top: Floats  # [views], a recent highest level
    sharpness: Floats  # [views]
    num_ranks: int


def empty_ledger(views: Views, num_ranks: int, num_servers: int) -> Ledger:
    (num_views, num_experts), num_workloads = views.mean.shape, len(views.read)
    bins = num_ranks + (num_servers if num_views > num_workloads else 0)
    return Ledger(
        np.zeros((bins, num_experts), np.float32), np.zeros((bins, 2), np.float32), no_changes(bins),
        np.zeros((bins, num_workloads, views.pairs.shape[1]), np.float32), np.zeros((2, bins, num_workloads, 4)),
        np.zeros((2, num_views)), np.zeros(num_views), np.zeros(num_views), num_ranks,
    )  # fmt: skip


@step
def open_bin(ledger: Ledger, place: int, first: int, second: int) -> None:
    """Let a move change `ledger.trial[place]`, which is about these two experts."""
    if note(ledger.changes, place):
        ledger.trial[place, 0] = ledger.held[place, first]
        ledger.trial[place, 1] = ledger.held[place, second]


@step
def _is_touched(ledger: Ledger, place: int, first: int, second: int) -> bool:
    """Of the bins that hold an expert with many replicas, a move leaves most as they are."""
    trial, held = ledger.trial, ledger.held
    return bool((trial[place, 0] != held[place, first]) | (trial[place, 1] != held[place, second]))


@step
def _work(views: Views, view: int, expert: int, share: float) -> tuple[float, float]:
    """What a share of an expert adds to a bin's mean, and how strongly it passes on the expert's noise."""
    load = share * views.mean[view, expert]
    if view >= len(views.read) or views.read[view] == 0 or load == 0:
        return load, share
    # A replica takes the longer of its tokens' time and its read, rounded off by the noise in its tokens.
    # One without tokens is not read, though that rarely helps the slowest rank.
    tokens, read = load * views.tokens[view], views.read[view]
    if tokens < _ALWAYS_READ:
        read *= 1 - (1 - tokens / _ALWAYS_READ) ** 2
    excess = views.hidden * load - read
    rounded = np.sqrt(excess * excess + 0.64 * (views.hidden * share) ** 2 * views.variance[view, expert] + 1e-18)
    return load + 0.5 * (rounded - excess), share * (1 - 0.5 * views.hidden * (1 - excess / rounded))


@step
def _level(views: Views, view: int, mean: float, second: float) -> float:
    if view < len(views.read):
        return float(mean + views.margin * np.sqrt(max(second, 0.0)))
    # A token's choices on a server are taken to be binomial or negative binomial, with these moments.
    mean = max(mean, 1e-9)
    dispersion = max(second / mean - mean / views.top_k, -0.999)
    shrink = np.log(1 + dispersion) / dispersion if abs(dispersion) > 1e-6 else 1.0
    return float(1 - np.exp(-mean * shrink))


@step
def _term(ledger: Ledger, view: int, level: float) -> float:
    """Nearly exp(sharpness * (level - top)), and several times quicker."""
    term = min(max(1 + ledger.sharpness[view] * (level - ledger.top[view]) / 2**_SQUARINGS, 0.01), 100.0)
    for _ in range(_SQUARINGS):
        term *= term
    return float(term)


@step
def trial_change(ledger: Ledger, views: Views, first: int, second: int) -> float:
    """What the changed bins add to the cost."""
    num_workloads, sums, totals = len(views.read), ledger.sums, ledger.totals
    for view in range(len(views.weights)):
        totals[_TRIAL, view] = totals[_KEPT, view]
    for index in range(ledger.changes.size[0]):
        place = ledger.changes.items[index]
        if not _is_touched(ledger, place, first, second):
            continue
        for workload in range(num_workloads):
            view = workload + (num_workloads if place >= ledger.num_ranks else 0)
            mean, moment, other = sums[_KEPT, place, workload, _MEAN], sums[_KEPT, place, workload, _SECOND], 0.0
            for side in range(2):
                expert = second if side else first
                old_load, old = _work(views, view, expert, float(ledger.held[place, expert]))
                new_load, new = _work(views, view, expert, float(ledger.trial[place, side]))
                mean += new_load - old_load
                moment += (new * new - old * old) * views.variance[view, expert]
                if views.pairs.shape[1]:
                    linked = ledger.linked[place, workload, expert] + other * views.pairs[view, first, second]
                    moment += 2 * (new - old) * linked
                    other = new - old
            sums[_TRIAL, place, workload, _LEVEL] = level = _level(views, view, mean, moment)
            term = _term(ledger, view, level)
            sums[_TRIAL, place, workload, _MEAN], sums[_TRIAL, place, workload, _SECOND] = mean, moment
            sums[_TRIAL, place, workload, _TERM] = term
            totals[_TRIAL, view] += term - sums[_KEPT, place, workload, _TERM]
    change = 0.0
    for view in range(len(views.weights)):
        if totals[_TRIAL, view] != totals[_KEPT, view]:
            growth = max(totals[_TRIAL, view] / totals[_KEPT, view], _CANCELLED)
            change += views.weights[view] / ledger.sharpness[view] * np.log(growth)
    return change


@step
def keep(ledger: Ledger, views: Views, first: int, second: int) -> bool:
    """Accept what `trial_change` last priced. Tells whether the totals have moved so far that they need a `refresh`."""
    num_workloads = len(views.read)
    for index in range(ledger.changes.size[0]):
        place = ledger.changes.items[index]
        if not _is_touched(ledger, place, first, second):
            continue
        for workload in range(num_workloads):
            view = workload + (num_workloads if place >= ledger.num_ranks else 0)
            for field in range(4):
                ledger.sums[_KEPT, place, workload, field] = ledger.sums[_TRIAL, place, workload, field]
            for side in range(2 if views.pairs.shape[1] else 0):
                expert = second if side else first
                old = _work(views, view, expert, float(ledger.held[place, expert]))[1]
                gained = np.float32(_work(views, view, expert, float(ledger.trial[place, side]))[1] - old)
                linked, pairs = ledger.linked[place, workload], views.pairs[view, expert]
                for other in range(len(linked) if gained else 0):
                    linked[other] += gained * pairs[other]
        ledger.held[place, second] = ledger.trial[place, 1]
        ledger.held[place, first] = ledger.trial[place, 0]
    forget(ledger.changes)
    stale = False
    for view in range(len(views.weights)):
        ledger.totals[_KEPT, view] = ledger.totals[_TRIAL, view]
        stale |= not 0.01 < ledger.totals[_KEPT, view] < 1e4
    return stale


@step
def refresh(ledger: Ledger, views: Views) -> float:
    """Work out the terms anew, under the present sharpness, and return the cost."""
    num_workloads, sums, cost = len(views.read), ledger.sums[_KEPT], 0.0
    for view in range(len(views.weights)):
        workload = view % num_workloads
        start, stop = (0, ledger.num_ranks) if view < num_workloads else (ledger.num_ranks, len(sums))
        top, total = 0.0, 0.0
        for place in range(start, stop):
            level = _level(views, view, sums[place, workload, _MEAN], sums[place, workload, _SECOND])
            sums[place, workload, _LEVEL], top = level, max(top, level)
        ledger.top[view] = top
        for place in range(start, stop):
            sums[place, workload, _TERM] = _term(ledger, view, sums[place, workload, _LEVEL])
            total += sums[place, workload, _TERM]
        ledger.totals[_KEPT, view] = total
        cost += views.weights[view] * (top + np.log(total / (stop - start)) / ledger.sharpness[view])
    return float(cost)


@step
def rank_level(ledger: Ledger, rank: int, workload: int) -> float:
    return float(ledger.sums[_KEPT, rank, workload, _LEVEL])


@step
def misfit(ledger: Ledger, views: Views, here: int, given: int, there: int, taken: int) -> float:
    """A quick guess at a swap's cost: what it adds to the squares of two ranks' levels, by the mean loads alone."""
    total = 0.0
    for workload in range(len(views.read)):
        shift = ledger.held[here, given] * views.mean[workload, given]
        shift -= ledger.held[there, taken] * views.mean[workload, taken]
        gap = rank_level(ledger, there, workload) - rank_level(ledger, here, workload)
        total += views.weights[workload] * shift * (gap + shift)
    return float(total)
