"""The run-time policies' part of the paper's study: each policy's own gain in the time of an MoE layer."""

from dataclasses import replace
from itertools import product

from harness import print_header, print_row
from paper_cases import ACCOUNTINGS, Case

from placer import Policies
from placer.core.policies import Gating
from placer.online.gating import UNTUNED

CONTEXT = 1024  # As in the paper's estimate of the time that hides a broadcast.
METHODS = {"paper": "Paper's", "placer": "placer"}
PAPERS_COUNTS = {2: "mesh, 5, 50", 5: "mesh, 2.5, 75"}
# The paper's settings for DeepSeek, the model closest to Granite: the compute penalty's scale, and r_comm.
PAPERS_PENALTIES = {"mesh, 2.5, 75": (0.121, 0.005), "mesh, 5, 50": (0.118, 0.022), "mesh, 10, 25": (0.091, 0.035)}


def if_free(result):
    static, policy = result.rows
    return f"{static.total_us / (policy.total_us - policy.weights_us):.2f}"


def print_prebroadcast(bench):
    """DeepSeek at batch 512, with the paper's 2 and 5 experts, on the tasks that the plan has seen and on a new one."""
    print_header(
        "Accounting", "Experts, TFLOPS, GB/s", "Task", "Placement", "Free", "Free, perfect prediction", "Charged",
        "auto (experts)",
    )  # fmt: skip
    for accounting, (count, hardware), drifted in product(ACCOUNTINGS, PAPERS_COUNTS.items(), (False, True)):
        case = Case(bench, "DeepSeek", hardware, accounting, drifted)
        foreseen = [replace(trace, predicted_ids=trace.topk_ids) for trace in case.traces("test")]
        plans = case.plans()
        for name, label in METHODS.items():
            fixed, perfect, auto = (
                case.policies(plans[name], Policies(prebroadcast=wanted), 512, CONTEXT, traces)
                for wanted, traces in ((count, None), (count, foreseen), ("auto", None))
            )
            print_row(
                accounting, hardware.replace("mesh", str(count)), "new" if drifted else "seen", label, if_free(fixed),
                if_free(perfect), f"{fixed.rows[1].speedup:.2f}",
                f"{auto.rows[1].speedup:.2f} ({auto.broadcasts.sent:.1f})",
            )  # fmt: skip


def print_gating(bench):
    """Granite, the one model whose traces have scores: the paper's rule on its placement, and ours on ours."""
    print_header(
        "Accounting", "TFLOPS, GB/s", "Paper's rule", "Top-1, mass kept", "Ours, untuned", "Top-1, mass kept",
        "Ours over the paper's, both gated",
    )  # fmt: skip
    for accounting, (hardware, (compute, traffic)) in product(ACCOUNTINGS, PAPERS_PENALTIES.items()):
        case, cells, gated_us = Case(bench, "Granite", hardware, accounting), [], []
        by_paper, plans = Gating(rule="paper", compute=compute, traffic=traffic, protect=0, skip_first=0), case.plans()
        for name, gating in (("paper", by_paper), ("placer", UNTUNED)):
            row = case.policies(plans[name], Policies(gating=gating)).rows[1]
            cells += [f"{row.speedup:.2f}", f"{row.fidelity.top1_retention:.0%}, {row.fidelity.mass_kept:.1%}"]
            gated_us.append(row.total_us)
        print_row(accounting, hardware.removeprefix("mesh, "), *cells, f"{gated_us[0] / gated_us[1]:.2f}")


def print_lossless(bench):
    """Pre-broadcast and migration at batch 128, on the middle mesh."""
    print_header(
        "Accounting", "Traces", "Placement", "Predicted (by popularity)", "--prebroadcast auto (experts)", "--migrate",
        "Both",
    )  # fmt: skip
    workloads = {
        "Mixtral": ("Mixtral", False),
        "DeepSeek": ("DeepSeek", False),
        "DeepSeek, new task": ("DeepSeek", True),
    }
    for accounting, (title, (model, drifted)) in product(ACCOUNTINGS, workloads.items()):
        case = Case(bench, model, "mesh, 5, 50", accounting, drifted)
        plans = case.plans()
        for name, label in METHODS.items():
            result = case.policies(plans[name], Policies(prebroadcast="auto", migrate=True), context=CONTEXT)
            copies, migration, both = (f"{row.speedup:.2f}" for row in result.rows[1:])
            found = result.broadcasts.predictions
            right, blind = (
                sum(getattr(each, part) for each in found) / len(found) for part in ("accuracy", "blind_accuracy")
            )
            print_row(
                accounting, title, label, f"{right:.0%} ({blind:.0%})", f"{copies} ({result.broadcasts.sent:.1f})",
                migration, both,
            )  # fmt: skip
