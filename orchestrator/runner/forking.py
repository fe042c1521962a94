"""Gives each run a fork of the runner, which ends as a script would and leaves nothing behind."""

import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NoReturn

from . import collector
from .lifeline import Lifeline

#: The system libraries of macOS, which NumPy and PyTorch use, may crash or hang in a fork.
IS_SAFE = sys.platform == "linux"
#: The status of a fork that has served its task. A run itself may well exit with 0.
_SERVED = 119
_BUFFERED = frozenset({io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom})

#: The files that were open before the fork. The collector no longer lists them.
_inherited: list[Any] = []


def fork_in_turn(serve: Callable[[], None], lifeline: Lifeline, read_files: Iterable[int]) -> NoReturn:
    """Calls `serve` in one fork after another, until one dies. This process then exits with the status of a shell.

    Forks share their place in the `read_files`, so those descriptors are wound back after each.
    """
    _inherited.extend(_flushed_files())
    places = {descriptor: os.lseek(descriptor, 0, os.SEEK_CUR) for descriptor in read_files}
    atexit._clear()  # what the import has made must outlast each run
    if multiprocessing := sys.modules.get("multiprocessing.util"):  # this one tidies what its own process has made
        atexit.register(multiprocessing._exit_function)
    collector.release()
    gc.freeze()  # a collection in a fork would copy every page that it walks
    group = os.getpgrp()
    while True:
        if not (child := os.fork()):
            os.setpgid(0, 0)
            lifeline.tie(os.getpid())
            serve()
            os._exit(_SERVED)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child, signal.SIGKILL)  # whatever it has started
        if status != _SERVED:
            os._exit(status if status >= 0 else 128 - status)
        lifeline.tie(group)
        for descriptor, place in places.items():
            os.lseek(descriptor, place, os.SEEK_SET)


def end_as_a_script() -> None:
    """Does what Python does as it exits, but waits for no thread or process that the run has left."""
    multiprocessing = sys.modules.get("multiprocessing")
    for process in multiprocessing.active_children() if multiprocessing else ():
        if not process.daemon:  # a pool ends its own
            process.kill()
    atexit._run_exitfuncs()
    _flushed_files()


def _flushed_files() -> list[Any]:
    files = [thing for thing in gc.get_objects() if type(thing) in _BUFFERED]
    for file in _inherited + files:
        with suppress(OSError, ValueError):
            file.flush()
    return files
