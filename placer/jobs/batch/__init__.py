"""Solving every trace in a folder, under one setting or many."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import InputError
from ...core.parallel import Progress, Workers
from ...formats.summary import Entry, Result, Summary, write_summary
from ..recipe import Recipe
from .dask_cluster import DaskCluster
from .finding import Input, find_inputs
from .listing import Job, list_jobs
from .pool import Pool, run_jobs
from .processes import Processes
from .store import Store
from .sweep import Sweep

SOLVING, WAITING_FOR_RUN, WAITING_FOR_WORKERS = "Solving", "Waiting for another run", "Waiting for workers"


@dataclass(frozen=True)
class Batch:
    summary: Summary
    reused: int  # Jobs that an earlier run had finished.
    inputs: tuple[Input, ...]
    skipped: Mapping[str, str]  # What is not a job, and why.

    @property
    def failed(self) -> list[Entry]:
        return [entry for entry in self.summary.jobs if entry.status == "failed"]


def batch(
    folder: str | Path,
    output: str | Path,
    recipes: Recipe | Sequence[Recipe] | None = None,
    *,
    exclude: Sequence[str] = (),
    dry_run: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    on_progress: Progress | None = None,
    on_job: Callable[[Entry], None] | None = None,
) -> Batch:
    """Solve each trace or dump in and below `folder` with each recipe, and write plans and a summary to `output`.

    A job that fails is reported, not raised. What an earlier run finished is kept, unless its input or recipe has
    changed. A folder's config.json takes the place of the recipes' model. Names that match a pattern of `exclude` are
    passed over. `jobs` is the number of cores to use here, and `scheduler` the address of a Dask cluster to use
    instead. `on_job` hears of each job as it ends. A `dry_run` writes nothing, and leaves as pending what would run.
    """
    if scheduler is not None and (jobs is not None or not scheduler):
        raise InputError("--scheduler takes an address, and no --jobs: the cluster's workers say how many jobs run")
    folder, output, workers = Path(folder), Path(output), Workers(jobs, on_progress)
    sweep = Sweep.of(recipes if isinstance(recipes, Sequence) else [recipes or Recipe()])
    found = find_inputs(folder, output, [exclude] if isinstance(exclude, str) else exclude, workers)
    store = Store(output, folder)
    if not found.inputs:
        example = next((f" (skipped {name}: {reason})" for name, reason in found.skipped.items()), "")
        raise InputError(f"{folder}: it holds no traces or dumps{example}. Check the path")
    run = _Run(list_jobs(found.inputs, sweep, workers), sweep, store, folder)
    if dry_run:
        reused = run.recall(copy=False)
    else:
        with store.locked(on_wait=lambda: workers.report(WAITING_FOR_RUN, 0, len(run.entries))):
            reused = run.recall(copy=True)
            # From here on, an older summary could describe a plan that has been replaced.
            write_summary(run.summary(), output)
            try:
                run.solve(workers, scheduler, on_job)
            finally:
                write_summary(run.summary(), output)
    return Batch(run.summary(), reused, tuple(found.inputs), found.skipped)


class _Run:
    def __init__(self, jobs: Sequence[Job], sweep: Sweep, store: Store, folder: Path) -> None:
        self._sweep, self._store, self._folder = sweep, store, folder.absolute()
        self.entries = {job: Entry(input=job.input.name, setting=job.setting, status="pending") for job in jobs}

    def summary(self) -> Summary:
        jobs, axes, accounting = tuple(self.entries.values()), self._sweep.axes, self._sweep.accounting
        return Summary(kind="shards" if accounting else "replicas", accounting=accounting, swept=axes, jobs=jobs)

    def recall(self, copy: bool) -> int:
        """Settle the jobs that need no solve, and count those that were done before."""
        for job in self.entries:
            try:
                if job.error:
                    raise InputError(job.error)
                if receipt := self._store.receipt(job.key, job.plan):
                    if copy and receipt.plan != job.plan:
                        self._store.keep(job.key, job.plan, receipt, receipt.result)
                    self._solved(job, receipt.result)
            except InputError as error:
                self._failed(job, error)
        return sum(entry.status == "solved" for entry in self.entries.values())

    def solve(self, workers: Workers, scheduler: str | None, on_job: Callable[[Entry], None] | None) -> None:
        pending, done = [job for job, entry in self.entries.items() if entry.status == "pending"], 0
        if not pending:
            return

        def report(threads: int = 1) -> None:
            workers.report(SOLVING if threads else WAITING_FOR_WORKERS, done, len(pending))

        pool: Pool = DaskCluster(scheduler, report) if scheduler else Processes(workers.count, len(pending))
        with closing(pool):
            report()
            for job, outcome in run_jobs(pending, pool):
                if isinstance(outcome, BaseException):
                    self._failed(job, outcome)
                else:
                    try:
                        job.require_unchanged()
                        self._store.keep(job.key, job.plan, *outcome)
                        self._solved(job, outcome[1])
                    except (InputError, UnicodeError) as error:
                        self._failed(job, error)
                done += 1
                report()
                if on_job:
                    on_job(self.entries[job])

    def _solved(self, job: Job, result: Result) -> None:
        name = job.input.name
        self.entries[job] = Entry(input=name, setting=job.setting, status="solved", plan=job.plan, result=result)

    def _failed(self, job: Job, error: BaseException) -> None:
        """The message leaves out the input's name, so that jobs which failed alike read alike."""
        message = str(error) if isinstance(error, InputError) else f"unexpected {type(error).__name__}: {error}"
        message = re.sub(rf"^{re.escape(str(job.input.path))}(?= )", "it", message.removeprefix(f"{job.input.path}: "))
        message = message.replace(f"{self._folder}{os.sep}", "").encode(errors="backslashreplace").decode()
        self.entries[job] = Entry(input=job.input.name, setting=job.setting, status="failed", message=message)
