"""Batches that solve, through the command and the library."""

import csv
import json
import multiprocessing
import shutil
from pathlib import Path

import numpy as np
import pytest

import placer
from placer import InputError, Recipe, ReplicaOptions
from placer.jobs.batch.processes import first_shares
from placer_cli import batch, solve

REPLICAS = ("--ranks", 4, "--effort", "quick")
RECIPE = Recipe(ranks=4, slots=12, options=ReplicaOptions(effort="quick"))


def pending(recipes=RECIPE):
    jobs = placer.batch("traces", "out", recipes, dry_run=True, jobs=1).summary.jobs
    return [entry.input for entry in jobs if entry.status == "pending"]


def test_a_shards_sweep_writes_what_solve_writes(put, placer_command):
    put("a.npz")
    shared = ("--topology", "mesh:2x2", "--effort", "quick", "--layers", 1, "--weight-bytes", 1, "--seed", 3)
    printed = placer_command("batch", "traces", "-o", "out", *shared, "--tflops", 2.5, "--tflops", 5, "--jobs", 1)
    summary = placer.read_summary("out")
    assert (summary.kind, summary.accounting, summary.swept) == ("shards", "physical", ("tflops",))
    assert [entry.plan for entry in summary.jobs] == [f"plans/tflops={each}/a.npz.plan.json" for each in (2.5, 5)]
    for entry in summary.jobs:
        flags = (*shared, "--tflops", entry.setting.tflops, "--json")
        figures = json.loads(placer_command("solve", "traces/a.npz", "-o", "plan.json", *flags).stdout)
        assert Path("out", entry.plan).read_bytes() == Path("plan.json").read_bytes()
        assert (entry.result.value, entry.result.floor) == (figures["plan"]["total_us"], figures["floor"]["total_us"])
        for baseline, row in zip(entry.result.baselines, figures["baselines"], strict=True):
            assert baseline.gain == pytest.approx(1 - figures["plan"]["total_us"] / row["total_us"])
    assert "2 jobs: 2 solved." in printed.stdout and "[2/2] solved a.npz --tflops 5" in printed.stderr


def test_a_mixed_folder_of_replica_jobs(put, placer_command):
    put("=1+1.npz")
    put("\x1b[2J[bold].npz", 1)
    put("wrong.json", {"0": [[0, 1], [2]]})
    config = {"hidden_size": 64, "intermediate_size": 64, "num_experts": 8, "num_experts_per_tok": 2}
    put("own/config.json", config | {"num_hidden_layers": 2})
    for rank in range(2):
        loads = np.arange(1, 17).reshape(2, 8) * (100 + rank)
        np.savez(put(f"own/dump/expert_counts_dp{rank}.npz", b""), counts=loads, layer_ids=[0, 1], dp_rank=rank)
    command = ("batch", "traces", "-o", "traces/out", *REPLICAS, "--slots", 8, "--slots", 12)
    printed = placer_command(*command, status=1)
    assert "8 jobs: 6 solved, 2 failed." in printed.stdout and "Failed: wrong.json" in printed.stdout
    assert r"\x1b[2J[bold].npz" in printed.stdout and "\x1b" not in printed.output

    placer_command("solve", "traces/own/dump", "--model", "traces/own", "-o", "plan.json", *REPLICAS, "--slots", 12)
    assert Path("traces/out/plans/slots=12/own/dump.plan.json").read_bytes() == Path("plan.json").read_bytes()
    with Path("traces/out/summary.csv").open(newline="") as file:
        rows = [(row["input"], row["model"], row["status"]) for row in csv.DictReader(file) if row["slots"] == "8"]
    assert rows[1:] == [("'=1+1.npz", "tiny", "solved"), ("own/dump", "own", "solved"), ("wrong.json", "", "failed")]

    Path("traces/wrong.json").unlink()
    document = json.loads(placer_command(*command, "--json").stdout)
    assert (document["reused"], len(document["jobs"]), document["skipped"]) == (6, 6, {"out": "a batch's output"})
    assert "6 jobs: 6 done." in placer_command(*command, "--dry-run").stdout


def test_only_what_changed_is_redone(put, alone):
    for seed, name in enumerate("abcde"):
        put(f"{name}.npz", seed)
    first = placer.batch("traces", "out", RECIPE, jobs=1)
    assert (first.reused, first.failed, pending()) == (0, [], [])

    put("a.npz", 0)  # The same content, written again.
    put("b.npz", 9)
    Path("out/plans/c.npz.plan.json").unlink()
    Path("out/plans/d.npz.plan.json").write_text("{}")
    assert pending() == ["b.npz", "c.npz", "d.npz"]
    assert len(pending(Recipe(ranks=4, slots=12, options=ReplicaOptions(effort="quick", seed=1)))) == 5
    config = {"hidden_size": 64, "intermediate_size": 64, "num_experts": 8, "num_experts_per_tok": 2}
    put("config.json", config | {"num_hidden_layers": 2})
    assert len(pending()) == 5
    Path("traces/config.json").unlink()

    # A sweep that grows keeps the jobs that it had, although their plans get new names.
    wider = placer.batch("traces", "out", [RECIPE, Recipe(ranks=4, slots=8, options=RECIPE.options)], jobs=1)
    assert wider.reused == 2
    for entry in wider.summary.jobs:
        assert Path("out", entry.plan).read_bytes() == alone(f"traces/{entry.input}", slots=entry.setting.slots)

    shutil.move("traces", "moved")
    assert placer.batch("moved", "out", RECIPE, dry_run=True).reused == 5


def test_a_changed_current_placement_changes_the_job(put, alone):
    Path("current.json").write_bytes(alone(put("a.npz")))
    recipe = Recipe(current="current.json", options=RECIPE.options)
    (entry,) = placer.batch("traces", "out", recipe, jobs=1).summary.jobs
    assert (entry.setting.slots, entry.result.baselines[0].name, pending(recipe)) == (12, "current", [])
    Path("current.json").write_bytes(alone(put(".other.npz", 5)))
    assert pending(recipe) == ["a.npz"]


def test_a_crash_or_an_edit_midway_fails_one_job_each(put):
    for seed, name in enumerate("abcde"):
        put(f"{name}.npz", seed)

    def interfere(entry):
        if entry.input == "a.npz":  # The worker has b.npz by now.
            (worker,) = multiprocessing.active_children()
            worker.terminate()
            put("e.npz", 9)

    done = placer.batch("traces", "out", Recipe(ranks=4, slots=12), jobs=1, on_job=interfere)
    crashed, edited = done.failed
    assert "killed or crashed" in crashed.message
    assert (edited.input, edited.message) == ("e.npz", "it changed while the batch ran. Run the batch again")


@pytest.mark.parametrize(
    ("cores", "jobs", "shares"), [(8, 1, [8]), (8, 3, [3, 3, 2]), (8, 8, []), (8, 10, [4, 4]), (8, 201, []), (1, 3, [])]
)
def test_a_part_round_of_jobs_shares_out_the_cores(cores, jobs, shares):
    assert first_shares(cores, jobs) == shares


def test_batch_has_every_option_of_solve():
    names = [{flag for each in module.command.params for flag in each.opts} for module in (solve, batch)]
    assert names[0] - names[1] == {"inputs", "--weights"}
    assert not any(each.multiple for each in solve.command.params)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (("--topology", "mesh:2x2", "--topology", "ring:4"), "unknown topology"),
        (("--ranks", 4), "both --ranks and --slots"),
        (("--ranks", 4, "--slots", 8, "--slots", 9), "--slots 9 does not divide"),
        (("--ranks", 4, "--slots", 8, "--topology", "mesh:2x2"), "--topology is for shards"),
        (("--model", "mixtrall"), "no such file or preset"),
        (("--placement", "missing.yaml"), "missing.yaml: cannot read it"),
        (("--placement", "traces/a.npz"), "no input is such a folder"),
        (("--ranks", 4, "--ranks", 2, "--slots", 8), "--ranks is repeated, but only --topology,"),
        (("--jobs", 0), "--jobs is 0"),
    ],
)
def test_what_would_fail_every_job_is_refused_before_any_runs(put, placer_command, flags, complaint):
    put("a.npz")
    assert complaint in placer_command("batch", "traces", "-o", "out", *flags, status=2).stderr
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("recipes", "complaint"),
    [
        ([], "one or more"),
        ([Recipe(), RECIPE], "figures compare"),
        ([RECIPE, Recipe(ranks=2, slots=12)], "must differ in one of"),
        ([Recipe(options=placer.Options(weights=(1,)))], "no effect"),
    ],
)
def test_recipes_must_make_one_sweep(put, recipes, complaint):
    put("a.npz")
    with pytest.raises(InputError, match=complaint):
        placer.batch("traces", "out", recipes)


def test_a_recipe_is_of_one_kind():
    with pytest.raises(InputError, match="Hardware is for shards"):
        Recipe(hardware=placer.Hardware(), ranks=4, slots=8)
    with pytest.raises(InputError, match="ReplicaOptions is for replicas"):
        Recipe(options=ReplicaOptions())
