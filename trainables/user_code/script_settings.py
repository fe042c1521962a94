"""Undoes what a script commonly sets for its whole process, where that process is the caller's."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def script_settings_undone() -> Iterator[None]:
    """Afterwards the root logger, the way to start processes, signals' handlers, streams and variables are as before.

    Workers inherit the variables, so one module's would reach the runs of all others.
    """
    root, method = logging.getLogger(), multiprocessing.get_start_method(allow_none=True)
    handlers, level, variables, streams = list(root.handlers), root.level, dict(os.environ), (sys.stdout, sys.stderr)
    on_signals = {number: signal.getsignal(number) for number in signal.valid_signals()}
    try:
        yield
    finally:
        root.handlers[:] = handlers
        root.setLevel(level)
        multiprocessing.set_start_method(method, force=True)
        sys.stdout, sys.stderr = streams
        _set_environment(variables)
        for number, handler in on_signals.items():
            if signal.getsignal(number) is not handler and handler is not None and _is_main_thread():
                signal.signal(number, handler)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _set_environment(variables: Mapping[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)
