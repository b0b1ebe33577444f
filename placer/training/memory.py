"""The modelled peak memory of the fullest GPU."""

from msgspec import Struct

from .mesh import Mesh
from .run import Run
from .shares import ACTIVE_BYTES, Balance, Share

_LOGIT_BYTES = 12  # Three float32 copies at the start of the backward pass: log-probabilities and two gradients.
_LOSS_CHUNKS = 8  # In torchtitan's recipes.


class Memory(Struct, frozen=True, kw_only=True):
    """GB. `buffers` holds the layers that FSDP has gathered, and their gradients before they are reduced."""

    total: float
    weights: float
    gradients: float
    optimiser: float
    activations: float
    buffers: float


def memory(mesh: Mesh, run: Run, share: Share, balance: Balance, micro_batch: int, recompute: bool) -> Memory:
    model, state = run.model, share.stored * run.state_bytes
    layer = share.multiplied / model.num_layers + share.experts / len(model.moe_layers)
    parts = {
        "weights": state,
        "gradients": state,
        "optimiser": 2 * state,
        "activations": micro_batch * run.options.sequence_length * _token_bytes(mesh, run, share, balance, recompute),
        # This layer, the next and its staging copy; a gradient and its staging copy; the output layer and its gradient.
        "buffers": layer * (4 * ACTIVE_BYTES + run.state_bytes) + share.output * 2 * ACTIVE_BYTES,
    }
    return Memory(total=sum(parts.values()) / 1e9, **{name: size / 1e9 for name, size in parts.items()})


def saved_bytes(mesh: Mesh, run: Run, share: Share, balance: float) -> float:
    """What all decoder layers keep for the backward pass, for each token of a micro-batch."""
    model, body, moe_layers = run.model, run.body, len(run.model.moe_layers)
    # Each of two norms keeps its input in float32, and its result before and after scaling.
    values = model.num_layers * 8 * model.hidden / share.stream_split
    for kind in body.attention:
        # Queries, keys, values and result, for every head. Linear attention has only its projections' widths.
        widths = kind.weights / model.hidden if kind.window == 1 else kind.flops
        values += kind.num_layers * widths / share.attention_split
    # A gated block keeps gate, up, activation and product.
    values += 4 * (model.num_layers - moe_layers) * body.dense_width / mesh.tp
    values += 4 * moe_layers * body.shared_width / share.shared_split
    # Each choice keeps its input, its result and that result back in order, and the sender keeps another copy.
    pair = balance * (3 * model.hidden + 4 * model.width) + model.hidden * (mesh.ep > 1)
    return ACTIVE_BYTES * (values + moe_layers * model.top_k * pair / share.token_split)


def _token_bytes(mesh: Mesh, run: Run, share: Share, balance: Balance, recompute: bool) -> float:
    model, saved = run.model, saved_bytes(mesh, run, share, balance.mean)
    logits = run.body.vocabulary * _LOGIT_BYTES / (_LOSS_CHUNKS * mesh.tp if run.as_torchtitan else 1)
    one_layer = saved_bytes(mesh, run, share, balance.peak) / model.num_layers
    kept = model.num_layers * model.hidden * ACTIVE_BYTES / share.stream_split if recompute else saved
    # The logits are gone by the time that a layer is recomputed and its gradients take as much room again.
    return kept + max(logits, (1 + recompute) * one_layer)
