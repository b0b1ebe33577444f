"""The node memory that a plan leaves to the policies."""

from dataclasses import dataclass

import numpy as np

from ...core.arrays import Floats
from ...core.errors import InputError
from ...core.plan import Plan
from ...solve.memory import node_limit_bytes
from ..study import Study

# One layer's copies are in use while the next layer's arrive.
_BUFFERS = 2


@dataclass(frozen=True)
class FreeMemory:
    experts: Floats  # [nodes], in whole experts, and infinite without a limit

    @classmethod
    def of(cls, plan: Plan, study: Study) -> "FreeMemory":
        """Layers that the plan lacks are taken to fill the nodes as its own do."""
        model, num_layers = study.model, len(study.model.moe_layers)
        limit = node_limit_bytes(model, study.hardware, study.options.memory_cap, num_layers) / model.expert_bytes
        columns = [shards.columns(study.prices.num_nodes).sum(axis=0) for shards in plan.layers.values()]
        return cls((limit - np.mean(columns, axis=0) / model.width * num_layers).clip(0))

    @property
    def copies(self) -> int | None:
        """How many experts a layer may copy to every node, or None if there is no limit."""
        least = float(self.experts.min())
        return int(least / _BUFFERS + 1e-9) if np.isfinite(least) else None

    def less(self, experts: Floats | float) -> "FreeMemory":
        return FreeMemory((self.experts - experts).clip(0))

    def less_copies(self, count: int) -> "FreeMemory":
        """What is left beside `count` copies a layer, which must fit."""
        if self.copies is not None and count > self.copies:
            raise InputError(
                f"--prebroadcast {count} needs room for {_BUFFERS * count} experts on every node, as two layers' "
                f"copies overlap, but the fullest has room for {self.experts.min():.2f}. "
                "Use --prebroadcast auto, or allow more memory"
            )
        return self.less(_BUFFERS * count)
