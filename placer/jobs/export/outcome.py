"""What an export reports, and how it refuses."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from ...core.choices import Basis
from ...core.errors import InputError
from ...core.plan import Plan
from ...core.replicas import ReplicaPlan
from ...formats.models import model_presets


class Figure(Struct, frozen=True):
    """The plan and the target's default layout, as the target runs them. Lower is better.

    `error` is two standard errors of their difference, where that is known.
    """

    measure: str
    plan: float
    default: float
    error: float | None = None

    @staticmethod
    def text(value: float) -> str:
        return f"{value:,.4f}" if value < 10 else f"{value:,.1f}"


class Export(Struct, frozen=True):
    """What was written, and how to use it.

    The last of `figures` decides whether a plan is refused; there are none if there was nothing to score on.
    `flags` are quoted for a POSIX shell. `config` is YAML for the runtime's own configuration file.
    `code` is Python that loads the file, for a target that has no flags.
    """

    target: str
    output: str
    rule: str  # What the target does that the plan does not say.
    figures: list[Figure]
    basis: Basis | None
    flags: list[str]
    config: str | None
    limits: list[str]
    code: str | None = None


@dataclass(frozen=True)
class Request:
    """An export as its caller named it, so that a refusal can give the command that would succeed."""

    name: str  # Of the plan's file.
    target: str
    output: Path
    force: bool

    def refusal(self, problem: str) -> InputError:
        return InputError(f"{self.name}: {problem}")

    def require_gain(self, figures: Sequence[Figure], rule: str, solve: str) -> None:
        # Equal layouts can differ in the last digits.
        if figures and not self.force and (figure := figures[-1]).plan > figure.default * (1 + 1e-9):
            raise self.refusal(
                f"in {self.target}, where {rule}, it is worse than the default layout: "
                f"{figure.text(figure.plan)} against {figure.text(figure.default)} ({figure.measure}). "
                f"Keep the default, add --force, or make a plan for it with\n  {solve}"
            )


def input_names(plan: Plan | ReplicaPlan) -> list[str]:
    return [source.name for source in plan.inputs] or ["INPUT"]


def solve_command(plan: Plan | ReplicaPlan, *options: object) -> str:
    """A solve on the plan's own inputs. Capitals stand for what the plan does not remember."""
    words = ["placer", "solve", *input_names(plan)]
    if plan.model:
        words += ["--model", plan.model.name if plan.model.name in model_presets() else "MODEL"]
    if plan.options.weights:
        words += ["--weights", ",".join(f"{weight:g}" for weight in plan.options.weights)]
    return shlex.join([*words, *map(str, options), "-o", "new-plan.json"])
