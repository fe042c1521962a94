"""Tells the launch what can't wait for a job's next event: the runs' news, and how long the storage holds them up."""

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Self

from ...analysis.store import Storage, outages
from ...trainables.events import Failed
from .messages import Completed, Delayed, JobEvent, Trouble
from .news import News, Outbox

#: Delays don't count against a `timeout`. The launch kills a run a second after its time is up, so it must hear sooner.
TELL_SECONDS = 0.25


class Teller:
    """Inside, a thread sends the news and each delay as they grow. The last news is sent on leaving."""

    def __init__(self, storage: Storage, outbox: Outbox, send: Callable[[Delayed | News], None]) -> None:
        self.storage, self.outbox, self.send = storage, outbox, send
        self.ended, self.sending = threading.Event(), threading.Lock()
        self.thread = threading.Thread(target=self._tell, args=[outages.DELAY.seconds()], daemon=True)

    def __enter__(self) -> Self:
        self.thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.ended.set()
        self.thread.join()
        self._send_news()

    def after_news(self, events: Iterable[JobEvent]) -> Iterator[JobEvent]:
        """Passes the events on. The launch may end with a run, so the news is sent before each end."""
        for event in events:
            if isinstance(event, Completed | Failed | Trouble):
                self._send_news()
            yield event

    def _tell(self, told: float) -> None:
        while not self.ended.wait(TELL_SECONDS):
            if (seconds := outages.DELAY.seconds()) > told:
                self.send(Delayed(seconds - told, str(self.storage.outages.cause or "")))
                told = seconds
            self._send_news()

    def _send_news(self) -> None:
        with self.sending:
            if news := self.outbox.take():
                self.send(news)
