"""Hardware from a preset or a TOML file with the fields of `Hardware`, or of `Cluster`."""

import re
import tomllib
from pathlib import Path
from typing import Any, get_args

import msgspec

from ..core.choices import Meeting, Reduction, Routing
from ..core.cluster import Cluster
from ..core.errors import InputError, require_choice
from ..core.hardware import Hardware
from .documents import checking_fields
from .files import readable_name, reading
from .limits import MAX_HARDWARE_BYTES
from .presets import locate, suggestion

_CLUSTER_FIELDS = {"gpus_per_server", "network_bandwidth"}
_WITH_UNIT = re.compile(r"\s*[0-9.]+\s*[A-Za-zµ/]+\s*")
_UNITS = "Bandwidths are in GB/s, memory in GB, hop_latency in ns and other latencies in microseconds"
_CHOICES = {"meeting": get_args(Meeting), "reduction": get_args(Reduction), "routing": get_args(Routing)}


def read_hardware(preset_or_path: str | Path) -> Hardware:
    """An accelerator. Fields that the file leaves out keep their defaults, and the name defaults to the file's."""
    if isinstance(hardware := _read(preset_or_path), Cluster):
        raise InputError(f"{preset_or_path}: it is a GPU cluster, which holds replicas. Give --ranks and --slots")
    return hardware


def read_cluster(preset_or_path: str | Path) -> Cluster:
    """A GPU cluster, for replicas and training meshes."""
    if isinstance(cluster := _read(preset_or_path), Hardware):
        raise InputError(
            f"{preset_or_path}: it is an accelerator, which holds shards. Replicas need a GPU cluster, as meshes do: "
            f"h100-cluster, or a file that sets {' and '.join(sorted(_CLUSTER_FIELDS))}"
        )
    return cluster


def _read(preset_or_path: str | Path) -> Hardware | Cluster:
    if re.fullmatch(r"[a-zA-Z-]+:[0-9xX]+", str(preset_or_path)) and not Path(preset_or_path).exists():
        raise InputError(f"{preset_or_path}: it is a topology, not a preset or a file. Give it to --topology")
    path = locate(preset_or_path, "hardware")
    with reading(path, MAX_HARDWARE_BYTES) as file:
        text = file.read().decode("utf-8-sig")
        try:
            table = tomllib.loads(text)
        except ValueError as error:
            raise InputError(
                f'{error}. Write TOML, with text in quotes and no units: topology = "mesh:4x8", link_bandwidth = 50'
            ) from error
        with checking_fields():
            name = readable_name(Path(path.name.removesuffix(".gz")).stem)
            kind: Any = Cluster if _CLUSTER_FIELDS & set(map(_field_name, table)) else Hardware
            fields = {"name": name} | _fields(table, kind.__struct_fields__)
            if missing := [
                each.name for each in msgspec.structs.fields(kind) if each.required and each.name not in fields
            ]:
                raise InputError(
                    f"a GPU cluster also needs {', '.join(missing)}. Add {'them' if missing[1:] else 'it'}"
                )
            hardware: Hardware | Cluster = msgspec.convert(fields, kind, strict=False)
            return hardware


def _field_name(key: str) -> str:
    return re.sub(r"[\s-]+", "_", key.strip().lower())


def _fields(table: dict[str, Any], known: tuple[str, ...]) -> dict[str, Any]:
    if not table:
        raise InputError(f"it sets nothing. The fields are {', '.join(known)}")
    fields = {}
    for key, value in table.items():
        field = _field_name(key)
        if isinstance(value, dict):
            raise InputError(f"hardware files have no tables. Remove [{key}] and keep its fields")
        if field not in known:
            raise InputError(f"unknown field {key!r}. {suggestion(field, known)}The fields are {', '.join(known)}")
        if field in fields:
            raise InputError(f"{field} is set twice. Keep one")
        fields[field] = value.strip().lower() if isinstance(value, str) and field != "name" else value
        if field != "name" and isinstance(value, str) and _WITH_UNIT.fullmatch(value):
            raise InputError(f"{field} is {value!r:.40}. Write a plain number. {_UNITS}")
        if field in _CHOICES:  # msgspec would not list them.
            require_choice(field, fields[field], _CHOICES[field])
    return fields
