"""Settings files that ship with placer, found by name."""

import os
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.resources import files
from pathlib import Path

from ..core.errors import InputError

SAMPLES = {"sample": "granite", "sample-scores": "granite-scores"}


def presets(folder: str, suffix: str = ".*") -> dict[str, Path]:
    """The files of one folder of the data package, by preset name."""
    paths = Path(str(files("placer_data")), folder).glob(f"[!.]*{suffix}")
    return {path.stem: path for path in sorted(paths)}


def locate(preset_or_path: str | Path, folder: str) -> Path:
    """A string that names a preset means the preset, whatever is in the working directory."""
    known, name = presets(folder), str(preset_or_path).lower()
    exists = bool(name) and os.access(preset_or_path, os.F_OK)
    if name in known and not (exists and isinstance(preset_or_path, Path)):
        return known[name]
    if not exists:
        raise InputError(
            f"{preset_or_path}: there is no such file or preset. "
            f"{suggestion(Path(name).name, known)}The presets are {', '.join(known)}"
        )
    return Path(preset_or_path)


def sample_path(name: str | Path) -> Path | None:
    """The bundled trace of that name, unless there is such a file."""
    is_sample = str(name) in SAMPLES and not Path(name).is_file()
    return presets("samples", ".npz")[SAMPLES[str(name)]] if is_sample else None


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing."""
    nearest = get_close_matches(name, list(known), n=1, cutoff=0.5)
    return f"Did you mean {nearest[0]}? " if nearest else ""
