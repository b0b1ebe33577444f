"""A workload's steps as a mean and a covariance, which stand for many more steps than could be listed."""

from dataclasses import dataclass

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.choices import Phase
from .counting import MAX_CORRELATED_EXPERTS, co_activation, tally

_PASSAGE_TOKENS = 64
_MAX_PASSAGES = 1024
_WINDOWS = 16
_TINY = 1e-24
# The traffic to come differs from the true mean by about as much as the trace does.
_DOUBT = 2
_SHARES = (0.4, 0.4, 0.2)  # Of tokens, passages and sequences in the directions of that doubt.
# At a drift of 1, the share of the variance between passages, or between windows of steps, that is hedged against.
_PASSAGE_HEDGE, _WINDOW_HEDGE = 0.05, 0.1
# And the share of its own load by which an expert may change in ways that a trace of a few sequences cannot show.
_OWN_DRIFT = 0.07


@dataclass(frozen=True)
class Moments:
    """Of the tokens that each expert gets in a step."""

    mean: Floats  # [experts]
    variance: Floats  # [experts]
    covariance: Floats | None = None  # [experts, experts]; without it, experts vary independently
    together: Floats | None = None  # [experts, experts], the odds that one token chooses both, where known

    def scaled(self, factor: float) -> "Moments":
        covariance = None if self.covariance is None else self.covariance * factor**2
        return Moments(self.mean * factor, self.variance * factor**2, covariance)

    def limited(self, served: Floats, places: int, num_groups: float) -> "Moments":
        """If an expert has `places` for each of a step's groups, which leaves it a mean of `served` [experts].

        A full expert does not vary. So deviations pass in proportion to the odds that a group leaves room, which
        are taken from a logistic curve as wide as the normal one.
        """
        room = (places * num_groups - np.maximum(self.mean, served)) / np.sqrt(self.variance * num_groups)
        passing, kept = (1 + np.tanh(0.85 * room)) / 2, np.minimum(served / np.maximum(self.mean, 1e-300), 1)
        covariance, together = (
            None if each is None else each * np.outer(factor, factor)
            for each, factor in ((self.covariance, passing), (self.together, kept))
        )
        return Moments(served, self.variance * passing**2, covariance, together)

    def pooled(self, num_groups: int) -> "Moments":
        """Of equal runs of experts."""
        shape = (num_groups, len(self.mean) // num_groups)
        covariance, together = (
            None if each is None else each.reshape(*shape, *shape).sum(axis=(1, 3))
            for each in (self.covariance, self.together)
        )
        variance = self.variance.reshape(shape).sum(axis=1) if covariance is None else covariance.diagonal()
        return Moments(self.mean.reshape(shape).sum(axis=1), np.maximum(variance, 0), covariance, together)


def token_moments(
    choices: Ints, num_experts: int, batch: int, phase: Phase, drift: float, sequences: Ints | None = None
) -> Moments:
    """For batches of tokens like `choices` [tokens, top_k], which are in trace order and from `sequences` [tokens].

    Tokens vary on their own, and passages vary together. The latter is what a prefill batch sees, and it shows
    the directions in which other traffic is likely to differ from the trace. Sequences show how unsure its mean is.
    """
    num_tokens = len(choices)
    length = _PASSAGE_TOKENS if phase == "decode" else min(batch, max(num_tokens // 32, _PASSAGE_TOKENS))
    num_passages = min(max(num_tokens // length, 1), _MAX_PASSAGES)
    seen, passages = _errors(choices, np.arange(num_tokens) * num_passages // num_tokens, num_experts)
    errors = passages if sequences is None else _errors(choices, sequences % _MAX_PASSAGES, num_experts)[1]
    # An expert that the trace never saw is rare, not impossible.
    alone = seen * (1 - seen) + 1 / num_tokens
    error, between = np.square(errors).sum(), np.square(passages).sum() * num_passages
    doubt = _DOUBT * error + _PASSAGE_HEDGE * drift**2 * between
    in_run = (phase == "prefill") * min(num_tokens / num_passages / batch, 1) * between

    # The few directions that a trace shows would be overfitted, so the doubt is shared among three estimates of them.
    of_tokens = batch + batch**2 * _SHARES[0] * doubt / alone.sum()
    passages = _with_total(passages, batch**2 * (_SHARES[1] * doubt + in_run))
    errors = _with_total(errors, batch**2 * _SHARES[2] * doubt)
    # Part of the experts' differences is error, which James and Stein's estimate takes out.
    odds = seen + (seen.mean() - seen) * error / max(num_experts * seen.var(), error, _TINY)
    variance = of_tokens * alone + np.square(passages).sum(axis=0) + np.square(errors).sum(axis=0)
    variance += np.square(_OWN_DRIFT * drift * batch * odds)
    if (together := co_activation(choices, num_experts)) is None:
        return Moments(odds * batch, variance)
    covariance = of_tokens * (together - np.outer(seen, seen)) + _shrunk_products(passages) + errors.T @ errors
    np.fill_diagonal(covariance, variance)
    change = odds / np.maximum(seen, 1 / num_tokens)
    return Moments(odds * batch, variance, covariance, together * np.outer(change, change))


def _errors(choices: Ints, part_of: Ints, num_experts: int) -> tuple[Floats, Floats]:
    """The odds that a token chooses each expert, and what each part adds to their error, [parts, experts]."""
    counts = tally(choices, part_of, num_experts) / len(choices)
    odds = counts.sum(axis=0)
    return odds, counts - np.outer(np.bincount(part_of) / len(choices), odds)


def _with_total(rows: Floats, variance: float) -> Floats:
    return np.asarray(rows * np.sqrt(variance / max(np.square(rows).sum(), _TINY)))


def step_moments(counts: Ints, drift: float) -> Moments:
    """For recorded steps [steps, experts], each scaled to their mean size, since balance has no scale."""
    sizes = counts.sum(axis=1, dtype=float)
    steps = counts[sizes > 0] * (sizes[sizes > 0].mean() / sizes[sizes > 0, None])
    # The busiest rank grows with a step's distance from the mean, not with its square. Weighing steps by one
    # over that distance follows this, and keeps tiny or freak steps from deciding everything.
    weights = np.full(len(steps), 1 / len(steps))
    for _ in range(3):
        distances = np.linalg.norm(steps - weights @ steps, axis=1)
        weights = 1 / np.maximum(distances, np.median(distances) / 2 + 1e-9)
        weights /= weights.sum()
    mean = weights @ steps
    window = np.arange(len(steps)) * min(_WINDOWS, len(steps)) // len(steps)
    starts = np.flatnonzero(np.diff(window, prepend=-1))
    sums = np.add.reduceat((steps - mean) * weights[:, None], starts)
    windows = sums * np.sqrt(_WINDOW_HEDGE * drift**2 / np.bincount(window, weights))[:, None]
    deviations = (steps - mean) * np.sqrt(weights)[:, None]
    variance = np.square(deviations).sum(axis=0) + np.square(windows).sum(axis=0)
    if len(mean) > MAX_CORRELATED_EXPERTS:
        return Moments(mean, variance)
    return Moments(mean, variance, _shrunk_products(deviations) + _shrunk_products(windows))


def _shrunk_products(rows: Floats) -> Floats:
    """The sum of the rows' outer products, with what is off the diagonal shrunk by the share of it that is noise.

    That share is Schaefer and Strimmer's (2005) estimate for a diagonal target.
    """
    products, squares = rows.T @ rows, np.square(rows)
    diagonal = squares.sum(axis=0)
    signal = np.square(products).sum() - np.square(diagonal).sum()
    noise = np.square(squares.sum(axis=1)).sum() - np.square(squares).sum() - signal / len(rows)
    products *= 1 - np.clip(noise / signal, 0, 1) if signal > 0 else 0
    np.fill_diagonal(products, diagonal)
    return np.asarray(products)
