"""Jobs on this machine. Small solves are mostly Python, so threads would queue for the interpreter."""

import os
import signal
import threading
import time
from concurrent.futures import Future

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from ...core.errors import InputError
from .listing import Job
from .work import Outcome, solve_job

# Libraries would each start a thread for every core, in every process.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Processes:
    """Processes that last for the whole batch. Each has its own executor, so that a crash costs only its own job."""

    def __init__(self, cores: int, num_jobs: int) -> None:
        count = min(cores, num_jobs)
        self._idle = [_Worker(cores // count + (index < cores % count)) for index in range(count)]
        self._busy: dict[Future[Outcome], _Worker] = {}

    def capacity(self) -> int:
        return len(self._idle) + len(self._busy)

    def submit(self, job: Job) -> Future[Outcome]:
        future = self._idle[-1].submit(job)
        self._busy[future] = self._idle.pop()
        return future

    def outcome(self, future: Future[Outcome]) -> Outcome | BaseException:
        self._idle.append(self._busy.pop(future))
        if isinstance(future.exception(), BrokenProcessPool):
            return InputError("its process was killed or crashed. If memory ran out, lower --jobs")
        return future.exception() or future.result()

    def close(self) -> None:
        for worker in (*self._idle, *self._busy.values()):
            worker.executor.shutdown(kill_workers=True)


class _Worker:
    def __init__(self, threads: int) -> None:
        self._threads, self.executor = threads, _new_executor()

    def submit(self, job: Job) -> Future[Outcome]:
        task = (solve_job, job.input.path, job.recipe, self._threads)
        try:
            future: Future[Outcome] = self.executor.submit(*task)
        except BrokenProcessPool:
            self.executor = _new_executor()
            future = self.executor.submit(*task)
        return future


def _new_executor() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, initializer=_follow, initargs=(os.getpid(),), env=_ONE_THREAD)


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed outright."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
