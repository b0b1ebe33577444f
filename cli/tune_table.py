"""What `tune` prints, and the lines that stand beside any gain from gating."""

from rich.console import Console

from placer.core.policies import Gating
from placer.online.gating_fidelity import Fidelity


def print_fidelity(out: Console, gating: Gating, fidelity: Fidelity, tuned: bool) -> None:
    origin = "from the plan" if tuned else "untuned: see `placer tune`"
    out.print(
        f"Gating changes the model's output ({_settings(gating)}; {origin}).\n"
        f"  Top-1 retention {fidelity.top1_retention:.1%}, top-k overlap {fidelity.topk_overlap:.1%}, "
        f"router mass kept {fidelity.mass_kept:.1%}."
    )


def _settings(gating: Gating) -> str:
    rule = "the paper's rule, " if gating.rule == "paper" else ""
    return f"{rule}compute {gating.compute:g}, traffic {gating.traffic:g}"
