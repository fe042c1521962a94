"""Tells the launch how long the storage holds a worker up, since that time doesn't count against a `timeout`."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...analysis.store import Storage, outages
from .messages import Delayed

#: The launch kills a run a second after its time is up, so it must hear sooner.
TELL_SECONDS = 0.25


@contextmanager
def delays_told(storage: Storage, send: Callable[[Delayed], None]) -> Iterator[None]:
    """Inside, a thread sends each delay as it grows."""
    ended = threading.Event()

    def tell(told: float) -> None:
        while not ended.wait(TELL_SECONDS):
            if (seconds := outages.DELAY.seconds()) > told:
                send(Delayed(seconds - told, str(storage.outages.cause or "")))
                told = seconds

    (thread := threading.Thread(target=tell, args=[outages.DELAY.seconds()], daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
