"""Writes a launch's heartbeat and its log into the storage, for `catsweep status` and the user."""

import os
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from ...analysis.store import Heartbeat, Pace, Storage, StorageError
from ..redaction import Redactor

BEAT_SECONDS = 2.0
#: A bucket gets a new file for each part of the log.
BUCKET_LOG_SECONDS = 30.0


class Reporter:
    def __init__(self, storage: Storage, launch: str, output: Callable[[], bytes]) -> None:
        """`output` gives what has been printed since it was last called."""
        self.storage, self.launch, self.redact = storage, launch, Redactor(storage.files.secrets)
        self.output, self.unwritten = output, b""
        self.notes: list[str] = []
        self.tracebacks: set[str] = set()
        self.beaten_at, self.logged_at = -BEAT_SECONDS, time.monotonic()

    def log_failure(self, text: str, traceback: str) -> None:
        """Adds a failure to the log, with its traceback unless an earlier one had the same."""
        self.notes.append(f"{text}\n" if traceback in self.tracebacks else f"{text}\n{traceback}\n")
        self.tracebacks.add(traceback)

    def is_due(self) -> bool:
        return time.monotonic() - self.beaten_at >= BEAT_SECONDS

    def beat(self, devices: str, sweeps: Sequence[Pace]) -> None:
        self.beaten_at, host, pid = time.monotonic(), socket.gethostname(), os.getpid()
        self.storage.beat(
            Heartbeat(launch=self.launch, host=host, pid=pid, time=time.time(), devices=devices, sweeps=tuple(sweeps))
        )
        if "://" not in self.storage.root or self.beaten_at - self.logged_at >= BUCKET_LOG_SECONDS:
            self._write_log(closing=False)

    def close(self) -> None:
        with suppress(StorageError):  # the error that ended the launch has been told
            self.storage.end_beating(self.launch)
            self._write_log(closing=True)

    def _write_log(self, closing: bool) -> None:
        """Writes whole lines, so that no credential is cut in two and missed."""
        self.logged_at, output = time.monotonic(), self.unwritten + self.output()
        end = len(output) if closing else max(output.rfind(b"\n"), output.rfind(b"\r")) + 1
        text = output[:end].decode(errors="replace") + "".join(self.notes)
        self.unwritten, self.notes = output[end:], []
        if text:
            self.storage.add_to_log(self.launch, self.redact(text).encode())
