"""The sizes of a mixture-of-experts model."""

from msgspec import Struct

from .arguments import conform_fields
from .body import Body, Weights
from .errors import InputError, require_range
from .limits import MAX_EXPERTS, MAX_LAYERS, MAX_TOP_K, MAX_WIDTH


class Model(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What placement needs to know about a model with gated experts.

    `width` is a routed expert's intermediate size. `moe_layers` lists the decoder layers that have
    routed experts, out of `num_layers`. `weight_bytes` is bytes per expert weight. Above 1, `num_groups`
    means that the router first picks among that many contiguous ranges of experts. Multi-token-prediction
    layers follow the `num_layers` others. `family` is the configuration's `model_type`. `body` holds the other
    sizes, if the configuration gave them.
    """

    name: str
    hidden: int
    width: int
    num_experts: int
    top_k: int
    num_layers: int
    moe_layers: tuple[int, ...]
    weight_bytes: float = 2.0
    num_groups: int = 1
    num_mtp_layers: int = 0
    family: str = ""
    body: Body | None = None

    def __post_init__(self) -> None:
        conform_fields(self)
        require_range("the hidden size", self.hidden, 1, MAX_WIDTH)
        require_range("the expert width", self.width, 1, MAX_WIDTH)
        require_range("the number of experts", self.num_experts, 1, MAX_EXPERTS)
        require_range("top-k", self.top_k, 1, min(self.num_experts, MAX_TOP_K))
        require_range("the number of layers", self.num_layers, 1, MAX_LAYERS)
        require_range("bytes per weight", self.weight_bytes, 0.1, 8)
        require_range("the number of MTP layers", self.num_mtp_layers, 0, 64)
        if self.num_groups < 1 or self.num_experts % self.num_groups:
            raise InputError(f"{self.num_experts} experts do not divide into {self.num_groups} routing groups")
        in_order = sorted(set(self.moe_layers) & set(range(self.num_layers)))
        if not in_order or list(self.moe_layers) != in_order:
            raise InputError(f"the MoE layers must be one or more of 0 to {self.num_layers - 1}, in increasing order")

    @property
    def expert_bytes(self) -> float:
        """One routed expert's gate, up and down matrices."""
        return 3 * self.hidden * self.width * self.weight_bytes

    def require_body(self) -> Body:
        if self.body is None:
            raise InputError(
                f"the sizes of {self.name}'s attention are unknown. Give --model a preset or a whole config.json, "
                "of a model with full, windowed, latent or gated linear attention"
            )
        return self.body

    def weights(self) -> Weights:
        body, num_moe = self.require_body(), len(self.moe_layers)
        return Weights(
            attention=sum(kind.num_layers * kind.weights for kind in body.attention),
            shared_experts=num_moe * 3 * self.hidden * body.shared_width,
            dense_layers=(self.num_layers - num_moe) * 3 * self.hidden * body.dense_width,
            routers=num_moe * self.hidden * self.num_experts,
            output=self.hidden * body.vocabulary,
            embedding=0 if body.tied_embeddings else self.hidden * body.vocabulary,
            routed_experts=num_moe * self.num_experts * 3 * self.hidden * self.width,
        )
