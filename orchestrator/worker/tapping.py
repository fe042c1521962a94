"""Reads what a process prints, passes it on, and notes which runs it belongs to."""

import codecs
import os
import select
import stat
import threading
from contextlib import suppress
from typing import TextIO

from .news import Outbox

#: The pause after a little text, so that a run which prints all the time doesn't wake a thread for each line. A pipe's
#: is short, because a full one holds its writer up.
PIPE_PAUSE_SECONDS, FILE_PAUSE_SECONDS = 0.002, 0.05
_CHUNK = 2**16
#: More than a pipe holds. A program that never stops printing must not keep its reader for ever.
_MOST_CHUNKS = 16


class Tap:
    """Follows a pipe or a growing file from a thread, and closes its `descriptor` at the end."""

    def __init__(self, descriptor: int, echo: TextIO, outbox: Outbox) -> None:
        self.descriptor, self.echo, self.outbox = descriptor, echo, outbox
        self.is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
        os.set_blocking(descriptor, False)
        #: What comes while there are none is only passed on.
        self.run_ids: tuple[str, ...] = ()
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.lock, self.closed = threading.RLock(), threading.Event()
        self.thread = threading.Thread(target=self._follow, daemon=True)
        self.thread.start()

    def turn_to(self, run_ids: tuple[str, ...]) -> None:
        """What is printed from now on belongs to these runs."""
        with self.lock:
            self.catch_up()
            self.run_ids = run_ids

    def catch_up(self) -> int:
        """Takes all that has been printed so far, and returns how many bytes that was."""
        with self.lock:
            taken, most = 0, self._unread() if self.is_file else _MOST_CHUNKS * _CHUNK
            while taken < most and (text := self._read()):
                taken += len(text)
                self._pass_on(text, self.echo)
                with suppress(OSError, ValueError):
                    self.echo.flush()
            return taken

    def insert(self, text: bytes, echo: TextIO) -> None:
        """Takes text that has come by another way, and passes it on to its own `echo`."""
        with self.lock:
            self.catch_up()
            self._pass_on(text, echo)

    def _pass_on(self, text: bytes, echo: TextIO) -> None:
        if self.run_ids:
            self.outbox.add_text(self.run_ids, text)
        with suppress(OSError, ValueError):  # a run goes on when nobody listens
            echo.write(self.decoder.decode(text))

    def _unread(self) -> int:
        size, place = os.fstat(self.descriptor).st_size, os.lseek(self.descriptor, 0, os.SEEK_CUR)
        if size < place:  # a shell's `> /dev/stderr` empties a file
            place = os.lseek(self.descriptor, 0, os.SEEK_SET)
        return size - place

    def _read(self) -> bytes:
        try:
            return os.read(self.descriptor, _CHUNK)
        except BlockingIOError:
            return b""

    def _follow(self) -> None:
        arrivals = select.poll()
        arrivals.register(self.descriptor, select.POLLIN)
        while not self.closed.is_set():
            events = arrivals.poll(200)
            if events and not events[0][1] & select.POLLIN:  # every writer has closed the pipe
                return
            if events and self.catch_up() < _CHUNK // 4:
                self.closed.wait(FILE_PAUSE_SECONDS if self.is_file else PIPE_PAUSE_SECONDS)

    def close(self) -> None:
        self.closed.set()
        self.thread.join()
        self.catch_up()
        os.close(self.descriptor)
