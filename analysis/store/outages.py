"""Carries a launch or a job through the times when its storage doesn't answer.

A change is sent again under the same name, so one whose answer was lost isn't stored twice. Outside a launch or a job
nothing waits: a command fails after a few seconds if S3 doesn't answer as it starts.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from .files import R, StorageError

#: How long a launch or a job waits for its storage before it gives up.
PATIENCE_SECONDS = 900.0
#: How long a request is tried again at once. A server may allow only one write a second for a key.
BRIEF_SECONDS = 2.0
#: The pause between tries during an outage.
PAUSE_SECONDS = 1.0
#: A writer waits `BRIEF_SECONDS` for its answer, and a second more for each so many bytes.
BYTES_A_SECOND = 2**20
_POLL_SECONDS = 0.25

_Answer = TypeVar("_Answer", covariant=True)


class Unavailable(StorageError):
    """A storage that may answer again soon."""


class Repeatable(Protocol[_Answer]):
    """Something to ask of a storage, which does no harm if it is asked twice.

    A `thorough` try waits long for its answer, so it is made only of a server that has just answered.
    """

    def __call__(self, thorough: bool, /) -> _Answer: ...


class Delay:
    """Adds up how long requests have held this process up. The start of each is free, as any request takes that."""

    FREE_SECONDS = 0.25

    def __init__(self) -> None:
        self._lock, self._held, self._since, self._past = threading.Lock(), 0, 0.0, 0.0

    def seconds(self) -> float:
        with self._lock:
            return self._past + (self._present() if self._held else 0.0)

    @contextmanager
    def counted(self) -> Iterator[None]:
        with self._lock:
            self._since = self._since if self._held else time.monotonic()
            self._held += 1
        try:
            yield
        finally:
            with self._lock:
                self._held -= 1
                self._past += 0.0 if self._held else self._present()

    def _present(self) -> float:
        return max(0.0, time.monotonic() - self._since - self.FREE_SECONDS)


DELAY = Delay()


@dataclass
class _Change:
    request: Repeatable[None]
    size: int
    #: Its first try, which may still be on its way.
    first: Future[None] | None = None


@dataclass
class _Outage:
    unsent: deque[_Change] = field(default_factory=deque)
    #: There is none while a change is only slow.
    cause: Unavailable | None = None
    #: A lasting error that one of its changes has met. Nothing is sent after that.
    failure: Exception | None = None


class Outages:
    """Makes a storage's requests, and tries them again after errors that may pass.

    Inside `outlasted`, a change never waits for long. It joins a queue, which a thread sends in order once the storage
    answers, so what is stored is always what a kill could have left. A read waits until that queue is empty.
    """

    def __init__(self, probe: Repeatable[object] = lambda thorough: None) -> None:
        self._probe, self._has_answered = probe, False
        #: What was given to each `outlasted` that has not been left.
        self._meanwhile: list[Callable[[], None]] = []
        self._outage: _Outage | None = None
        self._changed, self._thread = threading.Condition(), threading.local()
        #: How many have ended.
        self.ended = 0

    @property
    def is_away(self) -> bool:
        return self._outage is not None

    @property
    def cause(self) -> Unavailable | None:
        """The first error of the present outage."""
        return outage.cause if (outage := self._outage) else None

    def unsent(self) -> list[int]:
        """Returns the bytes in each change that waits."""
        with self._changed:
            return [change.size for change in self._outage.unsent] if self._outage else []

    @contextmanager
    def outlasted(self, meanwhile: Callable[[], None]) -> Iterator[None]:
        """Inside, outages are waited out. What is unsent on leaving is dropped, so `settle` first.

        A thread that waits calls `meanwhile` several times a second, which may raise to end the wait.
        """
        self._meanwhile.append(meanwhile)
        try:
            yield
        finally:
            with self._changed:
                self._meanwhile.remove(meanwhile)
                self._outage = self._outage if self._meanwhile else None
                self._changed.notify_all()

    @contextmanager
    def unless_away(self) -> Iterator[None]:
        """Leaves the block where one of this thread's reads would wait."""
        before, self._thread.is_hurried = self._is_hurried(), True
        try:
            yield
        except _Skipped:
            pass
        finally:
            self._thread.is_hurried = before

    def check(self) -> None:
        """Raises the lasting error that a change has met after its writer had gone on."""
        if (outage := self._outage) and outage.failure:
            raise outage.failure

    def settle(self) -> None:
        """Waits until every change is stored, and the storage answers."""
        with DELAY.counted():
            self._wait(time.monotonic())

    def read(self, request: Repeatable[R]) -> R:
        if not self._meanwhile:
            return self._without_waiting(request)
        start, is_retry = time.monotonic(), False
        with DELAY.counted():
            while True:
                self._wait(start)
                try:
                    return request(True) if is_retry else self._briefly(request)
                except Unavailable as error:
                    is_retry = True
                    self._fall_behind(None, error)

    def change(self, request: Repeatable[None], size: int = 0) -> None:
        if not self._meanwhile:
            return self._without_waiting(request)
        self.check()
        change = _Change(request, size)
        if not self.is_away:
            # A server that takes a write and never answers can hold it for 12 s.
            change.first = _in_a_thread(lambda: self._briefly(request))
            with DELAY.counted():
                wait([change.first], BRIEF_SECONDS + size / BYTES_A_SECOND)
            if change.first.done() and not isinstance(change.first.exception(), Unavailable):
                return change.first.result()
        self._fall_behind(change, None)

    def _is_hurried(self) -> bool:
        return getattr(self._thread, "is_hurried", False)

    def _without_waiting(self, request: Repeatable[R]) -> R:
        try:
            return self._briefly(request)
        except Unavailable:
            if not self._has_answered:
                raise
        self._briefly(self._probe)
        return request(True)

    def _briefly(self, request: Repeatable[R]) -> R:
        end, pause = time.monotonic() + BRIEF_SECONDS, 0.0
        while True:
            try:
                answer, self._has_answered = request(False), True
                return answer
            except Unavailable:
                if time.monotonic() + pause >= end:
                    raise
            time.sleep(pause)
            pause = min(2 * pause + BRIEF_SECONDS / 100, BRIEF_SECONDS / 8)

    def _wait(self, start: float) -> None:
        while outage := self._outage:
            self.check()
            if self._is_hurried():
                raise _Skipped
            if outage.cause and time.monotonic() - start >= PATIENCE_SECONDS:
                raise given_up(outage.cause)
            for meanwhile in self._meanwhile:
                meanwhile()
            with self._changed:
                if self._outage is outage:
                    self._changed.wait(_POLL_SECONDS)

    def _fall_behind(self, change: _Change | None, cause: Unavailable | None) -> None:
        with self._changed:
            if not self._meanwhile:  # another thread has left `outlasted`
                raise cause or Unavailable("the storage doesn't answer")
            if self._outage is None:
                self._outage = _Outage()
                threading.Thread(target=self._catch_up, args=[self._outage]).start()
            self._outage.cause = self._outage.cause or cause
            self._outage.unsent.extend([change] if change else [])

    def _catch_up(self, outage: _Outage) -> None:
        """Sends what is unsent, and then ends the outage."""
        with self._changed:  # until its first change or cause is in
            has_failed = outage.cause is not None
        while self._outage is outage:
            try:
                if has_failed:
                    time.sleep(PAUSE_SECONDS)
                    if self._outage is outage:
                        self._probe(False)
                self._send_all(outage, has_failed)
            except Unavailable as error:
                outage.cause, has_failed = outage.cause or error, True
            except Exception as error:
                outage.failure = error
                return

    def _send_all(self, outage: _Outage, is_retry: bool) -> None:
        while True:
            with self._changed:
                if self._outage is not outage:
                    return
                if not outage.unsent:
                    self.ended += 1
                    self._outage = None
                    return self._changed.notify_all()
            change = outage.unsent[0]
            error = change.first.exception() if change.first else None
            if error and not (outage.cause and isinstance(error, Unavailable)):
                raise error
            if error or not change.first:
                change.request(True) if is_retry else self._briefly(change.request)
            with self._changed:
                outage.unsent.popleft()
            is_retry = False


class _Skipped(Exception):
    """A read that would wait, inside `unless_away`."""


def given_up(cause: Unavailable) -> Unavailable:
    return Unavailable(f"gave up waiting for the storage after {PATIENCE_SECONDS / 60:.0f} min: {cause}")


def _in_a_thread(action: Callable[[], None]) -> Future[None]:
    future: Future[None] = Future()

    def act() -> None:
        try:
            future.set_result(action())  # type: ignore[func-returns-value]
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=act).start()
    return future
