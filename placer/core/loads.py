"""How many tokens each expert received, without knowing which tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha256

import numpy as np

from .arguments import conform_fields
from .arrays import Ints
from .choices import Runtime
from .errors import InputError
from .layers import find_rows, mismatch
from .limits import MAX_EXPERTS, MAX_LAYERS
from .model import Model
from .numbering import require_decoder_numbers

MAX_COUNT = 10**12  # Far above real use, and low enough that sums stay within 64 bits.
ASSUMED_TOP_K = 8  # Without a model to say.
_SPIKE = 2.5
_SPIKE_SHARE, _SPIKE_LAYERS = 0.9, 8
_FACTOR_STEPS = 64
_DISTINCT_COUNTS = 8  # So many share a factor by chance less than once in a hundred times.


@dataclass(frozen=True, eq=False)
class Loads:
    """One workload's counts. A single step means totals. Steps without any token are dropped.

    A layer may be all zeros, in some steps or in all. Until `for_model`, so are the dense layers of a
    source that lists them: nothing else tells them from an MoE layer that was idle.
    """

    counts: Ints  # [steps, layers, experts], tokens, as int64
    layer_ids: tuple[int, ...] | None = None  # Decoder layer indices, where the source gives them.
    model: Model | None = None
    runtime: Runtime | None = None  # The server that wrote them.
    name: str = "loads"

    def __post_init__(self) -> None:
        conform_fields(self)
        counts = self.counts
        if counts.ndim != 3 or not counts.size or counts.dtype.kind not in "iu":
            raise self._error(f"expected whole numbers of shape [steps, layers, experts], found {counts.shape}")
        if counts.shape[1] > MAX_LAYERS or counts.shape[2] > MAX_EXPERTS:
            raise self._error(f"{counts.shape} is more than {MAX_LAYERS} layers or {MAX_EXPERTS} experts")
        if self.layer_ids is not None:
            if not len(set(self.layer_ids)) == len(self.layer_ids) == counts.shape[1]:
                raise self._error(f"layer_ids must name each of its {counts.shape[1]} layers once")
            if not 0 <= min(self.layer_ids) <= max(self.layer_ids) < MAX_LAYERS:
                raise self._error(f"its layer numbers must lie within 0 to {MAX_LAYERS - 1}")
        if counts.min() < 0 or counts.max() > MAX_COUNT:
            step, row, expert = np.argwhere((counts < 0) | (counts > MAX_COUNT))[0]
            raise self._error(
                f"expert {expert} of layer {self.layers[row]} has the count {counts[step, row, expert]}. "
                f"Counts run from 0 to {MAX_COUNT:.0e}: check for a counter that overflowed"
            )
        busy = counts.any(axis=(1, 2))
        if not busy.any():
            raise self._error("every count is zero. Record again, while the server is answering requests")
        object.__setattr__(self, "counts", np.ascontiguousarray(counts if busy.all() else counts[busy], np.int64))

    def _error(self, problem: str) -> InputError:
        return InputError(f"{self.name}: {problem}")

    @property
    def num_steps(self) -> int:
        return len(self.counts)

    @property
    def num_experts(self) -> int:
        return int(self.counts.shape[2])

    @property
    def layers(self) -> tuple[int, ...]:
        """Decoder layer indices, or positions where those are unknown."""
        return self.layer_ids or tuple(range(self.counts.shape[1]))

    @property
    def idle_layers(self) -> tuple[int, ...]:
        """Those of `layers` that never had a token."""
        return tuple(self.layers[row] for row in np.flatnonzero(~self.counts.any(axis=(0, 2))))

    def warnings(self) -> list[str]:
        """Signs that the server counted more than real tokens."""
        found = [warning] if (warning := self.warm_up_warning()) else []
        factor = int(np.gcd.reduce(self.counts[:: -(-self.num_steps // _FACTOR_STEPS)], axis=None))
        if factor > 1 and len(np.unique(self.counts[-1])) >= _DISTINCT_COUNTS:
            found.append(
                f"Every count is a multiple of {factor}, as when {factor} ranks each count the same tokens. "
                "Balance is not affected, but times based on these steps are too long."
            )
        return found

    def warm_up_warning(self, skip_steps: int = 0) -> str | None:
        spikes = self._spikes()
        if not len(spikes := spikes[spikes >= skip_steps]):
            return None
        listed = ", ".join(map(str, spikes[:5])) + f" and {len(spikes) - 5} more" * (len(spikes) > 5)
        where = "the totals" if self.num_steps == 1 else f"step{'s' * (len(spikes) > 1)} {listed}"
        early = spikes[-1] + 1 <= self.num_steps / 4
        return (
            f"Padding or warm-up may have been counted, in {where}: the hottest experts have far more tokens than "
            "usual. "
            + (f"To leave that out, solve with --skip-steps {spikes[-1] + 1}." if early else "Check the recording.")
        )

    def _spikes(self) -> Ints:
        """Steps in which most of the tokens chose alike, as dummy tokens do, or that outweigh all the others."""
        sizes = self.counts.sum(axis=(1, 2))
        hottest = self.counts.max(axis=2).sum(axis=1) / sizes
        # A small step is uneven by chance.
        alike = (hottest > _SPIKE * np.median(hottest)) & (sizes >= np.median(sizes))
        # Where most steps are padding, there is no usual share to compare with.
        top_k = self.model.top_k if self.model else ASSUMED_TOP_K
        if self.num_experts >= 4 * top_k:
            some = self.counts[:, :: -(-len(self.layers) // _SPIKE_LAYERS)]
            top, totals = np.partition(some, -top_k, axis=2)[..., -top_k:].sum(axis=2), some.sum(axis=2)
            alike |= (totals.max(axis=1) >= 16 * top_k) & (top >= _SPIKE_SHARE * totals).all(axis=1)
        return np.flatnonzero(alike | ((2 * sizes > sizes.sum()) & (sizes > 10 * np.median(sizes))))

    def digest(self) -> str:
        """SHA-256 of the counts, the same whichever file format held them."""
        return sha256(self.counts.data).hexdigest()

    def for_model(self, model: Model, layers: Sequence[int] | None = None) -> "Loads":
        """These loads with exactly `layers` (all MoE layers by default), checked against the model."""
        wanted = tuple(layers or model.moe_layers)
        if self.num_experts != model.num_experts:
            problem = f"it counts {self.num_experts} experts a layer, and the model has {model.num_experts}"
            raise mismatch(self.name, model, problem)
        require_decoder_numbers(self.name, self.layer_ids, model)
        rows = find_rows(self.name, self.layer_ids, len(self.layers), model, wanted)
        return replace(self, counts=self.counts[:, rows], layer_ids=wanted, model=model)
