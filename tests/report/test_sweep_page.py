from pathlib import Path

import plotly.graph_objects as go
import pytest

import placer
from placer.formats.summary import Baseline, Entry, Result, Setting, Summary, read_summary, write_summary

from .pages import HOSTILE, Report, traces


def job(name, value, basis="held-out", **setting):
    """A job whose best baseline that fits takes a quarter longer."""
    baselines = (
        Baseline(name="tp", label="TP", value=1.25 * value, gain=0.2, gain_error=0.01),
        Baseline(name="ep", label="EP", value=value / 2, gain=-1, gain_error=0.01, fits=False),
    )
    result = Result(
        model="tiny", basis=basis, unit="us", value=value, error=0.5, floor=1, compute_us=2, baselines=baselines
    )
    return Entry(input=name, setting=Setting(**setting), status="solved", plan="plan.json", result=result)


def drawn(folder, swept, *jobs):
    write_summary(Summary(kind="shards", accounting="physical", swept=swept, jobs=jobs), folder)
    assert placer.write_report(folder, output=folder / "sweep.html").jobs == jobs
    page = Report(folder / "sweep.html")
    for view in page.views.values() or [{}]:
        assert page.charts == {*page.figures, *view}
        for figure in (page.figures | view).values():
            go.Figure(figure)
    return page


def test_each_setting_has_a_line_for_each_of_the_others(tmp_path):
    jobs = [
        job(name, scale * nodes / speed, basis, topology=f"mesh:1x{nodes}", tflops=speed, batch=128)
        for name, scale, basis in (("a", 10, "held-out"), ("b", 100, "in-sample"))
        for nodes in (2, 4)
        for speed in (5, 1)
    ]
    page = drawn(tmp_path, ("topology", "tflops"), *jobs)
    (plan,), (rival,) = (traces(page.views[2]["by-tflops"], name=f"mesh:1x4{end}") for end in ("", ", best baseline"))
    assert (plan["x"], plan["y"], rival["y"]) == ([1, 5], [400, 80], [500, 100])
    (plan,) = traces(page.views[1]["by-topology"], name="5 TFLOPS")
    assert (plan["x"], plan["y"]) == (["mesh:1x2", "mesh:1x4"], [4, 8])
    assert page.figures["gains"]["data"][0]["z"] == [[20, 20]] * 4
    assert "physical accounting; held-out" in page.views[1]["settings"]["layout"]["title"]["text"]
    assert "IN-SAMPLE" in page.views[2]["settings"]["layout"]["title"]["text"]
    assert "Every job: batch 128." in page.text


def test_without_a_sweep_the_inputs_are_compared(tmp_path):
    failed = Entry(input="c", setting=Setting(), status="failed", message=HOSTILE)
    page = drawn(
        tmp_path, (), job("a", 10), job("<b>", 30), failed, Entry(input="d", setting=Setting(), status="pending")
    )
    assert traces(page.figures["inputs"], name="Plan")[0]["x"] == [10, 30]
    assert page.figures["inputs"]["layout"]["yaxis"]["ticktext"] == ["a", "&lt;b&gt;"]
    assert page.rows[1:3] == [
        [name, "held-out", "TP", *values, "20.0% ± 1.0"]
        for name, *values in (("a", "10.0", "12.5"), ("<b>", "30.0", "37.5"))
    ]
    assert "jobs solved, 1 failed, 1 pending" in page.text
    assert f"Failed, c: {HOSTILE}" in page.text


def test_a_batch_without_results_still_lists_its_jobs(tmp_path):
    page = drawn(
        tmp_path, ("batch",), Entry(input="a", setting=Setting(batch=8), status="failed", message="it is empty")
    )
    assert not page.charts
    assert page.rows[1][:3] == ["a", "batch 8", "failed"]


def test_a_real_batch_is_drawn(placer_command, make_model, make_trace):
    Path("traces").mkdir()
    placer.write_trace(make_trace(make_model(num_experts=8)), "traces/chat.npz")
    placer_command(
        "batch", "traces", "-o", "out", "--ranks", 4, "--slots", 8, "--slots", 12, "--effort", "quick", "--jobs", 1
    )
    placer_command("report", "out", "-o", "sweep.html")
    (line,) = traces(Report("sweep.html").views[1]["by-slots"], name="Plan")
    assert (line["x"], line["y"]) == ([8, 12], [each.result.value for each in read_summary("out").jobs])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (". sample -o sweep.html", "no inputs"),
        (". --batch 4 -o sweep.html", "no options"),
        ("summary.json -o summary.json", "also an input"),
        (". -o summary.csv", "End its name in .html"),
        (".. -o sweep.html", "has a summary.json"),
    ],
)
def test_what_would_have_no_effect_or_lose_results_is_refused(placer_command, tmp_path, arguments, message):
    write_summary(Summary(kind="shards", swept=(), jobs=(job("a", 10),)), tmp_path)
    assert message in placer_command("report", *arguments.split(), status=2).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["summary.csv", "summary.json"]
