"""Hardware from a preset or a TOML file with the fields of `Hardware`."""

import re
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from ..core.errors import InputError
from ..core.hardware import Hardware
from .documents import checking_fields
from .files import reading
from .limits import MAX_SETTINGS_BYTES
from .presets import locate, presets, suggestion


def hardware_presets() -> list[str]:
    return list(presets("hardware"))


def read_hardware(preset_or_path: str | Path) -> Hardware:
    """Fields that the file leaves out keep their defaults, and the name defaults to the file's."""
    path = locate(preset_or_path, "hardware")
    with reading(path, MAX_SETTINGS_BYTES) as file:
        text = file.read().decode("utf-8-sig")
        try:
            table = tomllib.loads(text)
        except ValueError as error:
            raise InputError(f'{error}. Write TOML, such as topology = "mesh:4x8"') from error
        with checking_fields():
            name = Path(path.name.removesuffix(".gz")).stem
            return msgspec.convert({"name": name} | _fields(table), Hardware, strict=False)


def _fields(table: dict[str, Any]) -> dict[str, Any]:
    known = Hardware.__struct_fields__
    if not table:
        raise InputError(f"it sets nothing. The fields are {', '.join(known)}")
    fields = {}
    for key, value in table.items():
        field = re.sub(r"[\s-]+", "_", key.strip().lower())
        if isinstance(value, dict):
            raise InputError(f"hardware files have no tables. Remove [{key}] and keep its fields")
        if field not in known:
            raise InputError(f"unknown field {key!r}. {suggestion(field, known)}The fields are {', '.join(known)}")
        if field in fields:
            raise InputError(f"{field} is set twice. Keep one")
        fields[field] = value.strip().lower() if isinstance(value, str) and field != "name" else value
    return fields
