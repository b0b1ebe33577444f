"""What `tune` and `fidelity` print, and the lines that stand beside any gain from gating."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.console import Console

from placer.core.wording import counted, rounded_up

from .output import new_table

if TYPE_CHECKING:
    from placer.core.policies import Gating
    from placer.jobs.fidelity import Effects
    from placer.jobs.tune import Tradeoff
    from placer.online.gating_fidelity import Fidelity

_ORIGINS = {True: "from the plan", False: "untuned: see `placer tune`", None: "as given"}


def print_fidelity(out: Console, gating: Gating, fidelity: Fidelity, tuned: bool | None) -> None:
    rule = "" if gating.rule == "placer" else f"{gating.rule} rule, "
    out.print(
        "Gating changes the model's output.\n"
        f"  Settings: {rule}compute {gating.compute:g}, traffic {gating.traffic:g} ({_ORIGINS[tuned]}).\n"
        f"  Top-1 retention {_percent(fidelity.top1_retention)}, top-k overlap {_percent(fidelity.topk_overlap)}, "
        f"router mass kept {_percent(fidelity.mass_kept)}."
    )


def print_tradeoff(out: Console, tradeoff: Tradeoff) -> None:
    _print_setting(out, tradeoff)
    table = new_table(
        "Penalties:\ncompute, traffic", "Modelled us\nper layer", "Speed-up", "Router\nmass kept", "Top-k\noverlap",
        "Top-1\nretention",
    )  # fmt: skip
    chosen, limit = tradeoff.chosen, f"{100 * tradeoff.min_mass:g}%"
    table.add_row("  no gating" if chosen else "> no gating", f"{tradeoff.ungated_us:#,.4g}")
    for point in tradeoff.points:
        kept = point.fidelity
        table.add_row(
            f"{'>' if point is chosen else ' '} {point.gating.compute:g}, {point.gating.traffic:g}",
            f"{point.total_us:#,.4g}",
            f"{point.speedup:.3f}x +-{rounded_up(point.speedup_error, 3)}",
            *map(_percent, (kept.mass_kept, kept.topk_overlap, kept.top1_retention)),
            style="bold" if point is chosen else None,
        )
    out.print(table)
    out.print()
    if chosen is None:
        out.print(f"> No setting that keeps {limit} of the router's mass gains, so gating is off.")
    else:
        out.print(f"> The fastest of {len(tradeoff.tried)} tries to keep {limit} of the mass on the tuning tokens.")
        if chosen.fidelity.mass_kept < tradeoff.min_mass:
            out.print("  It keeps less on the test tokens. Raise --min-mass for a margin.")
    out.print(f"+- is two standard errors. The {tradeoff.num_batches} simulated batches were drawn from:")
    for tokens in tradeoff.workloads:
        basis = (
            f"{tokens.scored:,} test tokens of {tokens.total:,}, held out from tuning"
            if tokens.basis == "held-out"
            else f"IN-SAMPLE, as {counted(tokens.total, 'token')} cannot be split"
        )
        out.print(f"  {tokens.name}: {basis}", soft_wrap=True)
    out.print("Gating changes the model's output. `placer fidelity` measures by how much.")


def print_effects(out: Console, effects: Effects, tuned: bool | None) -> None:
    _print_setting(out, effects)
    (effect,) = effects.effects
    table = new_table(f"{effects.num_tokens:,} predicted tokens", "No gating", "Gating", "Change")
    times_us = (f"{each:#,.4g}" for each in (effects.ungated_us, effect.total_us))
    table.add_row("Modelled us per layer", *times_us, f"{effect.speedup:.3f}x speed-up")
    table.add_row(
        "Perplexity",
        f"{effects.perplexity:,.3f}",
        f"{effects.perplexity * effect.perplexity_ratio:,.3f}",
        f"{effect.perplexity_ratio:.3f}x +-{rounded_up(effect.perplexity_ratio_error, 3)}",
    )
    table.add_row("KL divergence, nats", "", f"{effect.kl:.4f}")
    table.add_row("Same most likely token", "", _percent(effect.agreement))
    out.print(table)
    out.print("\n+- is two standard errors over the tokens.")
    print_fidelity(out, effect.gating, effect.fidelity, tuned)


def _print_setting(out: Console, result: Tradeoff | Effects) -> None:
    hardware, options = result.hardware, result.options
    out.print(
        f"{result.model.name} on {hardware.topology}, {hardware.tflops:g} TFLOPS, {hardware.link_bandwidth:g} GB/s\n"
        f"Accounting: {options.accounting}. Batch: {counted(options.batch, f'{options.phase} token')}.\n"
    )


def _percent(share: float) -> str:
    """Only what is whole shows as 100%."""
    return "100%" if share >= 1 - 1e-9 else f"{min(share, 0.9999):.2%}"
