"""One start of a command's program: its output, its status and its end."""

import codecs
import errno
import os
import re
import selectors
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from . import guard

#: How much of its last output a failure shows.
TAIL_LINES, TAIL_CHARACTERS = 40, 8000
_START_ADVICE = {
    errno.ENOENT: " If it exists, check its #! line, which must not have a Windows (CRLF) line ending.",
    errno.ENOEXEC: " A script needs a first line such as #!/bin/sh.",
}


class Program:
    """Starts the program under a `guard`. What it prints is passed on, with `hidden` taken out of its paths."""

    def __init__(
        self, words: Sequence[str], environment: Mapping[str, str], scratch: Path, hidden: str, has_terminal: bool
    ) -> None:
        #: Its exit status, or the negative of a signal, once it has ended. What it has started may still run.
        self.status: int | None = None
        #: Whether all of its processes have ended.
        self.is_over = False
        self.hidden, self.start_error = hidden, 0
        self.tail = self.error_tail = ""
        self.link, theirs = socket.socketpair()
        arguments = [str(theirs.fileno()), str(scratch), "shared" if has_terminal else "own", *words]
        output = None if has_terminal else subprocess.PIPE
        with theirs:
            self.guard = subprocess.Popen(
                [sys.executable, "-I", "-S", guard.__file__, *arguments],
                stdin=None if has_terminal else subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                pass_fds=[theirs.fileno()],
                start_new_session=not has_terminal,
            )
        self.arrivals = selectors.DefaultSelector()
        self.arrivals.register(self.link, selectors.EVENT_READ)
        for name, pipe in (("stdout", self.guard.stdout), ("stderr", self.guard.stderr)):
            if pipe:
                decoder = codecs.getincrementaldecoder("utf-8")("replace")
                self.arrivals.register(pipe, selectors.EVENT_READ, (name, decoder))

    def attend(self, seconds: float) -> bool:
        """Waits so long for its output or its end, takes in what has come, and returns whether anything has."""
        ready = self.arrivals.select(seconds)
        for key, _ in ready:
            chunk = b""
            with suppress(ConnectionError):
                chunk = os.read(key.fd, 2**16)
            if not chunk:
                self.arrivals.unregister(key.fileobj)
            if key.fileobj is self.link:
                self._hear(chunk.decode())
            else:
                name, decoder = key.data
                self._pass_on(name, decoder.decode(chunk))
        return bool(ready)

    def _hear(self, message: str) -> None:
        if message.startswith("!"):
            self.status, self.start_error = 127, int(message[1:])
        elif message:
            self.status = int(message)
        else:
            self.is_over = True
            if self.status is None:  # the guard itself was killed
                self.status = self.guard.wait() or -signal.SIGKILL

    def _pass_on(self, name: str, text: str) -> None:
        text = text.replace(self.hidden, "")
        self.tail = (self.tail + text)[-TAIL_CHARACTERS:]
        if name == "stderr":
            self.error_tail = (self.error_tail + text)[-TAIL_CHARACTERS:]
        with suppress(OSError, ValueError):  # a run goes on when nobody listens
            print(text, end="", file=getattr(sys, name), flush=True)

    def end(self) -> None:
        """Ends the program and all that it has started, and passes on the rest of their output."""
        if self.link.fileno() < 0:
            return
        try:
            with suppress(OSError):
                self.link.send(b"x")
            while not self.is_over:
                self.attend(1)
            deadline = time.monotonic() + guard.GRACE_SECONDS
            while self.attend(0) and time.monotonic() < deadline:
                pass
            self.guard.wait()
        finally:
            self.link.close()
            for pipe in filter(None, (self.guard.stdout, self.guard.stderr)):
                pipe.close()
            self.arrivals.close()

    def last_output(self) -> str:
        return "\n".join(_lines(self.tail)[-TAIL_LINES:])

    def how_it_failed(self) -> str:
        """Returns words that follow the program's name, with the last error that it has printed."""
        if self.start_error:
            return f"can't be started: {os.strerror(self.start_error)}.{_START_ADVICE.get(self.start_error, '')}"
        if self.status == -signal.SIGKILL:
            return "was killed, perhaps for lack of memory"
        if self.status and self.status < 0:
            return f"got the signal {-self.status} ({signal.strsignal(-self.status)})"
        lines = _lines(self.error_tail) or _lines(self.tail)
        errors = [line for line in lines if re.search(r"(Error|Exception|\berror)\b.*:", line)]
        return ": ".join(
            [f"exited with status {self.status}", *(line.strip()[:300] for line in (errors or lines)[-1:])]
        )


def _lines(text: str) -> list[str]:
    """Returns the lines as a terminal would show them, so that a progress bar is one."""
    shown = (line.rstrip("\r").rpartition("\r")[2] for line in re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", text).split("\n"))
    return [line for line in shown if line.strip()]
