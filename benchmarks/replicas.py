"""Replica placements beside DeepSeek's EPLB, which is run from the sglang wheels that carry it.

    pip download --no-deps sglang==0.5.9 -d wheels; pip download --no-deps sglang==1.0.1 -d wheels
    python benchmarks/replicas.py DATA wheels/*.whl [--only real|quick|generated|cluster|unusual|replan]

The first wheel's EPLB sets the balance to beat, and each wheel's is timed. Needs the `torch` extra. DATA has loads/
(`logical_count` JSON) and deepseek-v2-lite/ (*-fit.npz and *-test.npz). Scores are computed here, without placer.
"""

import argparse
import json
import tempfile
import time
import types
import zipfile
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import torch
from generated import generate_trace
from harness import PLACER, print_header, print_row, run
from replica_bounds import lower_bound

import placer
from placer.core.loads import Loads

_SOURCE = "sglang/srt/eplb/eplb_algorithms/deepseek.py"
_LOADS = [("qwen3-30b-a3b", 16, 144), ("qwen3-30b-a3b", 32, 160), ("qwen3-30b-a3b", 64, 192)]
_LOADS += [("qwen3-next-80b-a3b", 64, 576)]
_BATCH, _BATCHES, _BOUNDED_LAYERS = 2048, 32, 6
_H100 = {"cluster": "h100-cluster"}
# Experts, sequences, ranks, slots and options.
_UNUSUAL = [
    (60, 16, 15, 75, {"effort": "quick"}),
    (60, 16, 15, 75, {}),
    (256, 16, 72, 288, {}),
    (60, 200, 7, 70, {"batch": 1}),
    (60, 200, 64, 192, {"batch": 4096, "servers": 16, "dispatch": "by-rank"} | _H100),
    (256, 200, 64, 320, {"capacity_factor": 1.25} | _H100),
    (256, 200, 1024, 2048, {}),
    (256, 200, 1024, 3072, {"dispatch": "nearest"} | _H100),
]
_UNUSUAL_LAYERS, _SEQUENCE_TOKENS, _FRESH_TOKENS = 8, 500, 100_000


class Eplb:
    def __init__(self, wheel):
        self.name, self._module = wheel.name.split("-")[1], types.ModuleType("eplb")
        exec(zipfile.ZipFile(wheel).read(_SOURCE), self._module.__dict__)

    def __call__(self, loads, ranks, slots):
        """The global policy's [layers, ranks, slots per rank] for `loads` [layers, experts]."""
        found = self._module.rebalance_experts(torch.from_numpy(loads), slots, 1, 1, ranks, False)[0]
        return found.numpy().reshape(len(loads), ranks, -1)


def balance(layers, steps):
    """The busiest rank over the mean rank in each layer, for `steps` [steps, layers, experts]."""
    per_rank = [(steps[:, row] / np.bincount(ranks.ravel()))[:, ranks].sum(axis=2) for row, ranks in enumerate(layers)]
    return np.array([(loads.max(axis=1) / loads.mean(axis=1)).mean() for loads in per_rank])


def duplicates(layers):
    return sum(len(rank) - len(set(rank)) for ranks in layers for rank in ranks.tolist())


def seconds(call, *arguments, repeats=3, **named):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call(*arguments, **named)
        times.append(time.perf_counter() - start)
    return result, min(times)


def solve(folder, *arguments):
    done = run(PLACER, "solve", *arguments, "-o", folder / "plan.json", "--json")
    return np.array([layer["ranks"] for layer in json.loads((folder / "plan.json").read_text())["layers"]]), done


def read_totals(path):
    counts = np.array(json.loads(path.read_text())["logical_count"], float)
    return counts.reshape(-1, *counts.shape[-2:]).sum(axis=0)


def count(ids, num_experts):
    return np.array([np.bincount(ids[:, row].ravel(), minlength=num_experts) for row in range(ids.shape[1])], float)


def compare(name, folder, eplb, inputs, loads, steps, ranks, slots):
    """The bound of totals with two slots a rank is slow, so it and the excess are for evenly spaced layers."""
    theirs = eplb(loads, ranks, slots)
    ours, done = solve(folder, *inputs, "--ranks", ranks, "--slots", slots, "--dispatch", "even")
    before, after = balance(theirs, steps), balance(ours, steps)
    rows = np.arange(len(loads))[:: len(loads) // _BOUNDED_LAYERS if slots == 2 * ranks else 1]
    bound = np.mean([lower_bound(loads[row], ranks, slots, after[row]) for row in rows]) if len(steps) == 1 else 1.0
    room = before[rows].mean() - bound
    print_row(
        name, f"{ranks}, {slots}", f"{before.mean():.4f} ({duplicates(theirs)})",
        f"{after.mean():.4f} ({duplicates(ours)})", f"{bound:.4f}" + " *" * (len(rows) < len(loads)),
        f"{(after[rows].mean() - bound) / room:.0%}" if room > 1e-9 else "both optimal", done.seconds,
    )  # fmt: skip


def _header():
    print_header("Input", "Ranks, slots", "EPLB (duplicates)", "placer", "Bound", "Excess left", "Seconds")


def real(data, eplbs, folder):
    _header()
    for name, ranks, slots in [*_LOADS, ("qwen3-30b-a3b", 96, 192)]:
        loads = read_totals(path := data / "loads" / f"{name}.json")
        compare(name, folder, eplbs[0], [path], loads, loads[None], ranks, slots)
    fit, test = (sorted((data / "deepseek-v2-lite").glob(f"*-{part}.npz")) for part in ("fit", "test"))
    loads, rng = sum(count(np.load(path)["topk_ids"], 64) for path in fit), np.random.default_rng(0)
    unseen = [np.load(path)["topk_ids"] for path in test]
    steps = np.array([count(rng.choice(ids, _BATCH), 64) for ids in unseen for _ in range(_BATCHES)])
    for ranks, slots in ((8, 64), (16, 80)):
        compare("deepseek-v2-lite, unseen", folder, eplbs[0], fit, loads, steps, ranks, slots)


def quick(data, eplbs, folder):
    """Library calls on loads in memory. placer's also scores the plan and the baselines."""
    print_header("Input", "Ranks, slots", "EPLB", "placer", *(f"EPLB {each.name}, s" for each in eplbs), "placer, s")
    options = placer.ReplicaOptions(effort="quick")
    for name, ranks, slots in _LOADS:
        loads = read_totals(data / "loads" / f"{name}.json")
        theirs = [seconds(each, loads, ranks, slots) for each in eplbs]
        ours, spent = seconds(placer.solve_replicas, Loads(loads[None].astype(int)), ranks, slots, options=options)
        scores = (balance(layers, loads[None]).mean() for layers in (theirs[0][0], ours.plan.layers.values()))
        times = (f"{each:.3f}" for each in (*(each for _, each in theirs), spent))
        print_row(name, f"{ranks}, {slots}", *(f"{each:.4f}" for each in scores), *times)


def skewed_loads(seed):
    """58 layers of 256 log-normal loads, whose hottest expert has 6 to 8 times the mean."""
    loads = np.random.default_rng(seed).lognormal(0, 0.7, (2000, 256))
    skew = loads.max(axis=1) / loads.mean(axis=1)
    return np.rint(loads[(skew >= 6) & (skew <= 8)][:58] * 1e4)


def write_loads(path, loads):
    path.write_text(json.dumps({"logical_count": loads.astype(int).tolist()}))
    return path


def generated(data, eplbs, folder):
    _header()
    path = write_loads(folder / "loads.json", loads := skewed_loads(1))
    for ranks in (32, 72, 144, 288):
        compare("58 x 256, generated", folder, eplbs[0], [path], loads, loads[None], ranks, 288)


def cluster(data, eplbs, folder):
    """placer's own held-out figures, with its own EPLB."""
    print_header(
        "Input", "Ranks, slots", "Dispatch", "Messages: EPLB", "placer", "Modelled us: EPLB", "placer", "Seconds"
    )
    fit = sorted((data / "deepseek-v2-lite").glob("*-fit.npz"))
    for ranks, slots, dispatch in ((16, 80, "even"), (16, 80, "nearest"), (32, 96, "even"), (32, 96, "nearest")):
        sizes = ("--ranks", ranks, "--slots", slots, "--dispatch", dispatch)
        done = solve(folder, *fit, *sizes, "--model", "deepseek-v2-lite", "--hardware", "h100-cluster")[1]
        rows = (next(row for row in done.json["baselines"] if row["name"] == "eplb"), done.json["plan"])
        messages, times = [f"{row['crossings']:.2f}" for row in rows], [row["total_us"] for row in rows]
        print_row("deepseek-v2-lite", f"{ranks}, {slots}", dispatch, *messages, *times, done.seconds)


def unusual(data, eplbs, folder):
    """Library calls on generated traces, scored by placer on fresh sequences, against its own EPLB."""
    print_header("Experts", "Sequences", "Ranks, slots", "Options", "EPLB", "placer", "Seconds")
    v3, traces = placer.read_model("deepseek-v3"), {}
    for experts, sequences, ranks, slots, settings in _UNUSUAL:
        if experts not in traces:
            sizes = {"num_experts": experts, "num_groups": 1}
            model = msgspec.structs.replace(v3, moe_layers=v3.moe_layers[:_UNUSUAL_LAYERS], **sizes)
            traces[experts] = generate_trace(model, 2 * _FRESH_TOKENS, seed=7)
        whole, options = traces[experts], dict(settings)
        fit, fresh = (
            replace(whole, topk_ids=whole.topk_ids[part], sequence_ids=whole.sequence_ids[part])
            for part in (slice(sequences * _SEQUENCE_TOKENS), slice(_FRESH_TOKENS, None))
        )
        setting, figures = (fit, ranks, slots, None, options.pop("cluster", None)), []
        for strategy in ("eplb", "placer"):
            chosen = placer.ReplicaOptions(strategy=strategy, **options)
            solution, spent = seconds(placer.solve_replicas, *setting, chosen, repeats=1)
            row = placer.evaluate_replicas(solution.plan, fresh).plan
            figures.append(f"{row.total_us:,.1f} us" if row.total_us else f"{row.balance:.3f}")
        named = ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in settings.items())
        print_row(experts, sequences, f"{ranks}, {slots}", named, *figures, spent)


def replan(data, eplbs, folder):
    """From a plan for generated loads, after each expert's load has changed by a random 20 %."""
    print_header("Re-plan, 32 ranks, 288 slots", "Experts moved", "Balance", "Seconds")
    before = skewed_loads(1)
    after = np.rint(before * np.random.default_rng(2).lognormal(0, 0.2, before.shape))
    old = solve(folder, write_loads(folder / "old.json", before), "--ranks", 32, "--slots", 288, "--dispatch", "even")[
        0
    ]
    current, path = (folder / "plan.json").rename(folder / "current.json"), write_loads(folder / "new.json", after)

    def show(name, layers, spent=""):
        moved = sum(
            len(set(new) - set(was)) for pair in zip(layers, old, strict=True) for new, was in zip(*pair, strict=True)
        )
        print_row(name, f"{moved:,}", f"{balance(layers, after[None]).mean():.4f}", spent)

    show("Keep the current plan", old)
    show("EPLB", eplbs[0](after, 32, 288))
    for limit in (["--max-moves", 100], ["--max-moves", 500], []):
        layers, done = solve(folder, path, "--from", current, *limit)
        show(" ".join(map(str, ["placer --from", *limit])), layers, done.seconds)


def main():
    tables = {table.__name__: table for table in (real, quick, generated, cluster, unusual, replan)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("wheels", type=Path, nargs="+")
    parser.add_argument("--only", choices=tables)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        solve(
            Path(folder), "sample", "--ranks", 20, "--slots", 40, "--hardware", "h100-cluster", "--servers", 4
        )  # Compiles.
        for name in [arguments.only] if arguments.only else tables:
            tables[name](arguments.data, list(map(Eplb, arguments.wheels)), Path(folder))


if __name__ == "__main__":
    main()
