import csv
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from placer import InputError
from placer.formats.summary import Baseline, Entry, Result, Setting, Summary, read_summary, write_summary


def summary_of(name):
    baselines = (
        Baseline(name="tp", label="TP", value=5.0, gain=-1.0, gain_error=0.1, fits=False),
        Baseline(name="balanced-ep", label="Balanced EP", value=8.0, gain=-0.25, gain_error=None),
        Baseline(name="ep", label="EP", value=20.0, gain=0.5, gain_error=0.1),
    )
    result = Result(model=name, basis="held-out", unit="us", value=10.0, error=0.5, floor=4.0, baselines=baselines)
    jobs = (
        Entry(input=name, setting=Setting(tflops=2.5), status="solved", plan=f"plans/{name}", result=result),
        Entry(input=name, setting=Setting(tflops=5.0), status="failed", message=name),
    )
    return Summary(kind="shards", swept=("tflops",), jobs=jobs)


def rows_of(folder, delimiter=","):
    with (folder / "summary.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter=delimiter))


def test_both_files_hold_the_figures(tmp_path):
    summary = summary_of('café, "a".npz')
    write_summary(summary, tmp_path)
    assert read_summary(tmp_path) == read_summary(tmp_path / "summary.json") == summary
    header, *rows = rows_of(tmp_path)
    solved, failed = (dict(zip(header, row, strict=True)) for row in rows)
    # TP is faster, but does not fit. A loss stays a number.
    assert [solved[name] for name in ("input", "best_baseline", "gain", "value_balanced_ep", "value_tp")] == [
        'café, "a".npz', "balanced-ep", "-0.25", "8.0", "5.0",
    ]  # fmt: skip
    assert (failed["tflops"], failed["status"], failed["value"]) == ("5.0", "failed", "")


@given(st.text('=+-@;,\t\r\n "a', min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_no_cell_is_a_formula_whatever_the_spreadsheet_splits_on(tmp_path_factory, name, delimiter):
    folder = tmp_path_factory.mktemp("summary")
    write_summary(summary_of(name), folder)
    cells = [cell for row in rows_of(folder, delimiter) for cell in row]
    assert [cell for cell in cells if re.match(r"\s*[-=+@]", cell) and cell != "-0.25"] == []
    assert rows_of(folder)[1][0].replace("'", "") == name


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (None, "it has no summary.json"),
        ('{"jobs": []}', "it is not a summary"),
        ('{"format": "placer-batch", "version": 2}', "Upgrade placer"),
        ('{"format": "placer-batch", "kind": "shards", "swept": ["seed"], "jobs": []}', r"swept\[0\]"),
    ],
)
def test_other_files_are_refused(tmp_path, content, complaint):
    if content:
        (tmp_path / "summary.json").write_text(content)
    with pytest.raises(InputError, match=complaint):
        read_summary(tmp_path)
