"""Puts Ctrl-C and SIGTERM off until a launch has saved its state."""

import signal
import threading
from typing import Any, Self


class Interrupts:
    """Inside, the first is only noted, and takes its usual effect on leaving. A further Ctrl-C raises at once."""

    def __init__(self) -> None:
        self.received: int | None = None
        self.handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            heard = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) not in (signal.SIG_IGN, None)]
            self.handlers = {number: signal.signal(number, self._note) for number in heard}
        return self

    def _note(self, number: int, frame: object) -> None:
        if self.received is None:
            self.received = number
        elif number == signal.SIGINT:  # a scheduler and its job's script may each send SIGTERM
            raise KeyboardInterrupt

    def __exit__(self, *error: object) -> None:
        for number, handler in self.handlers.items():
            signal.signal(number, handler)
        if self.received is not None:
            signal.raise_signal(self.received)
            raise KeyboardInterrupt  # if a handler of the caller's let it pass
