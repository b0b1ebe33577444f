"""How a command ends when its input, the machine or a signal stops it."""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

import click
from click.exceptions import Exit

from placer import InputError

# As shells number them. None is 1, by which `check` and `batch` report their findings.
_BY_SIGNAL = 128
_CLOSED_PIPE = 141
_NO_MEMORY = "there is not enough memory. Use fewer --layers or --jobs, or a smaller input"
# What Python and the loader of libraries say when they reach a cap on memory.
_SIGNS_OF_NO_MEMORY = ("can't start new thread", "failed to map segment", "Cannot allocate memory")


class _Failure(click.ClickException):
    exit_code = 2


class _Terminated(KeyboardInterrupt):
    """Unwinds as Ctrl-C does, so that unfinished outputs are removed."""


@contextmanager
def plain_failures() -> Iterator[None]:
    """One line and an exit status for all that is not a fault in placer itself."""
    usual_hook = threading.excepthook

    def on_thread_error(failure: threading.ExceptHookArgs) -> None:
        if _is_lack_of_memory(failure.exc_value):
            click.echo("A thread ran out of memory.", err=True)
        else:
            usual_hook(failure)

    threading.excepthook = on_thread_error
    try:
        yield
    except InputError as error:
        raise _Failure(str(error)) from error
    except _Terminated as error:
        click.echo("Terminated.", err=True)
        raise Exit(_BY_SIGNAL + signal.SIGTERM) from error
    except KeyboardInterrupt as error:
        click.echo("Interrupted.", err=True)
        raise Exit(_BY_SIGNAL + signal.SIGINT) from error
    except BrokenPipeError as error:
        _drop_unwritten_output()
        raise Exit(_CLOSED_PIPE) from error
    except UnicodeEncodeError as error:
        name = error.object[max(error.start - 40, 0) : error.end + 40]
        raise _Failure(f"{name!a} cannot be written as {error.encoding}. Rename it") from error
    except Exception as error:
        if _is_lack_of_memory(error):
            raise _Failure(_NO_MEMORY) from error
        if not isinstance(error, OSError):
            raise
        _drop_unwritten_output()
        place = f"{error.filename}: " if error.filename else ""
        raise _Failure(f"{place}{error.strerror or error}. Check the path, and the space on its disk") from error
    finally:
        threading.excepthook = usual_hook


def _is_lack_of_memory(error: BaseException | None) -> bool:
    """Libraries wrap it in errors of their own, or fail again as they clean up."""
    return error is not None and (
        isinstance(error, MemoryError)
        or any(sign in str(error) for sign in _SIGNS_OF_NO_MEMORY)
        or _is_lack_of_memory(error.__context__)
    )


def _drop_unwritten_output() -> None:
    """Python would try it again as it exits, and print that error too."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Schedulers, `timeout` and `docker stop` end a command with this signal."""

    def stop(number: int, frame: FrameType | None) -> None:
        raise _Terminated

    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def abandoning_workers() -> Iterator[None]:
    """For the whole process. Python aborts if it shuts down while a thread of a failed job is inside the LP solver."""
    status = None

    def leave() -> None:
        if status and threading.active_count() > 1:
            _drop_unwritten_output()
            os._exit(status)

    atexit.register(leave)  # The first registered runs last, after the libraries have cleaned up.
    try:
        yield
    except SystemExit as ending:
        status = ending.code if isinstance(ending.code, int) else None
        raise
