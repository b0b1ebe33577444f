"""Run-time node balance: sending the tokens of copied experts to idle nodes that they visit anyway."""

from dataclasses import dataclass, replace

import numpy as np

from ..core.arrays import Bools, Floats, Ints
from ..core.compiled import kernel
from ..core.shards import Shards
from ..cost.batches import Batches
from ..cost.prices import Prices
from ..cost.simulator import simulate_us
from ..cost.timing import Timing
from ..cost.traffic import find_senders, meeting_nodes


@dataclass(frozen=True)
class Balanced:
    """Where one layer's work runs. In `batches`, expert `num_experts + n` stands for a copy on node n."""

    batches: Batches
    holds: Bools  # [experts + nodes, nodes]
    leaders: Ints  # [experts]
    node_us: Floats  # [batches, nodes]
    used: Ints  # [batches], the copies that tokens were sent to

    def simulate(self, prices: Prices) -> Timing:
        return Timing(self.node_us.max(axis=1), simulate_us(self.holds, self.leaders, self.batches, prices))


def balance(batches: Batches, shards: Shards, copies: Ints, prices: Prices) -> Balanced:
    """Run `batches` with `copies` [batches, count] of experts on every node, best first, and negative for none.

    Whole tokens and extra weight reads can make the busiest node slower. So each batch uses all its copies, the
    first half, the first quarter... or none, whichever leaves that node least to do.
    """
    num_experts, num_nodes = prices.num_experts, prices.num_nodes
    shares = shards.columns(num_nodes) / prices.width
    holds, meeting = shares > 0, meeting_nodes(shards.leaders, batches, prices)
    counts = batches.counts(num_experts)
    expert_us = prices.expert_us(counts)
    experts, node_us, used = batches.experts.copy(), expert_us @ shares, np.zeros(len(counts), np.int64)

    for halvings in reversed(range(copies.shape[1].bit_length())):
        first = copies[:, : copies.shape[1] >> halvings]
        copied = np.zeros(counts.shape, bool)
        copied[np.nonzero(first >= 0)[0], first[first >= 0]] = True
        rival, rival_us = batches.experts.copy(), np.where(copied, 0, expert_us) @ shares
        _send_to_copies(
            rival, copied, holds, meeting, prices.token_us, prices.read_us, rival_us,
            np.zeros(num_nodes, bool), np.zeros(holds.shape, np.int32),
        )  # fmt: skip
        # A tie goes to the copies, which may save messages.
        better = rival_us.max(axis=1) <= node_us.max(axis=1) * (1 + 1e-12)
        experts[better], node_us[better] = rival[better], rival_us[better]
        used[better] = (copied & (counts > 0)).sum(axis=1)[better]
    holds = np.vstack([holds, np.eye(num_nodes, dtype=bool)])
    return Balanced(replace(batches, experts=experts), holds, shards.leaders, node_us, used)


@kernel
def _send_to_copies(
    experts: Ints, copied: Bools, holds: Bools, meeting: Ints, token_us: float, read_us: float, node_us: Floats,
    reached: Bools, served: Ints,
) -> None:  # fmt: skip
    """Change each choice of a `copied` [batches, experts] expert to a copy, and add its time to `node_us`.

    `served` [experts, nodes] counts a batch's tokens on each copy, which reads its weights once for all of them.
    """
    num_batches, size, top_k = experts.shape
    num_experts, num_nodes = holds.shape
    for batch in range(num_batches):
        for expert in range(num_experts):
            for node in range(num_nodes if copied[batch, expert] else 0):
                served[expert, node] = 0
        for token in range(size):
            mine = experts[batch, token]
            find_senders(holds, mine, reached)
            reached[meeting[batch, token]] = True
            for slot in range(top_k):
                expert = mine[slot]
                if not copied[batch, expert]:
                    continue
                best, best_added_us, best_us = 0, 0.0, np.inf
                for node in range(num_nodes):
                    if reached[node]:
                        tokens = served[expert, node]
                        paid_us = max(tokens * token_us, read_us) if tokens else 0.0
                        added_us = max((tokens + 1) * token_us, read_us) - paid_us
                        # A copy that is still waiting for its weights takes another token for nothing.
                        finish_us = node_us[batch, node] + added_us if added_us > 0 else 0.0
                        if finish_us < best_us:
                            best, best_added_us, best_us = node, added_us, finish_us
                node_us[batch, best] += best_added_us
                served[expert, best] += 1
                mine[slot] = num_experts + best
