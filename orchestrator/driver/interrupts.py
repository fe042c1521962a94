"""Puts Ctrl-C, SIGTERM and SIGHUP off until a launch has saved its state."""

import os
import signal
import socket
import threading
from contextlib import ExitStack, suppress
from typing import ClassVar, Self

_ENDING = (signal.SIGTERM, signal.SIGHUP)


class Interrupts:
    """Inside, the first is only noted, and takes its usual effect on leaving. A further Ctrl-C raises at once.

    They are also heard through Python's wake-up socket, since a run in this process may set a handler of its own.
    """

    active: ClassVar[list["Interrupts"]] = []

    def __init__(self) -> None:
        self.noted: list[int] = []
        self.heard: list[int] = []
        self.numbers: list[int] = []
        #: The caller's own wake-up descriptor, through which an event loop hears of its signals.
        self.callers = -1
        self.undo = ExitStack()

    def __enter__(self) -> Self:
        self.reader, writer = map(self.undo.enter_context, socket.socketpair())
        self.reader.setblocking(False)
        writer.setblocking(False)
        if threading.current_thread() is threading.main_thread():
            handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, *_ENDING)}
            self.numbers = [number for number, handler in handlers.items() if handler not in (signal.SIG_IGN, None)]
            for number in self.numbers:
                self.undo.callback(signal.signal, number, signal.signal(number, self._note))
            self.callers = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
            self.undo.callback(signal.set_wakeup_fd, self.callers)
            self.active.append(self)
            self.undo.callback(self.active.remove, self)
        return self

    @property
    def received(self) -> int | None:
        """The first signal's number."""
        with suppress(BlockingIOError):
            arrived = self.reader.recv(4096)
            self.heard += [number for number in arrived if number in self.numbers]
            if self.callers != -1 and (others := bytes(number for number in arrived if number not in self.numbers)):
                os.write(self.callers, others)
        return next(iter(self.noted + self.heard), None)

    def _note(self, number: int, frame: object) -> None:
        if self.noted and number == signal.SIGINT:  # a scheduler and its job's script may each send SIGTERM
            raise KeyboardInterrupt
        self.noted.append(number)

    def __exit__(self, *error: object) -> None:
        with self.undo:
            received = self.received
        if received is not None:
            signal.raise_signal(received)
            raise KeyboardInterrupt  # if a handler of the caller's let it pass


def _hold(how: signal.Sigmasks) -> None:
    if Interrupts.active:
        signal.pthread_sigmask(how, _ENDING)


def _leave_to_parent() -> None:
    """A run's child, such as a pool's worker, must end on those signals, and its own are not the launch's."""
    if Interrupts.active:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if signal.SIGHUP in Interrupts.active[-1].numbers:
            signal.signal(signal.SIGHUP, signal.SIG_DFL)
        _hold(signal.SIG_UNBLOCK)
        Interrupts.active.clear()


os.register_at_fork(
    before=lambda: _hold(signal.SIG_BLOCK),
    after_in_parent=lambda: _hold(signal.SIG_UNBLOCK),
    after_in_child=_leave_to_parent,
)
