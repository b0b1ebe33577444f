"""Jobs on this machine. Small solves are mostly Python, so threads would queue for the interpreter."""

import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from multiprocessing import resource_tracker

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from ...core.errors import InputError
from .listing import Job
from .work import Outcome, solve_job

# Libraries would each start a thread for every core, in every process.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_FEW_ROUNDS = 4


def first_shares(cores: int, num_jobs: int) -> list[int]:
    """Threads for each of the jobs that start together. All later jobs get one.

    Jobs beyond a multiple of the cores would leave cores idle at the end, so that many go first and share all cores.
    Over many rounds, that gains less than it costs to start the other processes late.
    """
    count = num_jobs % cores if num_jobs < _FEW_ROUNDS * cores else 0
    return [cores // count + (index < cores % count) for index in range(count)]


class Processes:
    """Processes that last for the whole batch. Each has its own executor, so that a crash costs only its own job."""

    def __init__(self, cores: int, num_jobs: int) -> None:
        self._free_cores, self._shares = cores, first_shares(cores, num_jobs)
        self._idle: list[ProcessPoolExecutor] = []
        self._busy: dict[Future[Outcome], tuple[ProcessPoolExecutor, int]] = {}
        # An executor replaces a process that has grown much, as after a large trace. No job is lost by that.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs", module="joblib")

    def capacity(self) -> int:
        return len(self._busy) + (len(self._shares) or self._free_cores)

    def submit(self, job: Job) -> Future[Outcome]:
        threads = self._shares.pop(0) if self._shares else 1
        executor = self._idle.pop() if self._idle else _new_executor()
        future: Future[Outcome]
        with _holding_ctrl_c():  # An executor starts its process with its first job.
            try:
                future = executor.submit(solve_job, job.input.path, job.recipe, threads)
            except BrokenProcessPool:
                executor = _new_executor()
                future = executor.submit(solve_job, job.input.path, job.recipe, threads)
        self._busy[future] = executor, threads
        self._free_cores -= threads
        return future

    def outcome(self, future: Future[Outcome]) -> Outcome | BaseException:
        executor, threads = self._busy.pop(future)
        self._idle.append(executor)
        self._free_cores += threads
        if isinstance(future.exception(), BrokenProcessPool):
            return InputError("its process was killed or crashed. If memory ran out, lower --jobs")
        return future.exception() or future.result()

    def close(self) -> None:
        for executor in (*self._idle, *(executor for executor, _ in self._busy.values())):
            executor.shutdown(kill_workers=True)


@contextmanager
def _holding_ctrl_c() -> Iterator[None]:
    """A process inherits the blocked signal, so Ctrl-C cannot break into its imports, before `_follow` has run."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # Started along with the process, it would unblock the signal.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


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
