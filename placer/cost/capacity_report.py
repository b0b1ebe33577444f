"""What a capacity limit costs: choices and tokens dropped, places left empty, and bytes sent."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from ..core.arrays import Bools, Floats, Ints
from ..core.choices import Overflow
from .batches import Batches
from .capacity import DROPPED, Capacity

_NOTABLE_ROUNDING = 1.1


class Losses(Struct, frozen=True):
    """Shares, from 0 to 1.

    `dropped` and `rerouted` are of all choices of an expert, and `dropped_by_choice` of first, second... choices.
    `dropped_tokens` reach no expert, and take the residual path alone. `padding` is the experts' empty places.
    """

    dropped: float
    rerouted: float
    dropped_tokens: float
    padding: float
    dropped_by_choice: list[float]

    @classmethod
    def of(cls, chosen: Ints, served: Ints, capacity: Capacity, weights: Floats | None = None) -> "Losses":
        """`chosen` and `served` are [batches, batch, top_k]. `weights` [batches] are equal by default."""
        _, batch, top_k = served.shape

        def share(marked: Bools) -> float:
            """For each token."""
            return float(np.average([np.count_nonzero(each) for each in marked], weights=weights) / batch)

        lost = np.ascontiguousarray(np.moveaxis(served == DROPPED, 2, 0))
        by_choice = [share(each) for each in lost]
        places = capacity.num_groups(batch) * capacity.num_experts * capacity.places
        rerouted = share((served != chosen) & (served != DROPPED)) if capacity.overflow == "next-best" else 0.0
        padding = max(1 - (top_k - sum(by_choice)) * batch / places, 0.0)
        return cls(sum(by_choice) / top_k, rerouted / top_k, share(np.asarray(lost.all(axis=0))), padding, by_choice)

    @classmethod
    def of_batches(cls, batches: Batches, capacity: Capacity) -> "Losses":
        assert batches.chosen is not None
        return cls.of(batches.chosen, batches.experts, capacity, batches.weights)

    @classmethod
    def mean(cls, parts: Sequence["Losses"], weights: Floats | None = None) -> "Losses":
        columns = zip(*map(astuple, parts), strict=True)
        return cls(*(np.average(column, axis=0, weights=weights).tolist() for column in columns))


class CapacityReport(Struct, frozen=True, kw_only=True):
    """Means over layers and batches. An expert has `places` for each of a batch's `num_groups` groups.

    Bytes are those that leave a device in one layer of one step, in dispatch and combine together, and are None
    without a model. `all_to_all_bytes` has each placement's by name, if a token is sent once to each device that
    serves it. `padded_bytes` is the plan's if whole buffers are sent, empty places too, as in GShard.
    """

    factor: float
    overflow: Overflow
    group_size: int
    num_groups: int
    places: int
    losses: Losses
    dropped_by_layer: dict[int, float]
    all_to_all_bytes: dict[str, float] | None
    padded_bytes: float | None
    notes: list[str]

    @classmethod
    def of(
        cls, capacity: Capacity, batch: int, losses: Mapping[int, Losses], *, messages: Mapping[str, float],
        message_bytes: float | None, holders: float, num_devices: int, scored: Mapping[str, int],
    ) -> "CapacityReport":  # fmt: skip
        """`holders` counts the devices that need an expert's buffer, over all experts of a layer of the plan.

        `scored` has the number of tokens that each input's batches were drawn from.
        """
        padded = capacity.num_groups(batch) * capacity.places * holders * (1 - 1 / num_devices)
        return cls(
            factor=capacity.factor,
            overflow=capacity.overflow,
            group_size=capacity.group_size,
            num_groups=capacity.num_groups(batch),
            places=capacity.places,
            losses=Losses.mean(list(losses.values())),
            dropped_by_layer={layer: each.dropped for layer, each in losses.items()},
            all_to_all_bytes={name: each * message_bytes for name, each in messages.items()} if message_bytes else None,
            padded_bytes=padded * message_bytes if message_bytes else None,
            notes=_notes(capacity, scored),
        )


def count_messages(holds: Bools, served: Ints, homes: Ints) -> Ints:
    """How many nodes other than its home a token is sent to, summed over each batch, [batches].

    `holds` is [experts, nodes], `served` [batches, batch, top_k] and `homes` [batches, batch].
    """
    holds = np.pad(holds, ((0, 1), (0, 0)))  # DROPPED picks this last row, which no node holds.
    bits = np.packbits(holds, axis=1)
    reached = [np.bitwise_count(np.bitwise_or.reduce(bits[each], axis=1)).sum(dtype=np.int64) for each in served]
    return np.asarray(reached - holds[served, homes[..., None]].any(axis=2).sum(axis=1))


def _notes(capacity: Capacity, scored: Mapping[str, int]) -> list[str]:
    notes = [
        f"{name}: its {tokens:,} scored tokens repeat within a group. Record more, for drop rates to rely on."
        for name, tokens in scored.items()
        if tokens < capacity.group_size
    ]
    if (effective := capacity.places / capacity.even_share) > _NOTABLE_ROUNDING * capacity.factor:
        notes.append(f"Groups are so small that whole places make the factor {effective:.3g} in effect.")
    return notes
