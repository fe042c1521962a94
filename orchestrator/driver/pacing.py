"""Keeps a chore that is done again and again within a share of the launch's time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Pacer:
    def __init__(self, share: float) -> None:
        self.share, self.due, self.last_seconds = share, 0.0, 0.0

    def is_due(self) -> bool:
        return time.monotonic() >= self.due

    @contextmanager
    def timed(self) -> Iterator[None]:
        """The shorter of the last two turns counts, so that an import or one slow answer causes no long silence."""
        start = time.monotonic()
        try:
            yield
        finally:
            seconds = time.monotonic() - start
            self.due, self.last_seconds = start + min(seconds, self.last_seconds) / self.share, seconds
