"""The settings that a batch runs every input under, and what they are called."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...core.choices import Accounting
from ...core.cluster import Cluster
from ...core.errors import InputError, require_range
from ...core.hardware import Hardware
from ...core.limits import MAX_NODES
from ...core.replicas import ReplicaPlan
from ...formats.summary import AXES, Axis, Setting
from ..recipe import Recipe


@dataclass(frozen=True)
class Sweep:
    recipes: dict[Setting, Recipe]
    axes: tuple[Axis, ...]  # Those on which the settings differ.
    accounting: Accounting | None  # None for replicas.

    @classmethod
    def of(cls, recipes: Sequence[Recipe]) -> "Sweep":
        """Refuses what would fail for every input."""
        loaded = [recipe.loaded() for recipe in recipes]
        measures = {(getattr(each.options, "accounting", None), each.hardware is None) for each in loaded}
        if len(measures) != 1:
            raise InputError(
                "a batch needs one or more recipes whose figures compare: all for shards under one accounting, "
                "or all for replicas, either on clusters or not"
            )
        by_setting: dict[Setting, Recipe] = {}
        for recipe, setting in zip(recipes, map(_setting_of, loaded), strict=True):
            if by_setting.setdefault(setting, recipe) != recipe:
                raise InputError(f"the recipes of a batch must differ in one of {', '.join(AXES)}. Run them apart")
        axes = tuple(axis for axis in AXES if len({getattr(each, axis) for each in by_setting}) > 1)
        return cls(by_setting, axes, measures.pop()[0])

    def folder(self, setting: Setting) -> str:
        """Such as `topology=mesh-4x8,tflops=2.5`, or nothing where nothing is swept."""
        cells = (f"{axis.replace('_', '-')}={spelled(getattr(setting, axis))}" for axis in self.axes)
        return ",".join(cells).replace(":", "-")


def spelled(value: str | float | None) -> str:
    """With all its digits, so that no two values look alike."""
    return "default" if value is None else str(value).removesuffix(".0")


def _setting_of(recipe: Recipe) -> Setting:
    hardware, ranks, slots = recipe.hardware, recipe.ranks, recipe.slots
    assert isinstance(hardware, Hardware | Cluster | None) and recipe.options
    if recipe.options.weights:
        raise InputError("weights have no effect in a batch, where each job has one input. Leave them out")
    if isinstance(recipe.current, ReplicaPlan):
        ranks, slots = recipe.current.num_ranks, recipe.current.num_slots if slots is None else slots
    if recipe.replicas:
        if ranks is None or slots is None:
            raise InputError("replicas need both --ranks and --slots, the slots of all ranks together")
        require_range("--ranks", ranks, 1, MAX_NODES)
        if slots < 1 or slots % ranks:
            raise InputError(f"--slots {slots} does not divide among {ranks} ranks. It counts the slots of all ranks")
    return Setting(
        topology=hardware.topology.lower().replace(" ", "") if isinstance(hardware, Hardware) else None,
        tflops=float(hardware.tflops) if hardware else None,
        link_bandwidth=float(hardware.link_bandwidth) if hardware else None,
        batch=recipe.options.batch,
        slots=slots,
    )
