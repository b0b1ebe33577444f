"""The HD-MoE authors' placements: a folder with one .npz for each MoE layer."""

import re
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.arrays import Floats, Ints
from ...core.errors import InputError
from ...core.hardware import Hardware
from ...core.model import Model
from ...core.options import Options
from ...core.plan import Plan
from ...core.shards import Shards
from ..arrays import read_npz
from ..files import blame, reading
from ..limits import MAX_PLAN_BYTES

_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
_FILE_NAME = re.compile(rf"({_NUMBER})_TFLOPS_({_NUMBER})_GBPS.*_in_layer_([0-9]+)\.npz$", re.IGNORECASE)
_EXAMPLE = "arrays_5.0_TFLOPS_50.0_GBPS_in_layer_0.npz"
_LEAST_SHARE = 1e-9  # Anything less is the LP solver's noise.


def read_folder(folder: Path, model: Model | None) -> Plan:
    # Hidden files are skipped because macOS leaves a `._` twin beside each file that it copies.
    names = [name for path in sorted(folder.glob("[!.]*")) if (name := _FILE_NAME.search(path.name))]
    if not names:
        raise InputError(f"{folder}: it has no files named like {_EXAMPLE}. Name a placement file instead")
    if model is None:
        raise InputError(f"{folder}: HD-MoE placements do not name their model. Give --model")
    layers: dict[int, Shards] = {}
    hardware = None
    for name in names:
        with reading(folder / name.string, MAX_PLAN_BYTES) as file:
            arrays = read_npz(file, MAX_PLAN_BYTES, ["arr1", "arr2"])
            position, mapping = int(name[3]), arrays["arr2"]
            nodes = _physical_nodes(mapping)
            shares = _layer_shares(arrays["arr1"], position, model, len(nodes))
            setting = Hardware(
                name="hd-moe",
                topology=f"mesh:{mapping.shape[1]}x{mapping.shape[2]}",
                tflops=float(name[1]),
                link_bandwidth=float(name[2]),
            )
            layer = model.moe_layers[position]
            if layer in layers or hardware not in (None, setting):
                raise InputError("the folder mixes several placements. Keep each in a folder of its own")
            layers[layer], hardware = _to_shards(shares, nodes, model.width), setting
    with blame(folder):
        options = Options(accounting="hd-moe")
        return Plan(dict(sorted(layers.items())), model, hardware, options, placer_version="")


def encode_layer(shards: Shards, order: Ints, layer: int, model: Model, hardware: Hardware) -> tuple[str, bytes]:
    """One layer's file name and content. `order` [nodes] is the physical node of each logical one."""
    position, num_nodes = model.moe_layers.index(layer), len(order)
    shares = np.zeros((len(model.moe_layers), model.num_experts, num_nodes))
    shares[position] = shards.columns(num_nodes)[:, order] / model.width
    mapping = np.eye(num_nodes, dtype=np.int64)[order].reshape(num_nodes, *hardware.network.shape)
    file = BytesIO()
    np.savez_compressed(file, arr1=shares, arr2=mapping)
    return f"arrays_{speeds(hardware)}_in_layer_{position}.npz", file.getvalue()


def speeds(hardware: Hardware) -> str:
    """As the authors write them in the names of files and folders."""
    rates = (hardware.tflops, hardware.link_bandwidth)
    return "{}_TFLOPS_{}_GBPS".format(*(np.format_float_positional(float(rate), trim="0") for rate in rates))


def _physical_nodes(mapping: NDArray[Any]) -> Ints:
    """Turn a one-hot mapping [logical nodes, rows, columns] into each logical node's physical node."""
    if mapping.ndim == 3 and mapping.size and mapping.dtype.kind in "biuf":
        placed = mapping.reshape(len(mapping), -1) > 0.5
        if (placed.sum(axis=0) == 1).all() and (placed.sum(axis=1) == 1).all():
            nodes: Ints = placed.argmax(axis=1)
            return nodes
    raise InputError(
        "arr2 must give every node its own place, one-hot as [nodes, rows, columns]. "
        "The authors' compute-balanced baseline does not: use `placer solve --strategy hybrid` for that"
    )


def _layer_shares(all_shares: NDArray[Any], position: int, model: Model, num_nodes: int) -> Floats:
    """One layer's shares, [experts, logical nodes]. `position` counts MoE layers only."""
    expected = (len(model.moe_layers), model.num_experts, num_nodes)
    if all_shares.shape[1:] != expected[1:] or all_shares.dtype.kind not in "biuf":
        raise InputError(
            f"arr1 has the shape {all_shares.shape}, but {model.name} needs numbers of shape {expected}. Check --model"
        )
    if position >= min(len(all_shares), len(model.moe_layers)):
        raise InputError(f"MoE layer {position} is past the end of arr1 or of {model.name}. Check --model")
    shares: Floats = np.where(all_shares[position] > _LEAST_SHARE, all_shares[position], 0.0)
    totals = shares.sum(axis=1)
    if (wrong := abs(totals - 1) > 1e-3).any():
        raise InputError(
            f"expert {wrong.argmax()}'s shares add up to {totals[wrong.argmax()]:g}, not 1. "
            "Check the layer number in the file's name"
        )
    return shares


def _to_shards(shares: Floats, nodes: Ints, width: int) -> Shards:
    """An expert's leader is its first holder in logical order, as in the authors' simulator."""
    columns = np.zeros(shares.shape, np.int64)
    columns[:, nodes] = [_whole_columns(row, width) for row in shares]
    return Shards.from_tiles(columns, nodes[(shares > 0).argmax(axis=1)], 1, width)


def _whole_columns(shares: Floats, width: int) -> Ints:
    """Round one expert's shares [nodes]. Every holder keeps a column, since each one causes traffic."""
    holders = shares > 0
    if holders.sum() > width:
        raise InputError(f"an expert has more holders than its {width} columns. Check --model")
    exact = shares / shares.sum() * width
    columns: Ints = np.maximum(np.rint(exact).astype(np.int64), holders)
    while excess := columns.sum() - width:
        step = np.sign(excess)
        adjustable = holders & (columns - step > 0)
        columns[np.where(adjustable, step * (columns - exact), -np.inf).argmax()] -= step
    return columns
