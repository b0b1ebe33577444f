"""Find a decoder layer's MoE block among a checkpoint's tensors, and tell what each of its tensors is."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..core.errors import InputError
from .folder import Checkpoint
from .tensor_files import StoredTensor

_IN_LAYER = re.compile(r"(?P<stack>(?:.+?\.)??layers)\.(?P<layer>[0-9]{1,9})\.(?P<module>[^.]+)\.?(?P<part>.*)")
_NUMBERED = re.compile(r"\.\d+\.")
_MTP = re.compile(r"mtp|nextn")
_OF_ONE_EXPERT = re.compile(r"experts\.(0|[1-9][0-9]{0,8})\.(.+)")
_STACKED = re.compile(r"experts\.(.+)|((?:input|output)_linear\..+)")
_ROUTER = re.compile(r"(?:gate|router)\.(?:layer\.|wg\.|gate\.)?([^.]+)|(e_score_correction_bias|expert_bias)")
_SHARED = re.compile(r"shared_(?:experts?|expert_gate|mlp)(?:\..+)?")
_HINTS_AT_ROUTING = re.compile(r"(?!.*(?:shared|norm)).*(?:expert|router|moe).*")


@dataclass(frozen=True)
class Block:
    """The tensors that depend on expert ids. Keys are the ends of their names, as in `down_proj.weight`."""

    router: dict[str, StoredTensor] = field(default_factory=dict)
    stacked: dict[str, StoredTensor] = field(default_factory=dict)  # One tensor for all experts.
    separate: dict[int, dict[str, StoredTensor]] = field(default_factory=dict)  # By expert id.
    unknown: list[StoredTensor] = field(default_factory=list)


def find_blocks(checkpoint: Checkpoint, layers: Iterable[int]) -> dict[int, Block]:
    """The blocks of these decoder layers. Shared experts and MTP layers are no part of them."""
    by_layer = defaultdict(list)
    for name in checkpoint.tensors:
        if (match := _IN_LAYER.fullmatch(name)) and not _MTP.search(match["stack"]):
            by_layer[int(match["layer"])].append(match)
    return {layer: _block(checkpoint, layer, by_layer[layer]) for layer in layers}


def stray_tensors(checkpoint: Checkpoint) -> list[StoredTensor]:
    """Tensors that are named for experts or routing but belong to no numbered layer, so may serve all layers."""
    return [
        tensor
        for name, tensor in checkpoint.tensors.items()
        if not _NUMBERED.search(name) and not _MTP.search(name) and _HINTS_AT_ROUTING.fullmatch(name)
    ]


def _block(checkpoint: Checkpoint, layer: int, names: list[re.Match[str]]) -> Block:
    homes = {(name["stack"], name["module"]) for name in names if _STACKED.fullmatch(name["part"])}
    homes = {home for home in homes if not _SHARED.fullmatch(home[1])}
    if len(homes) != 1:
        raise InputError(
            f"layer {layer} has {len(homes) or 'no'} sets of tensors named like layers.{layer}.mlp.experts, "
            "and needs one. Use a complete checkpoint of a family listed in docs/permute.md"
        )
    ((stack, module),) = homes
    block = Block()
    for name in (name for name in names if name["stack"] == stack):
        tensor, part = checkpoint.tensors[name.string], name["part"]
        if name["module"] != module:
            if _HINTS_AT_ROUTING.fullmatch(f"{name['module']}.{part}"):
                block.unknown.append(tensor)
        elif match := _OF_ONE_EXPERT.fullmatch(part):
            block.separate.setdefault(int(match[1]), {})[match[2]] = tensor
        elif match := _STACKED.fullmatch(part):
            block.stacked[match[1] or match[2]] = tensor
        elif (match := _ROUTER.fullmatch(part)) and (key := match[1] or match[2]) not in block.router:
            block.router[key] = tensor
        elif not _SHARED.fullmatch(part):
            block.unknown.append(tensor)
    num_experts = checkpoint.model.num_experts
    if block.separate and (odd := block.separate.keys() ^ set(range(num_experts))):
        raise InputError(
            f"layer {layer} {'lacks' if min(odd) < num_experts else 'has an'} expert {min(odd)}, "
            f"but config.json says that there are {num_experts}. Use a complete checkpoint with its own config.json"
        )
    return block
