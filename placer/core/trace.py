"""Which experts each token chose."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256

import numpy as np

from .arguments import conform_fields
from .arrays import Floats, Ints
from .choices import Runtime
from .errors import InputError
from .layers import find_rows, mismatch
from .limits import MAX_EXPERTS, MAX_LAYERS, MAX_TOP_K
from .model import Model
from .numbering import require_decoder_numbers

_CHUNK_TOKENS = 4096


@dataclass(frozen=True, eq=False)
class Trace:
    """One workload's routing. The arrays are kept, not copied: do not change them afterwards."""

    topk_ids: Ints  # [tokens, layers, top_k], best expert first
    layer_ids: tuple[int, ...] | None = None  # Decoder layer indices, where the source gives them.
    sequence_ids: Ints | None = None  # [tokens]
    scores: Floats | None = None  # [tokens, layers, experts]
    predicted_ids: Ints | None = None  # like topk_ids, with -1 where there is no prediction
    model: Model | None = None
    name: str = "trace"
    step_ids: Ints | None = None  # [tokens], the step that ran each token, where a server recorded it
    runtime: Runtime | None = None  # The server that wrote it.
    _checked: bool = field(default=False, init=False, repr=False)  # Against its own model, by `for_model`.

    def __post_init__(self) -> None:
        conform_fields(self)
        ids = self.topk_ids
        if ids.ndim != 3 or not ids.size or ids.dtype.kind not in "iu":
            raise self._error(f"expected whole numbers of shape [tokens, layers, top_k], found {ids.shape}")
        highest = ids.max()
        if highest >= MAX_EXPERTS or (ids.dtype.kind == "i" and ids.min() < 0):
            raise self._error(f"expert ids run from {ids.min()} to {highest}, not within 0 to {MAX_EXPERTS - 1}")
        if ids.shape[1] > MAX_LAYERS or ids.shape[2] > MAX_TOP_K:
            raise self._error(f"{ids.shape} is more than {MAX_LAYERS} layers or top-{MAX_TOP_K}")
        object.__setattr__(self, "topk_ids", ids.astype(np.min_scalar_type(highest), copy=False))
        if self.layer_ids is not None and not len(set(self.layer_ids)) == len(self.layer_ids) == ids.shape[1]:
            raise self._error(f"layer_ids must name each of its {ids.shape[1]} layers once")
        if not 0 <= min(self.layers) <= max(self.layers) < MAX_LAYERS:
            raise self._error(f"its layer numbers must lie within 0 to {MAX_LAYERS - 1}")
        for name, labels in (("sequence_ids", self.sequence_ids), ("step_ids", self.step_ids)):
            if labels is not None and labels.shape != ids.shape[:1]:
                raise self._error(f"{name} must have one entry for each of its {len(ids)} tokens")
        if self.scores is not None and self.scores.shape[:-1] != ids.shape[:2]:
            raise self._error(f"scores must have the shape [{len(ids)}, {ids.shape[1]}, experts]")
        if self.predicted_ids is not None and self.predicted_ids.shape != ids.shape:
            raise self._error(f"predicted_ids must have the shape of topk_ids, {ids.shape}")

    def _error(self, problem: str) -> InputError:
        return InputError(f"{self.name}: {problem}")

    @property
    def num_tokens(self) -> int:
        return len(self.topk_ids)

    @property
    def top_k(self) -> int:
        return int(self.topk_ids.shape[2])

    @property
    def layers(self) -> tuple[int, ...]:
        """Decoder layer indices, or positions where those are unknown."""
        return self.layer_ids or tuple(range(self.topk_ids.shape[1]))

    def digest(self) -> str:
        """SHA-256 of the choices, the same whichever file format held them."""
        return sha256(np.ascontiguousarray(self.topk_ids).data).hexdigest()

    def require_ordered_scores(self) -> None:
        """Refuse scores that cannot rank a token's experts. Minus infinity can: it is how routers mask one.

        Not checked on construction, as files with such scores must open, and serve every job that needs no scores.
        """
        if self.scores is None:
            return
        for start in range(0, self.num_tokens, _CHUNK_TOKENS):
            if not (ordered := self.scores[start : start + _CHUNK_TOKENS] < np.inf).all():
                token, row, expert = np.argwhere(~ordered)[0]
                raise self._error(
                    f"token {start + token} has the score {self.scores[start + token, row, expert]} for expert "
                    f"{expert} in layer {self.layers[row]}. Record again with --float32, or leave out the scores"
                )

    def for_model(self, model: Model, layers: Sequence[int] | None = None) -> "Trace":
        """This trace with exactly `layers` (all MoE layers by default), checked against the model."""
        wanted = tuple(layers or model.moe_layers)
        if self._checked and (model, wanted) == (self.model, self.layer_ids):
            return self
        if self.top_k != model.top_k:
            raise mismatch(self.name, model, f"tokens choose {self.top_k} experts here and {model.top_k} in the model")
        require_decoder_numbers(self.name, self.layer_ids, model)
        rows = find_rows(self.name, self.layer_ids, len(self.layers), model, wanted)
        trace = replace(self._take(rows), layer_ids=wanted, model=model)
        trace._check_experts(model)
        object.__setattr__(trace, "_checked", True)
        return trace

    def _take(self, rows: list[int]) -> "Trace":
        if rows == list(range(self.topk_ids.shape[1])):
            return self
        return replace(
            self,
            topk_ids=self.topk_ids[:, rows],
            layer_ids=None,
            scores=None if self.scores is None else self.scores[:, rows],
            predicted_ids=None if self.predicted_ids is None else self.predicted_ids[:, rows],
        )

    def _check_experts(self, model: Model) -> None:
        ids, highest = self.topk_ids, int(self.topk_ids.max())
        if highest == model.num_experts and ids.min() == 1:
            raise self._error(f"its expert ids run from 1 to {highest}. Ids start at 0: subtract 1, or check --model")
        # With this many choices, a real router would have reached the upper half of its experts.
        too_few = 2 * highest < model.num_experts - 1 and ids.size >= 1000 * model.num_experts
        if highest >= model.num_experts or too_few:
            raise mismatch(self.name, model, f"its highest expert id is {highest}, of {model.num_experts} experts")
        for start in range(0, len(ids), _CHUNK_TOKENS):
            by_rank = np.ascontiguousarray(np.moveaxis(ids[start : start + _CHUNK_TOKENS], 2, 0))
            for rank in range(1, self.top_k):
                if (repeats := by_rank[:rank] == by_rank[rank]).any():
                    token, row = np.argwhere(repeats.any(axis=0))[0]
                    raise self._error(
                        f"token {start + token} chooses an expert twice in layer {self.layers[row]}: "
                        f"{ids[start + token, row].tolist()}. Remove padding tokens from the trace"
                    )
