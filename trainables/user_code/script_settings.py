"""Undoes what a script commonly sets for its whole process, where that process is the caller's."""

import logging
import multiprocessing
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def script_settings_undone() -> Iterator[None]:
    """Afterwards it is as if `logging.basicConfig` and `multiprocessing.set_start_method` hadn't been called inside."""
    root, method = logging.getLogger(), multiprocessing.get_start_method(allow_none=True)
    handlers, level = list(root.handlers), root.level
    try:
        yield
    finally:
        root.handlers[:] = handlers
        root.setLevel(level)
        multiprocessing.set_start_method(method, force=True)
