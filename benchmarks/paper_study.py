"""The HDA-MoE paper's study, repeated on real traces under both accountings. All times are modelled."""

import argparse
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import paper_policies
from harness import print_header, print_row
from paper_cases import ACCOUNTINGS, BATCHES, HARDWARE, Bench, Case, rest_by_paper_us

from placer.cost.end_to_end import Machine, rest_of_step

CONTEXT = 1024
RIVALS = {"tp": "TP", "ep": "EP", "hybrid": "Hybrid", "paper": "Paper's method"}


def layer_us(case, batch, name):
    figures = case.scores()[batch][name]
    return figures["compute"] + figures["traffic"]


def by_papers_rest_us(case, batch, name):
    return rest_by_paper_us(case, batch) + len(case.model.moe_layers) * layer_us(case, batch, name)


def by_papers_charges_us(case, batch, name):
    """The paper charges TP and the hybrid 16 bytes a value for the busiest node's tokens, and simulates the rest."""
    if name not in ("tp", "hybrid"):
        return by_papers_rest_us(case, batch, name)
    figures = case.scores()[batch][name]
    traffic_us = 16 * figures["visitors"] * case.model.hidden / (case.hardware.link_bandwidth * 1e3)
    return rest_by_paper_us(case, batch) + len(case.model.moe_layers) * (figures["compute"] + traffic_us)


def between_tokens_us(case, batch, name):
    rest = rest_of_step(case.model, Machine.accelerator(case.hardware, case.model.hidden, batch), batch, CONTEXT)
    return rest.total_us + len(case.model.moe_layers) * layer_us(case, batch, name)


MEASURES = [
    ("hd-moe", "Between tokens, with the paper's charges", by_papers_charges_us),
    ("hd-moe", "Between tokens, one charge for all", by_papers_rest_us),
    ("hd-moe", "MoE layers", layer_us),
    ("physical", "MoE layers", layer_us),
    ("physical", f"Between tokens, context {CONTEXT:,}", between_tokens_us),
]


def span(ratios):
    return f"{min(ratios):.2f}-{max(ratios):.2f}"


def print_ranges(grid):
    """Over both models, all hardware and all batches."""
    for method, label in (("paper", "The paper's method"), ("placer", "placer")):
        rivals = [name for name in RIVALS if name != method]
        print_header(f"{label}: accounting", "Time", *(f"Over {RIVALS[name]}" for name in rivals))
        for accounting, title, time_us in MEASURES:
            points = list(product(grid[accounting], BATCHES))
            spans = [span([time_us(*at, name) / time_us(*at, method) for at in points]) for name in rivals]
            print_row(accounting, title, *spans)


def print_times(grid, batches):
    names = RIVALS | {"balanced-ep": "Balanced EP", "placer": "placer", "floor": "Floor"}
    for accounting, batch in product(ACCOUNTINGS, batches):
        print_header(f"{accounting}, batch {batch}", "Network, TFLOPS, GB/s", *names.values())
        for case in grid[accounting]:
            print_row(case.model_name, case.hardware_name, *(layer_us(case, batch, name) for name in names))


def print_batches(grid):
    print_header("placer over the best other", *(f"Batch {batch}" for batch in BATCHES))
    for accounting, model in product(ACCOUNTINGS, ("Mixtral", "DeepSeek")):
        cases = [case for case in grid[accounting] if case.model_name == model]
        print_row(f"{accounting}, {model}", *(span([_lead(case, batch) for case in cases]) for batch in BATCHES))


def _lead(case, batch):
    return min(layer_us(case, batch, name) for name in (*RIVALS, "balanced-ep")) / layer_us(case, batch, "placer")


def print_stages(grid):
    """Each stage's gain over the one before, at batch 128, over all hardware."""
    steps = {
        "Paper: node balance, on EP's compute": ("ep", "paper-nodes", ["compute"]),
        "Paper: link balance, on traffic": ("paper-nodes", "paper-links", ["traffic"]),
        "placer: Node Balance, on EP's total": ("ep", "placer-nodes", ["compute", "traffic"]),
        "placer: Link Balance, on traffic": ("placer-nodes", "placer-links", ["traffic"]),
        "placer: Refinement, on the total": ("placer-links", "placer", ["compute", "traffic"]),
    }
    columns = list(product(ACCOUNTINGS, ("Mixtral", "DeepSeek")))
    print_header("Gain of a stage", *(", ".join(column) for column in columns))
    for title, (before, after, parts) in steps.items():
        cells = []
        for accounting, model in columns:
            scores = [case.scores()[128] for case in grid[accounting] if case.model_name == model]
            times = np.array([[sum(each[name][part] for part in parts) for each in scores] for name in (before, after)])
            cells.append(span(times[0] / times[1]))
        print_row(title, *cells)


def print_published(grid):
    print_header("Mixtral, batch 128", "The authors' placement", "--strategy paper")
    for case in grid["hd-moe"]:
        if "published" in (scores := case.scores()[128]):
            cells = ("{compute:.1f} + {traffic:.1f}".format(**scores[name]) for name in ("published", "paper"))
            print_row(case.hardware_name, *cells)


def main(bench, batches):
    grid = {
        accounting: [Case(bench, *each, accounting) for each in product(("Mixtral", "DeepSeek"), HARDWARE)]
        for accounting in ACCOUNTINGS
    }
    print(f"Microseconds per MoE layer, and ratios, on {bench.num_layers} evenly spaced layers.")
    print_times(grid, batches)
    print_ranges(grid)
    print_batches(grid)
    print_stages(grid)
    print_published(grid)
    paper_policies.print_prebroadcast(bench)
    paper_policies.print_gating(bench)
    paper_policies.print_lossless(bench)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real traces; see docs/benchmarks.md")
    parser.add_argument("--layers", type=int, default=4, help="how many evenly spaced layers to solve (default: 4)")
    parser.add_argument("--cache", type=Path, help="a folder that keeps plans and scores for the next run")
    parser.add_argument("--all-batches", action="store_true", help="print every batch's times, not only those of 128")
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (cache := args.cache or Path(folder)).mkdir(exist_ok=True)
        main(Bench(args.data, cache, args.layers, args.jobs), BATCHES if args.all_batches else BATCHES[-1:])
