"""One runner's process, as its worker sees it."""

import codecs
import multiprocessing
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TextIO

from ...trainables.limits import Order, no_order
from ..runner import collector
from ..runner.tasks import (
    Assignment,
    Broke,
    CallProgress,
    Keep,
    OrderWanted,
    Task,
    TaskDone,
    TaskEvent,
    TimeIsUp,
    Unforkable,
)
from .messages import Trouble, fatal_error

#: How often a worker that waits for its runner looks for an order to kill it.
WAIT_SECONDS = 0.1
#: How long a runner gets to exit once its socket has closed, and its last output to arrive.
EXIT_SECONDS = 2.0

_MAIN = f"from {collector.__name__} import hold; hold(); from {collector.__package__}.serving import main; main()"


class RunnerLost(Exception):
    def __init__(self, trouble: Trouble) -> None:
        super().__init__(trouble.error)
        self.trouble = trouble


class RunnerProcess:
    """It is a new Python, in a session of its own. So it has none of the worker's state, and no terminal's signals."""

    def __init__(self, assignment: Assignment, environment: Mapping[str, str], output: TextIO | None) -> None:
        self.faults = tempfile.TemporaryFile(dir=assignment.scratch)  # noqa: SIM115
        (self.link, theirs), (their_end, self.lifeline) = multiprocessing.Pipe(), multiprocessing.Pipe(duplex=False)
        path = list(map(str, sys.path))
        descriptors = theirs.fileno(), their_end.fileno(), self.faults.fileno()
        with theirs, their_end:
            self.process = subprocess.Popen(
                [sys.executable, "-c", f"import sys; sys.path[:] = {path!a}; {_MAIN}", *map(str, descriptors)],
                stdout=subprocess.PIPE if output else None,
                stderr=subprocess.STDOUT if output else None,
                cwd=assignment.scratch,
                env=environment,
                pass_fds=descriptors,
                start_new_session=True,
            )
        self.printer = threading.Thread(target=self._pass_on, args=[output], daemon=True) if output else None
        if self.printer:
            self.printer.start()
        self.arrivals = select.poll()
        self.arrivals.register(self.link, select.POLLIN)
        self._send(assignment)

    def _pass_on(self, output: TextIO) -> None:
        assert self.process.stdout
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        with self.process.stdout as printed:
            while chunk := os.read(printed.fileno(), 2**16):
                with suppress(OSError, ValueError):  # a run goes on when nobody listens
                    print(decoder.decode(chunk), end="", file=output, flush=True)

    def is_alive(self) -> bool:
        """An idle runner says nothing, so what arrives is its socket's end."""
        return not self.arrivals.poll(0)

    def perform(self, task: Task, keep: Keep) -> Iterator[TaskEvent | TimeIsUp | Unforkable]:
        self._send(replace(task, limits=replace(task.limits, order=no_order)))
        while True:
            for message in self._receive(task):
                match message:
                    case TaskDone():
                        return
                    case Broke(error, traceback):
                        raise RunnerLost(Trouble("crash", f"its process broke: {error}", traceback))
                    case CallProgress():
                        keep(message)
                        self._send(_order(task))
                    case OrderWanted():
                        self._send(_order(task))
                    case _:
                        yield message

    def _send(self, message: object) -> None:
        with suppress(ConnectionError):  # `_receive` finds a runner that has gone
            self.link.send(message)

    def _receive(self, task: Task) -> list[Any]:
        while not self.arrivals.poll(WAIT_SECONDS * 1000):
            _order(task)
        try:
            return self.link.recv()
        except (EOFError, OSError):
            raise RunnerLost(self._last_words()) from None

    def _last_words(self) -> Trouble:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(EXIT_SECONDS)
        status = self.process.returncode
        if status is None or status in (-signal.SIGKILL, 128 + signal.SIGKILL):
            how = "was killed, perhaps for lack of memory"
        elif (number := -status if status < 0 else status - 128) in signal.valid_signals():
            how = f"got the signal {number} ({signal.strsignal(number)})"
        else:
            how = f"exited with status {status}"
        self.faults.seek(0)
        words = self.faults.read().decode(errors="replace")
        return fatal_error(words) or Trouble("crash", f"its process died: it {how}")

    def close(self) -> None:
        """Ends the process, and all that it has started."""
        self.lifeline.close()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.link.close()
        self.faults.close()
        if self.printer:
            self.printer.join(EXIT_SECONDS)


def _order(task: Task) -> Order:
    """Returns the order for the runner to follow, and raises if that is to kill it."""
    if (order := task.limits.order()) == "kill":
        raise RunnerLost(Trouble("crash", "it was ended"))
    return order
