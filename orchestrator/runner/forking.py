"""Gives each run a fork of the runner, which ends as a script would and leaves nothing behind."""

import _io
import atexit
import gc
import io
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NoReturn

from . import collector
from .lifeline import Lifeline

#: The system libraries of macOS, which NumPy and PyTorch use, may crash or hang in a fork.
IS_SAFE = sys.platform == "linux"
#: The status of a fork that has served its task. A run itself may well exit with 0.
_SERVED = 119
#: How long the programs that a run has left get to end by themselves.
TIDY_SECONDS = 0.5
#: What libraries do at the exit that concerns only their own process.
_AT_EXIT = {"logging": "shutdown", "multiprocessing.util": "_exit_function"}
#: These are closed after the files that wrap them.
_UNDERLYING = frozenset({io.BufferedWriter, io.BufferedRandom, io.FileIO})

#: The files that were open before the fork. The collector no longer lists them.
_inherited: list[Any] = []


def fork_in_turn(serve: Callable[[], None], lifeline: Lifeline, read_files: Iterable[int]) -> NoReturn:
    """Calls `serve` in one fork after another, until one dies. This process then exits with the status of a shell.

    Forks share their place in the `read_files`, so those descriptors are wound back after each.
    """
    _inherited.extend(flush_files())
    places = {descriptor: os.lseek(descriptor, 0, os.SEEK_CUR) for descriptor in read_files}
    atexit._clear()  # what the import has made must outlast each run
    for module, function in _AT_EXIT.items():
        if module in sys.modules:
            atexit.register(getattr(sys.modules[module], function))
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
        _end_group(child)
        if status != _SERVED:
            os._exit(status if status >= 0 else 128 - status)
        lifeline.tie(group)
        for descriptor, place in places.items():
            os.lseek(descriptor, place, os.SEEK_SET)


def _end_group(group: int) -> None:
    """Ends what a run has started. The trackers of `multiprocessing` and joblib ignore SIGTERM, and tidy up first."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGTERM)
        deadline = time.monotonic() + TIDY_SECONDS
        while time.monotonic() < deadline:
            time.sleep(0.005)
            os.killpg(group, 0)
        os.killpg(group, signal.SIGKILL)


def flush_files() -> list[Any]:
    """Flushes all open files, and returns those that this process has opened."""
    files = [thing for thing in gc.get_objects() if issubclass(type(thing), _io._IOBase)]
    for file in _inherited + files:
        with suppress(Exception):
            file.flush()
    return files


def may_linger() -> bool:
    """Flushes all files, and says whether `end_as_a_script` may have more to do."""
    return bool(flush_files()) or "threading" in sys.modules or atexit._ncallbacks() > 0


def end_as_a_script() -> None:
    """Does what Python does as it exits: it waits for threads and processes, calls `atexit` and closes files."""
    if threading := sys.modules.get("threading"):
        with suppress(Exception):
            threading._shutdown()
    atexit._run_exitfuncs()
    for file in sorted(flush_files(), key=lambda file: type(file) in _UNDERLYING):
        with suppress(Exception):
            file.close()
