"""A Hugging Face checkpoint on disk: its model, and the safetensors files that a runtime would load."""

import shlex
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ..core.errors import InputError
from ..core.model import Model
from ..formats.documents import decode_json
from ..formats.files import reading, utf8_bytes
from ..formats.limits import MAX_INDEX_BYTES
from ..formats.models import read_model
from .tensor_files import StoredTensor, TensorFile, read_header

CONFIG = "config.json"
INDEX = "model.safetensors.index.json"
_SINGLE_FILE = "model.safetensors"


class _Index(msgspec.Struct):
    weight_map: dict[str, str]  # Tensor name to file name.


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    model: Model
    files: tuple[TensorFile, ...]
    tensors: dict[str, StoredTensor]


def read_checkpoint(path: str | Path) -> Checkpoint:
    """Read the configuration and the files' headers, but no weights."""
    folder = Path(path)
    if not folder.exists():
        raise InputError(
            f"{folder}: there is no such folder. For a model on huggingface.co, "
            f"`hf download {shlex.quote(str(folder))}` fetches it and prints its folder"
        )
    if folder.is_file() and folder.suffix == ".json" and folder.name not in (CONFIG, INDEX):
        raise InputError(f"{folder}: it is not a checkpoint's folder. CHECKPOINT comes before PLAN")
    if not (folder / CONFIG).is_file():
        raise InputError(f"{folder}: it is not a checkpoint. Name the folder that holds {CONFIG} and the weights")
    if (folder / "adapter_config.json").exists():
        raise InputError(f"{folder}: it has an adapter, which changes the experts. Merge that into the weights first")
    model = read_model(folder / CONFIG)
    listed = _read_index(folder)
    files = tuple(read_header(folder / name) for name in sorted(set(listed.values())) or [_SINGLE_FILE])
    tensors: dict[str, StoredTensor] = {}
    for tensor in (tensor for file in files for tensor in file.tensors):
        if (first := tensors.setdefault(tensor.name, tensor)) is not tensor:
            raise InputError(f"{tensor.path}: {tensor.name} is also in {first.path.name}. Save the checkpoint again")
    if missing := listed.keys() - tensors.keys():
        raise InputError(
            f"{folder / INDEX}: it lists {min(missing):.200}, which no file has. Download the checkpoint again"
        )
    return Checkpoint(folder, model, files, tensors)


def _read_index(folder: Path) -> dict[str, str]:
    """Each tensor's file name, or nothing if the weights are in one file."""
    has_index, has_single = (folder / INDEX).exists(), (folder / _SINGLE_FILE).exists()
    if not has_index:
        if not has_single:
            raise InputError(
                f"{folder}: it has neither {_SINGLE_FILE} nor {INDEX}. "
                "Finish the download, or convert the weights with Transformers' save_pretrained"
            )
        return {}
    with reading(folder / INDEX, MAX_INDEX_BYTES) as file:
        listed = decode_json(utf8_bytes(file), _Index).weight_map
        names = set(listed.values())
        if elsewhere := [name for name in names if Path(name).name != name or "\0" in name]:
            raise InputError(
                f"it lists {min(elsewhere):.200}, but weights must lie beside it. Save the checkpoint again"
            )
        if has_single and _SINGLE_FILE not in names:
            raise InputError(f"it does not list {_SINGLE_FILE}, so there are two sets of weights. Remove the stale one")
    return listed
