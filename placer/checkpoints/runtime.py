"""The reference runtime: what a `shards` plan means, as a torch.distributed program.

Process `n` of the group is node `n` of the plan. It is written to be read and to check other runtimes against.
"""

from pathlib import Path
from typing import get_args

import torch
import torch.distributed as dist
from torch import Tensor

from ..core.choices import Meeting
from ..core.errors import InputError, require_choice
from ..core.plan import Plan
from ..core.replicas import ReplicaPlan
from ..core.shards import Shards
from ..formats.files import blame
from .columns import ColumnReader, Columns
from .folder import Checkpoint, read_checkpoint


class ShardedExperts:
    """One node's part of one layer's routed experts. The router and shared experts stay with the caller.

    `meeting` is by default the rule that the plan was made for. Weights keep their stored dtype unless
    `dtype` is given. After a call, `dispatched` [nodes] counts the tokens sent from here to each holder.
    """

    def __init__(
        self,
        checkpoint: str | Path,
        plan: Plan | ReplicaPlan,
        layer: int,
        *,
        meeting: Meeting | None = None,
        group: dist.ProcessGroup | None = None,
        dtype: torch.dtype | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        if not isinstance(plan, Plan):
            raise InputError("the reference runtime runs plans of the kind 'shards'. For replicas, use `placer export`")
        node, num_nodes = dist.get_rank(group), dist.get_world_size(group)
        source = read_checkpoint(checkpoint)
        shards = _fitting_shards(plan, layer, source, num_nodes)
        self.meeting = meeting or _planned_meeting(plan)
        require_choice("meeting", self.meeting, get_args(Meeting))
        self._group = group
        self._holds = torch.tensor(shards.columns(num_nodes) > 0, device=device)  # [experts, nodes]
        self._leaders = torch.tensor(shards.leaders, dtype=torch.long, device=device)  # [experts]
        self.dispatched = [0] * num_nodes
        self.shards: list[tuple[int, Columns]] = []  # Expert ids, each with columns that this node holds.
        with blame(checkpoint):
            reader = ColumnReader(source, layer, dtype, device)
            experts = shards.expert.tolist()
            for index in (shards.node == node).nonzero()[0].tolist():
                expert, start, stop = experts[index], int(shards.start[index]), int(shards.stop[index])
                self.shards.append((expert, reader.read(expert, start, stop, leads=index == experts.index(expert))))

    @torch.no_grad()
    def __call__(self, tokens: Tensor, topk_ids: Tensor, topk_weights: Tensor, picks: Tensor | None = None) -> Tensor:
        """The weighted sum of each token's experts, [tokens, hidden]. Every process must call it, even with no tokens.

        `tokens` [tokens, hidden] are those at home on this node; `topk_ids` and `topk_weights` [tokens, top_k]
        come from the router. Under the `leader` rule, `picks` [tokens] are positions in `topk_ids`: a token meets
        at that expert's leader. They are random by default.
        """
        topk_ids = topk_ids.long()
        if self.meeting == "home":
            return self._meet_here(tokens, topk_ids, topk_weights)
        if picks is None:
            picks = torch.randint(topk_ids.shape[1], (len(tokens),), device=tokens.device)
        leaders = self._leaders[topk_ids.gather(1, picks.long()[:, None])]  # [tokens, 1]
        # The cost model charges nothing for this trip. Real tokens have to make it, there and back.
        trip = _Exchange(leaders == torch.arange(self._holds.shape[1], device=tokens.device), self._group)
        return trip.sum_replies(self._meet_here(trip.send(tokens), trip.send(topk_ids), trip.send(topk_weights)))

    def _meet_here(self, tokens: Tensor, topk_ids: Tensor, topk_weights: Tensor) -> Tensor:
        """Dispatch, experts and combine for the tokens whose meeting node this is."""
        # A token goes once to each node that holds any part of any of its experts.
        dispatch = _Exchange(self._holds[topk_ids].any(dim=1), self._group)
        self.dispatched = dispatch.sent
        partial = self._run_shards(dispatch.send(tokens), dispatch.send(topk_ids), dispatch.send(topk_weights))
        return dispatch.sum_replies(partial)

    def _run_shards(self, tokens: Tensor, topk_ids: Tensor, topk_weights: Tensor) -> Tensor:
        """One partial result for each token, [tokens, hidden], however many of its shards are on this node."""
        partial = torch.zeros_like(tokens)
        for expert, columns in self.shards:
            rows, positions = torch.where(topk_ids == expert)
            weighted = columns(tokens[rows]) * topk_weights[rows, positions, None]
            partial.index_add_(0, rows, weighted.to(partial.dtype))
        return partial


class _Exchange:
    """An all-to-all that sends a token's row wherever `goes_to` [tokens, nodes] is true, and its mirror image."""

    def __init__(self, goes_to: Tensor, group: dist.ProcessGroup | None) -> None:
        self._group, self._num_tokens = group, len(goes_to)
        self._rows = goes_to.T.nonzero()[:, 1]  # Each message's token, in order of destination.
        counts, one_each = goes_to.sum(dim=0), [1] * goes_to.shape[1]
        self.sent: list[int] = counts.tolist()
        self._received: list[int] = self._all_to_all(counts, one_each, one_each).tolist()

    def send(self, values: Tensor) -> Tensor:
        """Send rows of `values` [tokens, ...], and return the rows that arrive."""
        return self._all_to_all(values[self._rows], self.sent, self._received)

    def sum_replies(self, replies: Tensor) -> Tensor:
        """Answer each row that arrived, and return the sum of the answers to each own token, [tokens, hidden]."""
        answers = self._all_to_all(replies, self._received, self.sent)
        return answers.new_zeros((self._num_tokens, answers.shape[1])).index_add_(0, self._rows, answers)

    def _all_to_all(self, rows: Tensor, outgoing: list[int], incoming: list[int]) -> Tensor:
        arrived = rows.new_empty((sum(incoming), *rows.shape[1:]))
        dist.all_to_all_single(arrived, rows.contiguous(), incoming, outgoing, group=self._group)
        return arrived


def _planned_meeting(plan: Plan) -> Meeting:
    if plan.options.accounting == "hd-moe":
        return "leader"
    return plan.hardware.meeting if plan.hardware else "home"


def _fitting_shards(plan: Plan, layer: int, checkpoint: Checkpoint, num_nodes: int) -> Shards:
    if layer not in plan.layers:
        raise InputError(f"the plan does not place layer {layer}. Choose one of {sorted(plan.layers)}")
    shards = plan.layers[layer]
    Plan({layer: shards}, checkpoint.model)  # Refuses shards that are not of this model's sizes.
    needed = plan.hardware.num_nodes if plan.hardware else max(num_nodes, int(shards.node.max()) + 1)
    if num_nodes != needed:
        raise InputError(f"the plan is for {needed} nodes, but the group has {num_nodes} processes. Start {needed}")
    return shards
