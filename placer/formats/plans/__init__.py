"""Placements: our JSON file, and the HD-MoE authors' folders."""

from pathlib import Path

from ...core.plan import Plan
from ...core.replicas import ReplicaPlan
from ..models import ModelLike, as_model
from .hd_moe import read_folder
from .placement import encode_plan, read_file, write_plan

__all__ = ["encode_plan", "read_plan", "write_plan"]


def read_plan(path: str | Path, model: ModelLike | None = None) -> Plan | ReplicaPlan:
    """Read a placement. `model` serves where the placement names none, and a folder needs it."""
    model = as_model(model)
    return read_folder(Path(path), model) if Path(path).is_dir() else read_file(path, model)
