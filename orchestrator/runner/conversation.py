"""A task's conversation with its worker."""

import _thread
import os
import signal
import time
from typing import TYPE_CHECKING, Any

from ...trainables.limits import Order
from ...trainables.outputs import Outputs
from .channel import Channel
from .stacks import stack_at_timeout
from .tasks import Question, TimeIsUp

if TYPE_CHECKING:
    from threading import Timer

#: How long an order is taken to stand. A pack asks at every step.
ORDER_SECONDS = 0.02
_HANDLED = (signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF, signal.SIGUSR1, signal.SIGUSR2, signal.SIGCHLD)


class Conversation:
    """Any of the process's threads may speak, until the task has ended."""

    def __init__(self, channel: Channel) -> None:
        self.channel, self.lock, self.is_open, self.process = channel, _thread.allocate_lock(), True, os.getpid()
        self.standing: Order = None
        self.asked_at = 0.0
        self.timer: Timer | None = None

    def report(self, outputs: Outputs, checkpoint: bytes | None = None, is_last: bool = False) -> None:
        self._ask(Question("report", (outputs, checkpoint, is_last)))

    def resume(self) -> bytes | None:
        return self._ask(Question("resume"))

    def order(self) -> Order:
        if time.monotonic() - self.asked_at >= ORDER_SECONDS:
            self.await_worker()
        return self.standing

    def await_worker(self) -> None:
        """Returns once the worker has taken in all that it was told, and has said what its order is."""
        self.standing, self.asked_at = self._ask(Question("order")), time.monotonic()

    def _ask(self, question: Question) -> Any:
        self._require_own_process()
        # A script's handler, as of an alarm, may raise or report. It must not do so between question and answer.
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, _HANDLED)
        try:
            with self.lock:
                if not self.is_open:
                    raise RuntimeError("this thread's run has ended")
                answer, error = self._exchange(question)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        if error:
            raise error
        return answer

    def _exchange(self, question: Question) -> Any:
        try:
            self.channel.send(question)
            return self.channel.receive()
        except BaseException:  # the worker is gone, or would take the next message for a part of this one
            os._exit(1)

    def tell(self, message: object) -> None:
        self._require_own_process()
        with self.lock:
            if self.is_open:
                self.channel.send(message)

    def end(self, message: object) -> None:
        self._require_own_process()
        with self.lock:
            if self.is_open:
                self.is_open = False
                self.channel.send(message)
        if self.timer:
            self.timer.cancel()

    def _require_own_process(self) -> None:
        if os.getpid() != self.process:
            raise RuntimeError("only a run's main process can report metrics, not a subprocess that it has started")

    def start_clock(self, timeout: float | None) -> None:
        """Says where the calling thread stands once the time is up. The launch ends the run, even if this can't."""
        if timeout:
            from threading import TIMEOUT_MAX, Timer

            if self.timer:
                self.timer.cancel()
            trainer = _thread.get_ident()
            self.timer = Timer(min(timeout, TIMEOUT_MAX), lambda: self.tell(TimeIsUp(stack_at_timeout(trainer))))
            self.timer.daemon = True
            self.timer.start()
