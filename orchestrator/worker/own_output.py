"""Taps what runs print in the launch's own process, while the launch goes on talking to the user."""

import io
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO, cast

from .news import Outbox
from .tapping import Tap

_STANDARD = (1, 2)
#: Shows the last words of a process that has died, from where its tap had come to. It waits for its input to close.
_LAST_WORDS = "trap '' HUP INT TERM; read -r _; exec cat <&1 >&2"


class _Lenient(io.FileIO):
    """Discards what can't be written, so that printing never fails."""

    def write(self, content: Any, /) -> int:
        with suppress(OSError):
            return super().write(content) or 0
        return memoryview(content).nbytes


class _Tapped(_Lenient):
    """Hands what Python prints straight to the tap, so that it shows at once. A fork has only the descriptor."""

    def __init__(self, output: "OwnOutput") -> None:
        super().__init__(2, "w", closefd=False)
        self.output, self.process = output, os.getpid()

    def _is_heard(self) -> bool:
        return os.getpid() == self.process and not self.output.tap.closed.is_set()

    def write(self, content: Any, /) -> int:
        if not self._is_heard():
            return super().write(content)
        with self.output.as_launch():
            self.output.tap.insert(text := bytes(content), self.output.echo)
        return len(text)

    def flush(self) -> None:
        if self._is_heard():
            with self.output.as_launch(), suppress(OSError, ValueError):
                self.output.echo.flush()

    def isatty(self) -> bool:
        return self._is_heard() and self.output.terminal.isatty()

    def close(self) -> None:
        """Stays open for the next run."""


class _Switch:
    """Stands in for `sys.stdout` and `sys.stderr`. A run may keep it, as a logging handler does."""

    def __init__(self, output: "OwnOutput") -> None:
        self._output = output

    def __getattr__(self, name: str) -> Any:
        return getattr(self._output.stream(), name)

    def __enter__(self) -> "_Switch":
        return self

    def __exit__(self, *error: object) -> None:
        pass


class OwnOutput:
    """While runs train here, the process's standard output and error are a file, until `undo` is closed.

    A pipe would hang a library that prints much while it holds the GIL, which the pipe's reader needs.
    """

    def __init__(self, scratch: Path, outbox: Outbox, undo: ExitStack) -> None:
        self.standard_error = sys.stderr
        # What is read from the descriptors must never go back to them, as it might through a caller's `sys.stderr`.
        echo = undo.enter_context(_copy_of(2, sys.__stderr__))
        #: Reaches the user, also while runs are tapped. A notebook's own stream does that anyway.
        descriptor = _descriptor_of(sys.stderr)
        self.terminal = undo.enter_context(_copy_of(descriptor, sys.stderr)) if descriptor in _STANDARD else sys.stderr
        #: Where the runs' Python prints. While there is a progress bar, `sys.stderr` is a stream that writes above it.
        self.echo = self.terminal
        self.file = undo.enter_context((scratch / "output").open("ab", buffering=0))
        self.tap = Tap(os.open(self.file.name, os.O_RDONLY), echo, outbox)
        undo.callback(self.tap.close)
        self.guard = undo.enter_context(ExitStack())
        self.is_guarded = False
        self.of_runs = io.TextIOWrapper(_Tapped(self), "utf-8", "backslashreplace", write_through=True)
        self.switch = cast(TextIO, _Switch(self))
        self.is_tapping = False
        #: The threads that are doing the launch's own work.
        self.aside: list[int] = []

    def _guard_last_words(self) -> None:
        """A crash takes the tap's thread along, and what a library has printed as it aborted must still be seen."""
        self.is_guarded = True
        with suppress(OSError):
            command, place = ["/bin/sh", "-c", _LAST_WORDS], {"PATH": os.defpath}
            guard = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=self.tap.descriptor, env=place)
            self.guard.enter_context(guard)
            self.guard.callback(guard.kill)

    def stream(self) -> TextIO:
        """Returns where the calling thread's text goes."""
        if not self.is_tapping:
            return self.standard_error
        return self.terminal if threading.get_ident() in self.aside else self.of_runs

    @contextmanager
    def tapped(self) -> Iterator[None]:
        """Inside, all that the process and its new children print is tapped, but for what is said `as_launch`."""
        if not self.is_guarded:
            self._guard_last_words()
        self.echo = self.terminal if sys.stderr is self.standard_error else sys.stderr
        with ExitStack() as undo:
            _flush_standard_streams()
            for descriptor in _STANDARD:
                with suppress(OSError):  # it may be closed
                    undo.callback(os.close, original := os.dup(descriptor))
                    undo.callback(os.dup2, original, descriptor)
                    os.dup2(self.file.fileno(), descriptor)
            undo.callback(_flush_standard_streams)
            for owner, name, value in (
                (sys, "stdout", self.switch),
                (sys, "stderr", self.switch),
                (self, "is_tapping", True),
            ):
                undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)
            yield

    @contextmanager
    def as_launch(self) -> Iterator[None]:
        """Inside, what this thread prints goes to the user, and to no run's log."""
        self.aside.append(threading.get_ident())
        try:
            yield
        finally:
            self.aside.remove(threading.get_ident())


def _descriptor_of(stream: TextIO) -> int:
    """Returns the descriptor that a plain text file writes to, or -1 for any other stream."""
    buffer = stream.buffer if isinstance(stream, io.TextIOWrapper) else None
    raw = getattr(buffer, "raw", buffer)
    return raw.fileno() if isinstance(raw, io.FileIO) and not raw.closed else -1


def _copy_of(descriptor: int, like: TextIO | None) -> TextIO:
    """Returns a stream that goes on leading where the descriptor does now."""
    try:
        raw = _Lenient(os.dup(descriptor), "w")
    except OSError:  # it is closed
        raw = _Lenient(os.devnull, "w")
    encoding = getattr(like, "encoding", "utf-8")
    return io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True)


def _flush_standard_streams() -> None:
    for stream in (sys.stdout, sys.__stdout__, sys.stderr, sys.__stderr__):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()  # type: ignore[union-attr]
