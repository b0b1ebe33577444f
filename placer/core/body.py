"""The sizes of a model outside its routed experts, which placement does not change."""

from msgspec import Struct

from .errors import require_range
from .limits import MAX_LAYERS, MAX_WIDTH


class Attention(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The attention of `num_layers` like layers. Sizes are for one of them.

    A token attends to the last `window` positions, or to all. Each position keeps `cached_values`, and attending
    to it takes `flops` in a whole sequence and `decode_flops` from the cache, which differ for latent attention.
    Linear attention's state counts as a window of one position.
    """

    num_layers: int
    weights: int
    heads: int
    kv_heads: int
    cached_values: int
    flops: int
    decode_flops: int
    window: int | None = None

    def __post_init__(self) -> None:
        require_range("the number of attention layers", self.num_layers, 1, MAX_LAYERS)
        for name in ("weights", "heads", "kv_heads", "cached_values", "flops", "decode_flops"):
            require_range(f"attention's {name}", getattr(self, name), 1, 1e15)
        require_range("the attention window", 1 if self.window is None else self.window, 1, 1e12)

    def positions(self, context: int) -> int:
        """How many of `context` positions a token attends to."""
        return min(context, self.window or context)


class Body(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`shared_width` is the intermediate size of an MoE layer's shared experts together, and `dense_width` that of
    a layer without experts. `weight_bytes` is bytes per weight here. Norms and biases are too small to count.
    """

    attention: tuple[Attention, ...]
    vocabulary: int
    shared_width: int = 0
    dense_width: int = 0
    tied_embeddings: bool = False
    weight_bytes: float = 2.0

    def __post_init__(self) -> None:
        require_range("the vocabulary's size", self.vocabulary, 1, 1e9)
        require_range("the shared experts' width", self.shared_width, 0, MAX_WIDTH)
        require_range("the dense layers' width", self.dense_width, 0, MAX_WIDTH)
        require_range("bytes per weight", self.weight_bytes, 0.1, 8)


class Weights(Struct, frozen=True):
    """Numbers of weights in a whole model, multi-token-prediction layers aside."""

    attention: int
    shared_experts: int
    dense_layers: int
    routers: int
    output: int
    embedding: int  # 0 where it is the output matrix.
    routed_experts: int

    @property
    def dense(self) -> int:
        """All but the routed experts."""
        return self.attention + self.shared_experts + self.dense_layers + self.routers + self.output + self.embedding
