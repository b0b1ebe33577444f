"""The command as real processes: killed, run twice at once, and on a Dask cluster on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from filelock import FileLock

import placer

PROGRAMS = Path(sys.executable).parent
FLAGS = ("--ranks", "4", "--slots", "12", "--effort", "quick", "--json")
RECIPE = placer.Recipe(ranks=4, slots=12, options=placer.ReplicaOptions(effort="quick"))


@pytest.fixture
def start():
    """Start a program in a process group of its own, which is ended with the test."""
    started = []

    def run(program, *arguments, **more):
        settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | more
        # A shell starts background commands, perhaps these tests, with Ctrl-C ignored.
        settings["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        started.append(
            subprocess.Popen([PROGRAMS / program, *arguments], text=True, start_new_session=True, **settings)
        )
        return started[-1]

    yield run
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate(timeout=60)


def read_until(process, text):
    assert any(text in line for line in process.stderr), f"it ended without printing {text!r}"


def finish(process):
    output, errors = process.communicate(timeout=300)
    assert process.returncode == 0, output + errors
    return json.loads(output)


def assert_whole(paths, alone):
    assert [entry.status for entry in placer.read_summary("out").jobs] == ["solved"] * len(paths)
    assert {path.name: path.read_bytes() for path in Path("out/plans").iterdir()} == {
        f"{path.name}.plan.json": alone(path) for path in paths
    }


def test_a_batch_killed_and_then_interrupted_resumes_to_the_same_plans(put, alone, start):
    paths = [put(f"{seed}.npz", seed) for seed in range(16)]
    for how, status in ((signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)):
        run = start("placer", "batch", "traces", "-o", "out", "--jobs", "1", *FLAGS)
        read_until(run, "[1/")
        run.send_signal(how)
        run.communicate(timeout=60)  # Workers hold the pipes too, so this shows that none is left.
        assert run.returncode == status
        assert placer.read_summary("out").jobs[-1].status == "pending"
    kept = Path("out/plans/0.npz.plan.json").stat().st_mtime_ns
    Path("out/plans/.placer-0123.tmp").write_text("{")  # As if it had been writing.

    assert 2 <= placer.batch("traces", "out", RECIPE, jobs=1).reused < 16
    assert Path("out/plans/0.npz.plan.json").stat().st_mtime_ns == kept
    assert_whole(paths, alone)


def test_ctrl_c_while_a_worker_starts_prints_no_traceback(put, start, tmp_path):
    put("a.npz")
    # Python runs this before anything else. In a worker, it presses Ctrl-C for the whole group, as a terminal does.
    (tmp_path / "sitecustomize.py").write_text(
        "import os, signal, sys\nif 'popen_loky' in ' '.join(sys.orig_argv): os.killpg(0, signal.SIGINT)\n"
    )
    run = start("placer", "batch", "traces", "-o", "out", *FLAGS, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert run.communicate(timeout=60) == ("", "Interrupted.\n")
    assert run.returncode == 130


def test_two_runs_on_one_output_take_turns(put, alone, start):
    paths = [put(f"{seed}.npz", seed) for seed in range(3)]
    Path("out/.placer-batch").mkdir(parents=True)
    with FileLock("out/.placer-batch/lock"):  # Held until both are there, so that they surely overlap.
        runs = [start("placer", "batch", "traces", "-o", "out", "--jobs", "1", *FLAGS) for _ in range(2)]
        for run in runs:
            read_until(run, "Waiting for another run")
        assert not Path("out/summary.json").exists()
    assert sorted(finish(run)["reused"] for run in runs) == [0, 3]
    assert_whole(paths, alone)


@pytest.fixture
def cluster(start, tmp_path):
    """A scheduler, its address, and a way to start workers."""
    home = tmp_path / "cluster"
    home.mkdir()
    loopback = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    quiet = {"cwd": home, "stdout": subprocess.DEVNULL}
    scheduler = start("dask", "scheduler", *loopback, "--port", "0", **quiet)
    address = next(line for line in scheduler.stderr if "Scheduler at:" in line).split()[-1]

    def add_worker(threads=1):
        worker = start("dask", "worker", address, *loopback, "--nthreads", str(threads), "--no-nanny",
                       "--local-directory", home, **quiet)  # fmt: skip
        read_until(worker, "Registered to")
        return worker

    return scheduler, address, add_worker


@pytest.mark.extras
def test_a_dask_cluster_survives_losing_a_worker(put, alone, start, cluster):
    from distributed import Client

    _, address, add_worker = cluster
    paths = [put(f"{seed}.npz", seed) for seed in range(40)]
    victim, _ = add_worker(), add_worker()
    run = start("placer", "batch", "traces", "-o", "out", "--scheduler", address, *FLAGS)
    with Client(address) as client:
        name = next(name for name, pid in client.run(os.getpid).items() if pid == victim.pid)
        read_until(run, "[4/40]")
        # Frozen first, so that it surely dies with jobs in hand.
        victim.send_signal(signal.SIGSTOP)
        deadline = time.monotonic() + 60
        while not client.processing()[name]:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        victim.kill()
    finish(run)
    assert_whole(paths, alone)


@pytest.mark.extras
def test_dask_solves_shards_as_solve_does_and_a_bad_file_fails_alone(put, cluster, placer_command):
    _, address, add_worker = cluster
    add_worker(threads=2)
    put("a.npz")
    put("b.npz", 1)
    put("cut.json", '{"0": [[0, 1], [2')
    put("unnamed.json", {"0": [[0, 1]]})
    flags = ("--topology", "mesh:2x2", "--effort", "quick", "--layers", "0")
    placer_command("batch", "traces", "-o", "out", "--scheduler", address, *flags, status=1)
    for name in ("a.npz", "b.npz"):
        placer_command("solve", f"traces/{name}", "-o", "plan.json", *flags)
        assert Path(f"out/plans/{name}.plan.json").read_bytes() == Path("plan.json").read_bytes()
    *_, cut, unnamed = placer.read_summary("out").jobs
    assert "ends too soon" in cut.message and unnamed.message.startswith("it does not name its model")


@pytest.mark.extras
def test_a_lost_scheduler_ends_the_batch_with_a_message(put, start, cluster):
    scheduler, address, _ = cluster
    put("a.npz")
    run = start("placer", "batch", "traces", "-o", "out", "--scheduler", address, *FLAGS)
    read_until(run, "Waiting for workers")
    scheduler.kill()
    errors = run.communicate(timeout=120)[1]
    assert run.returncode == 2 and f"lost the Dask scheduler at {address}" in errors
    assert [entry.status for entry in placer.read_summary("out").jobs] == ["pending"]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [(("--jobs", 2), "no --jobs"), pytest.param((), "cannot reach a Dask scheduler", marks=pytest.mark.extras)],
)
def test_a_scheduler_that_cannot_be_used_is_refused(put, placer_command, flags, complaint):
    put("a.npz")
    with socket.socket() as deaf:  # It holds the port, and never listens.
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        refused = placer_command("batch", "traces", "-o", "out", "--scheduler", address, *flags, status=2)
    assert complaint in refused.stderr
