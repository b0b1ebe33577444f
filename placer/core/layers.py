"""Matching the layers of a workload with a model's."""

from collections.abc import Sequence

from .errors import InputError
from .model import Model


def mismatch(name: str, model: Model, problem: str) -> InputError:
    return InputError(
        f"{name}: it does not match {model.name}: {problem}. Check --model, and that all files are of one model"
    )


def find_rows(
    name: str, layer_ids: tuple[int, ...] | None, num_rows: int, model: Model, wanted: Sequence[int]
) -> list[int]:
    """The row that holds each of the `wanted` decoder layers. Unnamed rows are all layers, or the MoE layers."""
    moe = model.moe_layers
    if layer_ids is None:
        if num_rows not in (len(moe), model.num_layers):
            problem = f"it has {num_rows} layers, and the model {model.num_layers}, of which {len(moe)} are MoE"
            raise mismatch(name, model, problem)
        layer_ids = moe if num_rows == len(moe) else tuple(range(num_rows))
    elif not 0 <= min(layer_ids) <= max(layer_ids) < model.num_layers + model.num_mtp_layers:
        problem = f"its layers are {min(layer_ids)} to {max(layer_ids)}"
        raise mismatch(name, model, f"{problem}, and the model's are 0 to {model.num_layers - 1}")
    if missing := sorted(set(wanted) - set(layer_ids)):
        raise InputError(
            f"{name}: it lacks {len(missing)} of the {len(wanted)} MoE layers needed for {model.name}, starting with "
            f"layer {missing[0]}. Check --model and the file, or name its layers with --layers"
        )
    return [layer_ids.index(layer) for layer in wanted]
