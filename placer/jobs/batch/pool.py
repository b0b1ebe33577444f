"""Keeping some workers busy with jobs, wherever they are."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Protocol

from .listing import Job
from .work import Outcome

_LOOK_FOR_WORKERS_SECONDS = 1.0


class Pool(Protocol):
    def capacity(self) -> int:
        """How many jobs may be under way now."""

    def submit(self, job: Job) -> Future[Outcome]: ...

    def outcome(self, future: Future[Outcome]) -> Outcome | BaseException:
        """What became of a finished job. Raises if the pool itself is lost."""

    def close(self) -> None:
        """Abandon what is under way."""


def run_jobs(jobs: Sequence[Job], pool: Pool) -> Iterator[tuple[Job, Outcome | BaseException]]:
    """In the order in which they end."""
    waiting, running = deque(jobs), dict[Future[Outcome], Job]()
    ended: list[tuple[Job, Outcome | BaseException]] = []
    while waiting or running or ended:
        # Workers get their next jobs before the last ones' results are written.
        for _ in range(min(pool.capacity() - len(running), len(waiting))):
            job = waiting.popleft()
            running[pool.submit(job)] = job
        yield from ended
        done = wait(running, _LOOK_FOR_WORKERS_SECONDS, FIRST_COMPLETED).done
        ended = [(running.pop(future), pool.outcome(future)) for future in done]
