"""What the search expects of one layer's traffic, in the form that the ledger reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from ...core.arrays import Floats
from ...cost.replicas.dispatch import Fleet
from ...cost.replicas.moments import Moments
from ...cost.replicas.timing import ClusterPrices
from .ledger import Views

# The soft maximum is a little softer than the noise alone would make it, as the moments are estimates too.
_SHARP = 0.7
# Links within a server count this much while the network hides them, so that tokens stay balanced.
_HIDDEN_LINKS = 0.25
# Where weight reads hide the tokens too, doubling the busiest rank's still counts as this share of a layer's time.
_TIE_BREAK = 0.05


@dataclass(frozen=True)
class Outlook:
    views: Views
    spread: Floats  # [views], a typical bin's standard deviation
    loads: Floats  # [experts], over all workloads, in units of a mean rank's

    @classmethod
    def of(
        cls, moments: Sequence[Moments], shares: Floats, fleet: Fleet, top_k: int, prices: ClusterPrices | None = None
    ) -> "Outlook":
        """`moments` has a step's tokens in each workload, and `shares` [workloads] their importance."""
        num_ranks, shares = fleet.num_ranks, shares / shares.sum()
        # How many standard deviations above their mean the busiest of equal ranks lies, by Blom's formula.
        extreme = NormalDist().inv_cdf((num_ranks - 0.375) / (num_ranks + 0.25))
        tokens = np.array([each.mean.sum() / num_ranks for each in moments])
        parts = [each.scaled(1 / size) for each, size in zip(moments, tokens, strict=True)]
        spread = np.sqrt([each.variance.sum() / num_ranks for each in parts])
        loads = shares @ np.array([each.mean for each in parts])
        weights, read, hidden = shares, np.zeros(len(shares)), 0.0
        if prices:
            steps = tokens * num_ranks / top_k
            reached = 1 - (1 - 1 / fleet.num_servers) ** top_k  # The chance that a token needs a given server.
            senders = steps * (1 - 1 / fleet.num_servers) / fleet.ranks_per_server
            link_us = prices.link_us * (1 - (1 - 1 / num_ranks) ** top_k) * num_ranks / top_k
            network_us = shares @ senders * reached * prices.network_us
            network_bound = network_us > shares @ tokens * link_us
            layer_us, busiest = fleet.slots_per_rank * prices.read_us + network_us, tokens * (1 + extreme * spread)
            tie_break_us = _TIE_BREAK * layer_us / (shares @ busiest)
            token_us = prices.token_us + max(link_us * (_HIDDEN_LINKS if network_bound else 1), tie_break_us)
            weights, hidden = shares * tokens * token_us, prices.token_us / token_us
            read = prices.read_us / (tokens * token_us)
            tokens = np.where([_mostly_reads_all(each.mean, fleet) for each in moments], np.inf, tokens)
            if network_bound:
                parts += [_per_token(each, step, top_k) for each, step in zip(moments, steps, strict=True)]
                weights = np.append(weights, shares * senders * prices.network_us)
                spread = np.append(spread, np.sqrt(reached * (1 - reached) / senders))
        views = Views(
            np.array([each.mean for each in parts]), np.array([each.variance for each in parts]), _pairs(parts),
            weights / weights.sum(), read, tokens, float(hidden), extreme, top_k,
        )  # fmt: skip
        return cls(views, spread, loads)

    @property
    def prices_traffic(self) -> bool:
        return len(self.views.weights) > len(self.views.read)

    def sharpness(self, blur: Floats) -> Floats:
        """For soft maxima that also pass over differences as small as `blur` [stages], as [stages, views]."""
        return np.asarray(self.views.margin / np.hypot(self.spread / _SHARP, blur[:, None]))

    def replica_loads(self, most: int) -> Floats:
        """What one replica adds to its rank's level at each count of replicas, [experts, most + 1]."""
        views, count = self.views, np.maximum(np.arange(most + 1), 1)
        workloads = len(views.read)
        weights, spread = views.weights[:workloads], self.spread[:workloads]
        noise = weights * views.margin / np.maximum(2 * spread, 1e-9) @ views.variance[:workloads] / weights.sum()
        return np.asarray(self.loads[:, None] / count + noise[:, None] / count**2)


def _mostly_reads_all(tokens: Floats, fleet: Fleet) -> bool:
    """Whether most ranks read all their weights in a step with `tokens` [experts]. The slowest then surely does."""
    replicas = 1 + (fleet.num_slots - len(tokens)) * tokens / tokens.sum()
    return bool((replicas @ -np.expm1(-tokens / replicas) / fleet.num_slots) ** fleet.slots_per_rank > 0.5)


def _per_token(step: Moments, num_tokens: float, top_k: int) -> Moments:
    """The odds that a token chooses each expert, and by how much each pair's odds exceed independent choices'."""
    odds, others = step.mean / num_tokens, 1 - 1 / top_k
    if step.together is None:
        return Moments(odds, np.zeros(len(odds)))
    excess = step.together - others * np.outer(odds, odds)
    return Moments(odds, excess.diagonal(), excess)


def _pairs(parts: Sequence[Moments]) -> Floats:
    size = len(parts[0].mean) if any(each.covariance is not None for each in parts) else 0
    pairs = np.zeros((len(parts), size, size), np.float32)
    for matrix, each in zip(pairs, parts, strict=True):
        if each.covariance is not None:
            matrix[:] = each.covariance
            np.fill_diagonal(matrix, 0)
    return pairs
