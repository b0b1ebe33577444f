"""Noticing layers and experts that a file numbers otherwise than its model does."""

from .arrays import Ints
from .errors import InputError
from .model import Model


def require_decoder_numbers(name: str, layer_ids: tuple[int, ...] | None, model: Model) -> None:
    """Most of such numbers are also real layers, so each would silently stand for a neighbour."""
    found, moe = tuple(sorted(layer_ids or ())), model.moe_layers
    if found in ((), moe, (*moe, *range(model.num_layers, model.num_layers + model.num_mtp_layers))):
        return
    if found in (tuple(layer + 1 for layer in moe), tuple(range(1, model.num_layers + 1))):
        cause, fix = "as if they were counted from 1", "Subtract 1 from each"
    elif found in (tuple(range(len(moe))), tuple(range(1, len(moe) + 1))):
        cause, fix = "as if only MoE layers were counted", "Number them as decoder layers, dense ones included"
    else:
        return
    raise InputError(
        f"{name}: its layers are {found[0]} to {found[-1]}, {cause}: those of {model.name} with experts are "
        f"{moe[0]} to {moe[-1]}. {fix}, or check --model"
    )


def implied_experts(name: str, ids: Ints) -> int:
    """How many experts a trace's `ids` show, where no model says."""
    highest = int(ids.max())
    # Models have an even number of experts, so ids from 0 end on an odd one.
    if highest % 2 == 0 and ids.min() == 1:
        raise InputError(
            f"{name}: its expert ids run from 1 to {highest}, so they may be counted from 1. "
            "If so, subtract 1 from each; otherwise give --model"
        )
    return highest + 1
