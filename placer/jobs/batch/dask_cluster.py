"""Jobs on a Dask cluster. All files are read and written here, so its workers need no share in the file system."""

import warnings
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import replace
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from ...core.errors import InputError
from ...core.loads import Loads
from ...core.trace import Trace
from ...core.version import VERSION
from ..recipe import Recipe
from .listing import Job
from .work import Outcome, solve_job

_CONNECT_SECONDS = 10


class DaskCluster:
    def __init__(self, address: str, on_workers: Callable[[int], None]) -> None:
        """`on_workers` is told the cluster's threads whenever they are counted."""
        try:
            import distributed
        except ImportError as error:
            raise InputError('--scheduler needs Dask. In the checkout, run: pip install ".[dask]"') from error
        self._dask: Any = distributed
        self._address, self._on_workers = address, on_workers
        self._last: tuple[Path, Recipe, list[Trace | Loads]] | None = None
        try:
            self._client = self._dask.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(
                f"cannot reach a Dask scheduler at {address} ({error}). Give the address that `dask scheduler` prints"
            ) from error
        self._executor: Executor = self._client.get_executor(pure=False)

    def capacity(self) -> int:
        """Few jobs wait in the cluster, as each holds its trace. An empty one gets some, to make it scale up."""
        try:
            threads = sum(self._client.nthreads().values())
        except Exception as error:  # Its type depends on how far the client is with closing.
            raise self._lost() from error
        self._on_workers(threads)
        return 2 * max(threads, 1)

    def submit(self, job: Job) -> Future[Outcome]:
        future: Future[Outcome] = Future()
        try:
            workloads = self._read(job)
        except Exception as error:
            future.set_exception(error)
            return future
        if self._client.status != "running":
            raise self._lost()
        # The trace goes within the task. Scattered, as Dask advises, it would be lost with the worker that held it.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._executor.submit(_Task(VERSION, workloads, replace(job.recipe, placement=None)))

    def outcome(self, future: Future[Outcome]) -> Outcome | BaseException:
        if future.cancelled():
            raise self._lost()
        if isinstance(future.exception(), self._dask.KilledWorker):
            return InputError("several workers died while they had it. Check their logs and their memory")
        return future.exception() or future.result()

    def close(self) -> None:
        self._client.close()

    def _read(self, job: Job) -> list[Trace | Loads]:
        """The jobs of one input follow each other, so a sweep reads it once."""
        path, recipe = job.input.path, Recipe(job.recipe.model, placement=job.recipe.placement)
        if self._last is None or self._last[:2] != (path, recipe):
            self._last = path, recipe, recipe.read(path)
        return self._last[2]

    def _lost(self) -> InputError:
        return InputError(f"lost the Dask scheduler at {self._address}. Finished jobs are kept: run the batch again")


class _Task:
    """One opaque object, since Dask would look through arguments and rebuild the dataclasses among them."""

    def __init__(self, version: str, workloads: list[Trace | Loads], recipe: Recipe) -> None:
        self.__name__, self._version, self._workloads, self._recipe = "placer", version, workloads, recipe

    def __call__(self) -> Outcome:
        if self._version != VERSION:
            raise InputError(f"a worker has placer {VERSION}, not {self._version}. Install the same everywhere")
        # For good: a solve restores the limit that it found, which must not free BLAS under another thread's solve.
        threadpool_limits(1)
        return solve_job(self._workloads, self._recipe, 1)
