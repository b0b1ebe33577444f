"""A job for each input and setting, with a key that changes whenever its plan could."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from hashlib import sha256
from pathlib import Path, PurePosixPath

import msgspec
import numpy as np

from ...core.errors import InputError
from ...core.parallel import Workers
from ...core.version import VERSION
from ...formats.dumps import tensorrt_llm
from ...formats.summary import Setting
from ..recipe import Recipe
from .finding import Input
from .store import PLANS, digest_of
from .sweep import Sweep

MAX_JOBS = 200_000

_Stamp = tuple[tuple[int, int], ...]


@dataclass(frozen=True, eq=False)
class Job:
    input: Input
    setting: Setting
    plan: str  # Within the output folder.
    recipe: Recipe
    key: str = ""
    stamp: _Stamp = ()
    error: str | None = None  # Why it cannot run. It then has no key.

    def require_unchanged(self) -> None:
        """A plan for newer content must not be filed under the older content's key."""
        if _stamp_of(self.input) != self.stamp:
            raise InputError("it changed while the batch ran. Run the batch again")


def list_jobs(inputs: Sequence[Input], sweep: Sweep, workers: Workers) -> list[Job]:
    if (count := len(inputs) * len(sweep.recipes)) > MAX_JOBS:
        raise InputError(f"that makes {count:,} jobs, and the limit is {MAX_JOBS:,}. Split the folder or the sweep")

    @cache
    def recipe_for(config: Path | None, setting: Setting, counts_slots: bool) -> tuple[Recipe, str]:
        """Only an input that `counts_slots` needs the placement that ran."""
        recipe = sweep.recipes[setting]
        placement = Path(recipe.placement) if isinstance(recipe.placement, str) else recipe.placement
        recipe = replace(recipe, model=config or recipe.model, placement=placement if counts_slots else None).loaded()
        return recipe, sha256(msgspec.json.encode(recipe, enc_hook=_content_of)).hexdigest()

    for setting in sweep.recipes:  # A fault here is the caller's, not one job's.
        if recipe_for(None, setting, True)[0].placement and not any(tensorrt_llm.matches(i.files) for i in inputs):
            raise InputError(
                "--placement is for TensorRT-LLM's statistics, and no input is such a folder. Leave it out"
            )

    def jobs_of(source: Input) -> list[Job]:
        # The suffix stays, since a.npz may lie beside a.csv. A name is made of names that exist, so it has no "..".
        name = "plan.json" if source.name == "." else f"{source.name}.plan.json"
        jobs = [
            Job(source, setting, str(PurePosixPath(PLANS, sweep.folder(setting), name)), recipe)
            for setting, recipe in sweep.recipes.items()
        ]
        try:
            if source.error:
                raise InputError(source.error)
            stamp = _stamp_of(source)
            # A plan names its input.
            content = os.fsencode(source.path.name), [(os.fsencode(f.name), _content_of(f)) for f in source.files]
            for index, job in enumerate(jobs):
                recipe, digest = recipe_for(source.config, job.setting, tensorrt_llm.matches(source.files))
                key = sha256(msgspec.json.encode([VERSION, content, digest])).hexdigest()
                jobs[index] = replace(job, recipe=recipe, key=key, stamp=stamp)
        except InputError as error:
            return [replace(job, error=str(error)) for job in jobs]
        return jobs

    return [job for jobs in workers.map(jobs_of, inputs, "Reading") for job in jobs]


def _stamp_of(source: Input) -> _Stamp:
    try:
        return tuple((status.st_size, status.st_mtime_ns) for status in map(Path.stat, source.files))
    except OSError as error:
        raise InputError(f"{error.filename}: cannot read it: {error.strerror}. Check the path") from error


def _content_of(value: Path | np.ndarray | np.generic) -> object:
    if not isinstance(value, Path):
        return value.tolist()
    try:
        return digest_of(value)
    except OSError as error:
        raise InputError(f"{value}: cannot read it: {error.strerror}. Check the path") from error
