"""What a file that nobody named is to a batch.

A damaged trace must fail rather than be passed over, and notes, logs and settings must not fail. So the content
decides, and where it is in no known format, the suffix does.
"""

import json
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal
from zipfile import BadZipFile, ZipFile

from ...core.errors import InputError
from ...formats import dumps, traces
from ...formats.dumps import routed_experts, sglang_recorder, tensorrt_llm, vllm_counts
from ...formats.limits import MAX_TRACE_BYTES
from ...formats.opened import HEAD_BYTES, Opened, opened
from ...formats.runtimes import is_placement
from ...formats.tables.columns import is_header
from ...formats.traces import hd_moe, json_lines, npz
from ...formats.workloads import read_workload

_TRACE_SUFFIXES = {".npz", ".npy", ".pt", ".json", ".jsonl", ".ndjson", ".csv", ".tsv"}
# Prose and code may quote a trace, and archives are dear to open.
_NEVER = {".md", ".rst", ".html", ".log", ".py", ".sh", ".ipynb", ".toml", ".yaml", ".yml", ".tar", ".tgz"}

_HD_MOE = re.compile(rb'\s*\{\s*"(?i:[\slayer_])*[0-9.]+\s*"\s*:\s*\[|(?s:.*)"(?:selected|predict)_experts"\s*:\s*\{')
_JSON_KEY = re.compile(r'"([^"]{1,40})"\s*:')
_ROUTED = re.compile(rb'"routed_experts"\s*:\s*"[^"]')
_DP_RANK = re.compile(r"dp[0-9]+", re.IGNORECASE)


@dataclass(frozen=True)
class Role:
    """A `part` is one rank's file of a dump. A server's saved `responses` may be many to a file, or one `response`."""

    kind: Literal["workload", "part", "response", "responses", "damaged", "other"]
    reason: str = ""


_WORKLOAD, _PART = Role("workload"), Role("part")
_PLAN, _UNKNOWN = Role("other", "a plan"), Role("other", "not a trace")


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def role_of(path: Path) -> Role:
    named_as_trace = suffix_of(path) in _TRACE_SUFFIXES
    if suffix_of(path) in _NEVER or (path.exists() and not path.is_file()):  # Opening a pipe would block.
        return _UNKNOWN
    if tensorrt_llm.matches([path]) and (path.suffix != ".json" or any(path.parent.glob("rank*.safetensors"))):
        return _PART
    try:
        with opened(path, MAX_TRACE_BYTES) as source:
            role = _by_content(source, path)
        if role is None and named_as_trace:
            read_workload(path)  # For its complaint.
    except InputError as error:
        return Role("damaged", str(error)) if named_as_trace else _UNKNOWN
    except Exception:  # No file may stop the batch. If it is a job, it meets the same fault there.
        role = None
    return role or (_WORKLOAD if named_as_trace else _UNKNOWN)


def _by_content(source: Opened, path: Path) -> Role | None:
    if is_placement(source) or {"arr1", "arr2"} <= source.members:
        return _PLAN
    if tensorrt_llm.is_part(source) and tensorrt_llm.matches([path]):
        return _PART
    dump_format = dumps.find_format(source)
    if dump_format is sglang_recorder:
        return _by_keys(source) or (_WORKLOAD if suffix_of(path) == ".pt" else _UNKNOWN)
    if dump_format is vllm_counts:
        return _PART if "dp_rank" in source.members or _DP_RANK.search(path.name) else _WORKLOAD
    if dump_format is routed_experts:
        found = len(list(islice(_ROUTED.finditer(source.file.read()), 2)))
        return Role("responses" if found > 1 else "response")
    trace_format = traces.find_format(source)
    if dump_format or trace_format not in (None, hd_moe, json_lines, npz):
        return _WORKLOAD
    # The other readers take any JSON object, JSON Lines or archive, in order to say what it lacks.
    keys = list(set(_JSON_KEY.findall(source.head.decode(errors="replace"))))
    if is_header(keys, least=2 if trace_format is json_lines else 3):
        return _WORKLOAD
    if "topk_ids" in source.members or _HD_MOE.match(source.head):
        return _WORKLOAD
    return _UNKNOWN if source.is_json and _is_sound_json(source.head) else None


def _by_keys(source: Opened) -> Role | None:
    """Tell .pt files apart by the names in their pickles, as loading them takes PyTorch and time."""
    try:
        with ZipFile(source.file) as archive:
            name = next(name for name in archive.namelist() if name.lower().endswith("/data.pkl"))
            with archive.open(name) as pickled:
                head = pickled.read(HEAD_BYTES)
    except (BadZipFile, RuntimeError, StopIteration):
        return None
    if b"logical_count" in head:
        return _WORKLOAD
    if b"records" in head:
        return _PART
    return _PLAN if b"physical_to_logical_map" in head else None


def _is_sound_json(head: bytes) -> bool:
    """Whether it starts with a whole JSON value, or with one too long to tell."""
    try:
        json.JSONDecoder().raw_decode(head.decode(errors="replace").lstrip())
    except ValueError:
        return len(head) > HEAD_BYTES - 4  # A byte-order mark may have been cut off.
    return True
