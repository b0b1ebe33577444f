"""The command in a real process, on a machine that lets it down."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import placer

MAIN = "from placer_cli.main import main; main()"
KERNEL = "from placer.core.compiled import kernel\n@kernel\ndef twice(x):\n    return 2 * x\nprint(twice(21))"


def python(*arguments, stdout=subprocess.PIPE, **settings):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True, check=False, **settings)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's /dev/full")
@pytest.mark.parametrize("arguments", [["--help"], ["inspect", "sample"]])
def test_output_to_a_full_disk_is_one_error(arguments):
    with Path("/dev/full").open("w") as full:
        done = python("-c", MAIN, *arguments, stdout=full)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert done.stderr.startswith("Error: No space left on device")


@pytest.mark.parametrize("arguments", [["--help"], ["inspect", "sample"]])
def test_a_closed_pipe_is_silent_and_does_not_pass_for_a_regression(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    done = python("-c", MAIN, *arguments, stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")


def test_a_path_that_the_system_refuses_is_one_error(placer_command):
    assert "File name too long" in placer_command("inspect", "x" * 300, status=2).stderr


@pytest.mark.parametrize("fault", [MemoryError(), RuntimeError("can't start new thread")])
def test_running_out_of_memory_is_one_error(placer_command, monkeypatch, fault):
    def fail(*arguments, **named):
        raise fault

    monkeypatch.setattr(placer, "export", fail)
    assert "not enough memory" in placer_command("export", "plan", "--to", "vllm", "-o", "out", status=2).stderr


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_while_a_folder_is_written_leaves_nothing(placer_command, monkeypatch, tmp_path, number, status):
    placer_command("solve", "sample", "--layers", "0", "--strategy", "ep", "--accounting", "hd-moe", "-o", "plan.json")
    monkeypatch.setattr(os, "fsync", lambda descriptor: signal.raise_signal(number))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
    before = signal.getsignal(number)
    placer_command("export", "plan.json", "--to", "hd-moe", "--force", "-o", "folder", status=status)
    assert [path.name for path in tmp_path.iterdir()] == ["plan.json"]
    assert signal.getsignal(number) == before


@pytest.mark.parametrize("fault", ["no folder", "full disk"])
def test_kernels_run_where_they_cannot_be_saved(tmp_path, fault):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n" * (fault == "full disk")
    (tmp_path / "program.py").write_text(limit + KERNEL)
    blocked = tmp_path / "__pycache__"
    if fault == "no folder":
        blocked.touch()  # Unlike permissions, a file in the way also stops root.
    places = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    done = python("-B", tmp_path / "program.py", env=os.environ | places)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (0, "42\n", 1)
    assert "NUMBA_CACHE_DIR" in done.stderr
