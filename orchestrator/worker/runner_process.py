"""One runner's process, as its worker sees it."""

import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

from ...trainables.events import Event
from ...trainables.function.calling import Ending, Enough
from ...trainables.limits import Limits, no_order
from ...trainables.trainable import Trainable
from ..runner import collector
from ..runner.channel import Channel
from ..runner.fork_server import client_arguments
from ..runner.tasks import (
    Assignment,
    Broke,
    CallEnded,
    CallTask,
    Listener,
    PackEnded,
    PackTask,
    Question,
    Ready,
    TimeIsUp,
    Unusable,
)
from .messages import Trouble, fatal_error
from .news import Outbox
from .tapping import Tap

#: How often a worker that waits for its runner looks for an order to kill it.
WAIT_SECONDS = 0.1
#: How long a runner gets to exit once its socket has closed.
EXIT_SECONDS = 2.0
#: How long the threads and processes that a function has left may go on.
LINGER_SECONDS = 10.0

_MAIN = f"from {collector.__name__} import hold; hold(); from {collector.__package__}.serving import main; main()"


class RunnerLost(Exception):
    """A runner has died, or is to be killed on an order."""

    def __init__(self, trouble: Trouble) -> None:
        super().__init__(trouble.error)
        self.trouble = trouble


class RunnerProcess:
    """It is a new Python, in a session of its own. So it has none of the worker's state, and no terminal's signals."""

    def __init__(
        self,
        assignment: Assignment,
        environment: Mapping[str, str],
        output: TextIO,
        outbox: Outbox,
        server: Path | None = None,
    ) -> None:
        """With the address of a fork `server`, the runner is a fork of that, and `process` is its client."""
        self.assignment = assignment
        #: Those of the job that it works for.
        self.limits = Limits()
        #: What it has said of its start, and the code that its next task will find imported.
        self.ready: Ready | None = None
        self.loaded: Trainable | None = None
        self.is_spent = self.has_overstayed = False
        self.faults = tempfile.TemporaryFile(dir=assignment.scratch)  # noqa: SIM115
        (self.socket, their_socket), (their_end, self.lifeline) = socket.socketpair(), socket.socketpair()
        for end in (self.socket, their_socket):
            end.setblocking(True)  # whatever default timeout the process has set
        descriptors = their_socket.fileno(), their_end.fileno(), self.faults.fileno()
        code = f"import sys; sys.path[:] = {list(map(str, sys.path))!a}; {_MAIN}"
        printed, their_output = os.pipe()
        with their_socket, their_end, open(their_output, "wb") as pipe:
            self.process = subprocess.Popen(
                [sys.executable, *(client_arguments(server) if server else ()), "-c", code, *map(str, descriptors)],
                stdout=pipe,
                stderr=pipe,
                cwd=assignment.scratch,
                env=environment,
                pass_fds=descriptors,
                start_new_session=True,
            )
        self.tap = Tap(printed, output, outbox)
        self.channel, self.arrivals = Channel(self.socket.fileno()), select.poll()
        self.arrivals.register(self.socket, select.POLLIN)
        self._send(assignment)

    def is_usable(self) -> bool:
        """An idle runner says nothing, so what arrives is its socket's end."""
        return not (self.is_spent or self.arrivals.poll(0))

    def load(self, trainable: Trainable) -> Unusable | None:
        unusable = None
        if self.ready is None:
            self.ready = self._receive()
            unusable, self.is_spent = self.ready.unusable, self.ready.obstacle is not None
            self.loaded = None if self.assignment.sharing == "reimported" else self.assignment.trainable
        if trainable != self.loaded:
            self._send(trainable)
            unusable, self.loaded = self._receive().unusable, trainable
        self.is_spent |= unusable is not None
        return unusable

    def train_pack(self, task: PackTask) -> Generator[Event | Unusable | Trouble, None, None]:
        self._send(task._replace(limits=replace(task.limits, order=no_order)))
        while not isinstance(message := (yield from self._next(task.limits)), PackEnded):
            yield message
        self.is_spent |= message.is_spent

    def call(self, task: CallTask, listener: Listener) -> Generator[Trouble, None, Ending]:
        self._send(task)
        ended: CallEnded = yield from self._next(listener)
        self.is_spent |= ended.is_spent
        if ended.lingers:
            self._await_end()
        if self.assignment.sharing == "reimported":
            self.loaded = None
        return ended.ending

    def _await_end(self) -> None:
        """The run has its result, whatever becomes of the threads and processes that it has left."""
        deadline = time.monotonic() + LINGER_SECONDS
        while not self.arrivals.poll(WAIT_SECONDS * 1000):
            if time.monotonic() > deadline or self.limits.order() == "kill":
                self.is_spent = self.has_overstayed = True
                return
        try:
            self.channel.receive()
        except (EOFError, ConnectionError):
            self.is_spent = True

    def _next(self, asked: object) -> Generator[Trouble, None, Any]:
        """Returns the task's next message, and has `asked` answer its questions meanwhile."""
        while True:
            match message := self._receive():
                case Question(method, arguments):
                    try:
                        self._send((getattr(asked, method)(*arguments), None))
                    except (Enough, Exception) as error:
                        self._send((None, error))
                    self._obey()
                case TimeIsUp(stack):
                    yield Trouble("timeout", "", stack)
                case Broke(error, traceback):
                    raise RunnerLost(Trouble("crash", f"its process hit an error: {error}", traceback))
                case _:
                    return message

    def _send(self, message: object) -> None:
        with suppress(ConnectionError):  # `_receive` finds a runner that has gone
            self.channel.send(message)

    def _receive(self) -> Any:
        while not self.arrivals.poll(WAIT_SECONDS * 1000):
            self._obey()
            if self.process.poll() is not None and not self.arrivals.poll(0):  # its children may hold the socket
                raise RunnerLost(self._last_words())
        try:
            return self.channel.receive()
        except (EOFError, ConnectionError):
            raise RunnerLost(self._last_words()) from None

    def _obey(self) -> None:
        if self.limits.order() == "kill":
            raise RunnerLost(Trouble("crash", "it was killed"))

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
        self.socket.close()
        self.faults.close()
        self.tap.close()
