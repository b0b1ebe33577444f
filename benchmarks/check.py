"""How often `placer check` fails an unchanged plan on new traffic, and how often it catches a 5 % loss.

python benchmarks/check.py DATA. docs/check-method.md has the method.
"""

import argparse
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from generated import generate_trace
from harness import print_header, print_row

import placer
from placer.core.loads import Loads
from placer.core.shards import Shards
from placer.jobs.inputs import load_workloads

LOSS = 0.05
PASSAGE_TOKENS = 512  # Stands for a sequence, where a trace does not mark them.
STEP_TOKENS = 64
SIZES = (1, 0.75, 0.5, 0.5, 0.25)  # Of the other half.


@dataclass(frozen=True)
class Case:
    label: str
    files: list
    model: str
    setting: tuple  # Hardware and accounting, or ranks and slots.
    rounds: int
    form: str = "tokens"

    def solve(self, inputs, jobs):
        if isinstance(self.setting[0], str):
            options = placer.Options(accounting=self.setting[1], effort="quick")
            return placer.solve(inputs, self.model, self.setting[0], options, jobs=jobs).plan
        options = placer.ReplicaOptions(effort="quick")
        return placer.solve_replicas(inputs, *self.setting, self.model, options=options, jobs=jobs).plan

    def workload(self, trace, sequences):
        """These sequences as a trace, as steps of consecutive tokens, or as totals."""
        tokens = np.concatenate(sequences)
        ids, labels = trace.topk_ids[tokens], None if trace.sequence_ids is None else trace.sequence_ids[tokens]
        if self.form == "tokens":
            return placer.Trace(ids, trace.layer_ids, labels)
        size = STEP_TOKENS if self.form == "steps" else len(ids)
        steps = ids[: len(ids) // size * size].reshape(-1, size, *ids.shape[1:])
        experts = range(placer.read_model(self.model).num_experts)
        return Loads(np.stack([(steps == expert).sum(axis=(1, 3)) for expert in experts], axis=2), trace.layer_ids)


def cases(data):
    mixtral = [[data / f"mixtral/experts_{name}_mixtral.json"] for name in ("reasoning", "math", "coding")]
    deepseek = [
        [data / f"deepseek-v2-lite/{task}-{part}.npz" for part in ("fit", "test")] for task in ("intent", "law")
    ]
    granite, lite = "granite-3.1-1b-a400m", "deepseek-v2-lite"
    long = generate_trace(placer.read_model("olmoe-1b-7b"), 200_000)
    return [
        Case("Mixtral, shards", mixtral, "mixtral-8x7b", ("paper-5-50", "hd-moe"), 5),
        Case("DeepSeek, shards", deepseek, lite, ("paper-10-25", "physical"), 5),
        Case("Mixtral, 4 ranks, 12 slots", mixtral, "mixtral-8x7b", (4, 12), 15),
        Case("DeepSeek, 8 ranks, 64 slots", deepseek, lite, (8, 64), 15),
        Case("DeepSeek, 16 ranks, 80 slots", deepseek, lite, (16, 80), 15),
        Case("The same, as steps", deepseek, lite, (16, 80), 15, "steps"),
        Case("The same, as totals", deepseek, lite, (16, 80), 15, "totals"),
        Case("Sample, 8 ranks, 40 slots", [["sample"]], granite, (8, 40), 15),
        Case("Generated, 100,000 tokens a half, 16 ranks, 80 slots", [[long]], long.model.name, (16, 80), 15),
    ]


def read_sequences(files):
    """One trace of all the files, and the tokens of each of its sequences."""
    traces = load_workloads(files)
    ids = np.concatenate([each.topk_ids for each in traces])
    if traces[0].sequence_ids is None:
        return placer.Trace(ids, traces[0].layer_ids), np.array_split(np.arange(len(ids)), len(ids) // PASSAGE_TOKENS)
    labels = np.concatenate([each.sequence_ids.astype(int) * len(files) + index for index, each in enumerate(traces)])
    return placer.Trace(ids, traces[0].layer_ids, labels), [
        np.flatnonzero(labels == each) for each in np.unique(labels)
    ]


def pick(sequences, share, rng):
    """A random share of them and the rest, each in its own order."""
    chosen = rng.permutation(len(sequences)) < max(round(share * len(sequences)), 1)
    return ([each for each, mine in zip(sequences, chosen, strict=True) if mine == side] for side in (True, False))


def mixed_up(layer, count, rng):
    """A layer's placement with `count` experts in each other's places."""
    names = np.arange(layer.num_experts if isinstance(layer, Shards) else layer.max() + 1)
    moved = rng.choice(names, min(count, len(names)), replace=False)
    names[moved] = np.roll(moved, 1)
    if not isinstance(layer, Shards):
        return names[layer]
    order = np.argsort(names[layer.expert], kind="stable")
    return Shards(names[layer.expert][order], layer.node[order], layer.start[order], layer.stop[order])


def damaged(plan, inputs, rng, jobs):
    """The plan with its evidence, and with as few experts mixed up in as many layers as make it 5 % worse."""
    for count in (2, 4, 8, 16, 32, 64):
        worse = {index: mixed_up(layer, count, rng) for index, layer in plan.layers.items()}
        result = placer.check(replace(plan, layers=worse), inputs, baseline=plan, jobs=jobs)
        if result.regression_percent >= 100 * LOSS:
            break
    else:
        return None
    layers, left = dict(plan.layers), LOSS * sum(each.rival for each in result.layers)
    for each in sorted(result.layers, key=lambda each: each.plan - each.rival):
        if left > (each.plan - each.rival) / 2:
            layers[each.layer], left = worse[each.layer], left - (each.plan - each.rival)
    return replace(plan, layers=layers)


def measure(case, numbers, seed, jobs):
    sources = [read_sequences(files) for files in case.files]
    unchanged, losses, paired = [], [], []
    for number in numbers:
        rng = np.random.default_rng([seed, number])
        halves = [(trace, *pick(sequences, 0.5, rng)) for trace, sequences in sources]
        plan = case.solve([case.workload(trace, old) for trace, old, _ in halves], jobs)
        samples = [[case.workload(trace, next(pick(new, size, rng))) for trace, _, new in halves] for size in SIZES]
        unchanged += [placer.check(plan, inputs, jobs=jobs) for inputs in samples]
        if worse := damaged(plan, samples[0], rng, jobs):
            losses.append(placer.check(worse, samples[0], jobs=jobs))
            paired.append(placer.check(worse, samples[0], baseline=plan, jobs=jobs))
    return unchanged, losses, paired


def tally(results):
    counts = Counter(each.verdict for each in results)
    return " / ".join(str(counts[verdict]) for verdict in ("passed", "undecided", "failed"))


def print_rates(label, unchanged, losses, paired):
    whole = [each for each in unchanged[:: len(SIZES)] if each.margin_percent is not None]
    values, margins = ([getattr(each, name) for each in whole] for name in ("regression_percent", "margin_percent"))
    drifted = sum(any(layer.drift.drifted for layer in each.layers) for each in unchanged)
    seen = float(np.mean([each.regression_percent for each in losses] or [np.nan]))
    noise = f"{np.mean(values):+.1f}, sd {np.std(values):.1f}"
    print_row(label, tally(unchanged), noise, float(np.median(margins)), drifted, tally(losses), seen, tally(paired))


def rates(args):
    print("Counts are passed / undecided / failed, and other figures percent.")
    print_header(
        "Case", "Unchanged", "Regression seen", "Margin", "Drift named", "5 % loss", "Loss seen", "With --baseline"
    )
    everything = [], [], []
    for case in cases(args.data):
        if args.only in case.label:
            results = measure(case, range(args.rounds or case.rounds), args.seed, args.jobs)
            print_rates(case.label, *results)
            for total, mine in zip(everything, results, strict=True):
                total += mine
    print_rates("All", *everything)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real traces; see docs/benchmarks.md")
    parser.add_argument("--only", default="", help="the cases with this in their label")
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int)
    rates(parser.parse_args())
