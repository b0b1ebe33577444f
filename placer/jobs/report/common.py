"""What the reports on both kinds of plan share."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...core.choices import Basis
from ...core.errors import InputError
from ...core.wording import counted
from ...cost.capacity_report import CapacityReport
from .pairs import MAX_PAIRED_EXPERTS

MAX_CELLS = 200_000_000  # In the matrices of all layers together.


class Scored(NamedTuple):
    """What one workload's figures rest on: `used` of its `total` tokens or steps, or else its totals."""

    name: str
    basis: Basis
    unit: str
    used: int
    total: int


def require_drawable(num_layers: int, num_experts: int, num_nodes: int) -> None:
    per_layer = num_experts * (num_nodes + num_experts * (num_experts <= MAX_PAIRED_EXPERTS))
    if num_layers * per_layer > MAX_CELLS:
        raise InputError(
            f"{num_layers} layers of {num_experts} experts are too much for one page. "
            f"Choose at most {MAX_CELLS // per_layer} of them with --layers"
        )


def require_baseline(before: str | None, names: Sequence[str]) -> None:
    if before is not None and before not in names:
        raise InputError(f"--before {before} is no baseline of this plan. Choose from {', '.join(names)}")


def short_names(scored: Sequence[Scored]) -> list[str]:
    """Without folders, unless only those tell two workloads apart."""
    names = [Path(each.name).name or each.name for each in scored]
    return names if len(set(names)) == len(names) else [each.name for each in scored]


def short_basis(scored: Sequence[Scored], num_batches: int) -> str:
    """Such as "32 batches from 1,200 held-out tokens"."""
    sizes: dict[tuple[Basis, str], int] = {}
    for each in scored:
        sizes[each.basis, each.unit] = sizes.get((each.basis, each.unit), 0) + each.used
    sources = " and ".join(_amount(size, basis, unit) for (basis, unit), size in sizes.items())
    return f"{counted(num_batches, 'batch', 'batches')} from {sources}"


def _amount(size: int, basis: Basis, unit: str) -> str:
    return f"{size:,} " * (unit != "totals") + f"{basis.upper() if basis == 'in-sample' else basis} {unit}"


def caveats(scored: Sequence[Scored], lists_inputs: bool, capacity: CapacityReport | None) -> list[str]:
    """What a reader must know before comparing the plan with the baselines."""
    bases, notes = {each.basis for each in scored}, []
    if "in-sample" in bases:
        notes.append("IN-SAMPLE figures come from what the plan was fitted to, and flatter it.")
    if "unseen" in bases:
        notes.append("The plan was not fitted to unseen inputs, but the baselines were, which favours them.")
        if not lists_inputs:
            notes.append("The placement lists no inputs. If it was fitted to these, its figures are in-sample.")
    if capacity:
        dropped = f"{capacity.losses.dropped:.1%} of the choices of an expert are dropped"
        notes += [f"At a capacity factor of {capacity.factor:g}, {dropped}, and take no time.", *capacity.notes]
    return notes


def sources(scored: Sequence[Scored]) -> list[str]:
    return [
        f"{name}: {_amount(each.used, each.basis, each.unit)}" + f" of {each.total:,}" * (each.used < each.total) + "."
        for name, each in zip(short_names(scored), scored, strict=True)
    ]
