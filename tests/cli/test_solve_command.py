import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import placer

QUICK = ("--effort", "quick", "--layers", "3-5", "--topology", "mesh:2x4")


def test_solve_prints_the_comparison_and_writes_a_plan(placer_command):
    printed = placer_command("solve", "sample", *QUICK, "-o", "plan.json").stdout
    for expected in ("Accounting: physical", "Modelled us", "TP, degree 8", "Floor", "held-out", "After Link Balance"):
        assert expected in printed
    assert max(map(len, printed.splitlines())) <= 80
    assert list(placer.read_plan("plan.json").layers) == [3, 4, 5]


@pytest.mark.parametrize("accounting", ["physical", "hd-moe"])
def test_the_seed_decides_the_bytes_and_jobs_do_not(placer_command, accounting):
    plans = []
    for flags in (("--jobs", 1), ("--jobs", 2), ("--seed", 1)):
        placer_command(
            "solve", "sample", *QUICK, "--link-bandwidth", 0.5, "--accounting", accounting, *flags, "-o", "plan.json"
        )
        plans.append(Path("plan.json").read_bytes())
    assert plans[0] == plans[1]
    assert json.loads(plans[0])["layers"] != json.loads(plans[2])["layers"]


def test_evaluate_needs_only_the_plan_and_a_trace(placer_command):
    solved = json.loads(placer_command("solve", "sample", *QUICK, "--tflops", 2, "-o", "plan.json", "--json").stdout)
    scored = json.loads(placer_command("evaluate", "plan.json", "sample", "--json").stdout)
    assert scored["plan"] == solved["plan"]
    assert (scored["hardware"]["topology"], scored["hardware"]["tflops"]) == ("mesh:2x4", 2)


def test_evaluate_scores_a_folder_of_the_hd_moe_authors_files(placer_command):
    """All tokens choose experts 0 and 1, which lie together on one node. So nothing travels."""
    shares = np.zeros((32, 8, 2))
    shares[:, :2, 0] = shares[:, 2:, 1] = 1
    Path("published").mkdir()
    np.savez("published/arrays_5.0_TFLOPS_50.0_GBPS_in_layer_0.npz", arr1=shares, arr2=np.eye(2).reshape(2, 1, 2))
    np.save("trace.npy", np.tile([0, 1], (20, 32, 1)))
    scored = json.loads(
        placer_command("evaluate", "published", "trace.npy", "--model", "mixtral-8x7b", "--json").stdout
    )
    # 256 choices of 2 * 4096 * 14336 operations, at 5 TFLOPS.
    assert (scored["plan"]["compute_us"], scored["plan"]["traffic_us"]) == (pytest.approx(6012.954, abs=1e-3), 0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["sample", "--model", "mixtral-8x7b"], "8 experts here and 2 in the model"),
        (["truncated.npz"], "truncated.npz"),
        (["missing.npz"], "missing.npz"),
        (["sample", "--hardware", "small.toml"], "do not fit"),
        (["sample", "--topology", "ring:4"], "mesh:ROWSxCOLUMNS"),
        (["sample", "--weights", "1,2"], "2 values for 1 input"),
        (["sample", "--layers", "30"], "layers 0 to 23"),
        (["sample", "--tflops", "nan"], "tflops"),
        (["plan.json"], "plan.json"),
    ],
)
def test_bad_input_gets_one_error_and_leaves_the_output(placer_command, arguments, cause):
    placer.write_trace(placer.read_trace("sample"), "whole.npz")
    Path("truncated.npz").write_bytes(Path("whole.npz").read_bytes()[:5000])
    Path("small.toml").write_text("memory_capacity = 0.01")
    Path("plan.json").write_text("earlier")
    result = placer_command("solve", *arguments, "-o", "plan.json", status=2)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert cause in result.stderr
    assert Path("plan.json").read_text() == "earlier"


def test_ctrl_c_during_the_search_leaves_the_output(tmp_path):
    plan = tmp_path / "plan.json"
    plan.write_text("earlier")
    screen, terminal = pty.openpty()
    command = [Path(sys.executable).with_name("placer"), "solve", "sample", "--effort", "best", "-o", plan]
    with subprocess.Popen(
        command,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
        # A shell's background jobs ignore the signal, and their children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(terminal)
        shown = b""
        while b"Link Balance" not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        while b"Interrupted." not in shown:
            shown += os.read(screen, 4096)
    os.close(screen)
    assert process.returncode == 130
    assert (list(tmp_path.iterdir()), plan.read_text()) == ([plan], "earlier")


def test_help_loads_no_heavy_library():
    code = "import sys, placer_cli.main; print(*{'numpy', 'rich', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
