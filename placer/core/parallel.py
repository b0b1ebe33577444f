"""Running independent tasks on threads, and telling an observer how far they are."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TypeVar

from joblib import Parallel, delayed, effective_n_jobs
from threadpoolctl import threadpool_limits

from .errors import require_range

Item = TypeVar("Item")
Result = TypeVar("Result")

# Called with a stage's name, the steps done and the steps in all.
Progress = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Workers:
    """Threads, since compiled kernels release the GIL and processes would each load them again."""

    jobs: int | None = None  # All cores by default.
    on_progress: Progress | None = None

    def __post_init__(self) -> None:
        if self.jobs is not None:
            require_range("--jobs", self.jobs, 1, 1024)

    @property
    def count(self) -> int:
        return int(effective_n_jobs(self.jobs or -1))

    def one_thread_each(self) -> AbstractContextManager[object]:
        """Keep BLAS to the calling thread, so that it neither fights the workers nor changes its sums' order."""
        limits: AbstractContextManager[object] = threadpool_limits(1)
        return limits

    def report(self, stage: str, done: int, total: int) -> None:
        if self.on_progress and stage:
            self.on_progress(stage, done, total)

    def map(self, task: Callable[[Item], Result], items: Sequence[Item], stage: str = "") -> list[Result]:
        """The results in the order of `items`. Progress is reported if the stage has a name."""
        results: list[Result] = []
        self.report(stage, 0, len(items))
        with Parallel(self.count, backend="threading", return_as="generator") as parallel:
            for result in parallel(delayed(task)(item) for item in items):
                results.append(result)
                self.report(stage, len(results), len(items))
        return results
