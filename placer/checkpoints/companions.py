"""Which of a checkpoint's other files belong in a copy whose weights have changed."""

import re
from pathlib import Path

from .folder import INDEX, Checkpoint

# Weights or optimiser state in any format, and their indexes, would keep the old expert ids.
_WEIGHTS = re.compile(
    r".*\.(safetensors|bin|pt|pth|ckpt|distcp|gguf|ggml|h5|keras|msgpack|np[yz]|onnx(_data|\.data)?|ot|pb|pkl"
    r"|nemo|engine|tflite|pdparams)(\.index\.json)?",
    re.IGNORECASE,
)
_MAX_COMPANION_BYTES = 128 << 20  # Several times the largest tokenizer. Anything larger is taken for weights.


def sort_companions(checkpoint: Checkpoint) -> tuple[list[Path], list[str]]:
    """The files to copy, relative to the folder, and the names of the files and subfolders to leave out.

    Hidden entries such as .git describe the source, and are in neither list.
    """
    copied: list[Path] = []
    left_out = []
    weights = {file.path for file in checkpoint.files}
    for entry in sorted(checkpoint.folder.iterdir()):
        if entry in weights or entry.name.startswith("."):
            continue
        # A subfolder with weights, such as gpt-oss's original/, is another checkpoint and goes as a whole.
        files = sorted(path for path in entry.rglob("*") if not path.is_dir()) if entry.is_dir() else [entry]
        if entry.name == INDEX or all(map(_is_companion, files)):
            copied += (path.relative_to(checkpoint.folder) for path in files)
        else:
            left_out.append(entry.name + "/" * entry.is_dir())
    return copied, left_out


def _is_companion(path: Path) -> bool:
    return path.is_file() and not _WEIGHTS.fullmatch(path.name) and path.stat().st_size <= _MAX_COMPANION_BYTES
