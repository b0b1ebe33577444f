"""What a batch found: summary.json for programs, and summary.csv for spreadsheets."""

import csv
import re
from io import StringIO
from pathlib import Path
from typing import Annotated, Final, Literal, get_args

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict

from ..core.choices import Accounting, Basis
from ..core.errors import InputError
from ..core.version import VERSION
from .documents import decode_json, require_known
from .files import reading, utf8_bytes, write_whole
from .limits import MAX_PLAN_BYTES

JSON_NAME, CSV_NAME = "summary.json", "summary.csv"
FORMAT: Final = "placer-batch"
_VERSION = 1

Axis = Literal["topology", "tflops", "link_bandwidth", "batch", "slots"]
AXES: tuple[Axis, ...] = get_args(Axis)
_Figure = Annotated[float, Meta(ge=-1e18, le=1e18)]  # Bounds also keep out "nan" and "inf", which are read as floats.


class Setting(Struct, frozen=True, kw_only=True):
    """A job's value on every axis that can be swept. None where it has none, or leaves it to the input."""

    topology: str | None = None
    tflops: _Figure | None = None
    link_bandwidth: _Figure | None = None
    batch: int | None = None
    slots: int | None = None


class Baseline(Struct, frozen=True, kw_only=True):
    """`gain` is the share of the baseline's `value` that the plan saves on the same batches."""

    name: str
    label: str
    value: _Figure
    gain: _Figure
    gain_error: _Figure | None
    fits: bool = True


class Result(Struct, frozen=True, kw_only=True):
    """A plan's figures. Lower values are better, and errors are two standard errors.

    `value` is modelled microseconds per layer ("us"), or the busiest rank's tokens over the mean rank's ("balance").
    """

    model: str | None
    basis: Basis
    unit: Literal["us", "balance"]
    value: _Figure
    error: _Figure | None
    floor: _Figure | None
    compute_us: _Figure | None = None
    traffic_us: _Figure | None = None
    balance: _Figure | None = None
    fullest_node_gb: _Figure | None = None
    baselines: tuple[Baseline, ...]

    @property
    def best_baseline(self) -> Baseline | None:
        """The best that fits in memory."""
        return min((each for each in self.baselines if each.fits), key=lambda each: each.value, default=None)


class Entry(Struct, frozen=True, kw_only=True):
    """One job. `input` is relative to the folder of traces, and `plan` to the summary's folder.

    Only a solved job has a `plan` and a `result`, and only a failed one a `message`.
    """

    input: str
    setting: Setting
    status: Literal["solved", "failed", "pending"]
    plan: str | None = None
    result: Result | None = None
    message: str | None = None


class Summary(Struct, frozen=True, kw_only=True):
    """`jobs` is in the order of the inputs, and for each in the order of the sweep. `swept` names what varies."""

    format: str = FORMAT
    version: int = _VERSION
    placer_version: str = VERSION
    kind: Literal["shards", "replicas"]
    accounting: Accounting | None = None  # For shards.
    swept: tuple[Axis, ...]
    jobs: tuple[Entry, ...]


def read_summary(path: str | Path) -> Summary:
    """Read a summary.json, or that of a batch's output folder."""
    if Path(path).is_dir():
        if not Path(path, JSON_NAME).exists():
            raise InputError(f"{path}: it has no {JSON_NAME}. Name the output folder of `placer batch`")
        path = Path(path, JSON_NAME)
    with reading(path, MAX_PLAN_BYTES) as file:
        data = utf8_bytes(file)
        require_known(data, FORMAT, _VERSION, "summary", "`placer batch` writes one")
        return decode_json(data, Summary)


def write_summary(summary: Summary, folder: str | Path) -> None:
    """Write both files, each whole or not at all."""
    write_whole(Path(folder, JSON_NAME), msgspec.json.format(msgspec.json.encode(summary)) + b"\n")
    write_whole(Path(folder, CSV_NAME), _to_csv(summary))


def _to_csv(summary: Summary) -> bytes:
    rows = [_cells(entry) | {"accounting": summary.accounting} for entry in summary.jobs]
    figures = [name for name in Result.__struct_fields__ if name != "baselines"]
    baselines = dict.fromkeys(name for row in rows for name in row if name.startswith("value_"))
    gains = ["best_baseline", "gain", "gain_error"]
    columns = ["input", *AXES, "accounting", "status", *figures, *gains, *baselines, "plan", "message"]
    text = StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    writer.writerows([_as_text(row.get(name)) for name in columns] for row in rows)
    return text.getvalue().encode()


def _cells(entry: Entry) -> dict[str, object]:
    cells = asdict(entry) | asdict(entry.setting)
    if result := entry.result:
        cells |= asdict(result) | {f"value_{each.name.replace('-', '_')}": each.value for each in result.baselines}
        if best := result.best_baseline:
            cells |= {"best_baseline": best.name, "gain": best.gain, "gain_error": best.gain_error}
    return cells


# Where the list separator is a semicolon or a tab, a spreadsheet also starts a cell after one, whatever the quotes.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[-=+@])""")


def _as_text(cell: object) -> object:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    return _FORMULA.sub(r"\1'", cell) if isinstance(cell, str) else cell
