"""Writes a launch's heartbeat, its logs and its runs' curves so far into the storage, for those who watch it.

The logs are written with the beats, so a launch that is killed loses its last seconds of output.
"""

import os
import socket
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from ...analysis.store import Heartbeat, Pace, Record, Storage, StorageError
from ...analysis.store.run_logs import Passage, RunLogWriter
from ...analysis.store.training_curves import TrainingCurves
from ..redaction import Redactor
from .pacing import Pacer

BEAT_SECONDS = 2.0
#: A bucket gets a new file for each part of the log.
BUCKET_LOG_SECONDS = 30.0
#: How long the launch waits for a beat, until one has taken longer, and how long for the last part of the log.
WAIT_SECONDS, CLOSE_SECONDS = 0.5, 10.0
#: Of a log that can't be written, only about so many bytes are kept.
MOST_UNWRITTEN = 2**24
#: The most of the launch's time that rewriting the curves may take.
CURVES_SHARE = 0.01


class Reporter:
    """It has a thread and a connection of its own, so that its troubles hold up neither the launch nor a record."""

    def __init__(self, storage: Storage, launch: str, output: Callable[[], bytes]) -> None:
        """`output` gives what has been printed since it was last called."""
        self.storage, self.launch, self.redact = Storage(storage.files.access), launch, Redactor(storage.files.secrets)
        self.output, self.last_line, self.unwritten = output, b"", b""
        self.notes: list[str] = []
        self.tracebacks: set[str] = set()
        self.beaten_at, self.logged_at = -BEAT_SECONDS, time.monotonic()
        self.writer, self.is_prompt = ThreadPoolExecutor(1), True
        self.writing: Future[StorageError | None] | None = None
        #: What has been added to the runs' logs since the last beat, and its size. An outage has no beats.
        self.passages: list[Passage] = []
        self.passages_size = 0
        self.run_log = RunLogWriter(self.storage.files, launch)
        self.curves, self.curves_pacer = TrainingCurves(self.storage.files, launch), Pacer(CURVES_SHARE)
        self.writing_curves: Future[None] | None = None

    def log_for_runs(self, run_ids: tuple[str, ...], text: str) -> None:
        """Adds whole lines to the logs of these runs."""
        if self.passages_size < MOST_UNWRITTEN:
            self.passages.append(Passage(run_ids, self.redact(text)))
            self.passages_size += len(text)
            if self.passages_size >= MOST_UNWRITTEN:
                self.passages.append(Passage(run_ids, "[catsweep: too much output to store; some may be missing]\n"))

    def takes_curves(self) -> bool:
        return self.curves_pacer.is_due() and (self.writing_curves is None or self.writing_curves.done())

    def write_curves(self, records: Sequence[Record]) -> None:
        """Begins to write them. If that fails, the next ones take their place."""

        def write() -> None:
            with self.curves_pacer.timed():
                self.curves.write(records)

        self.writing_curves = self.writer.submit(write)

    def log_failure(self, text: str, traceback: str) -> None:
        """Adds a failure to the log, with its traceback unless an earlier one had the same."""
        self.notes.append(f"{text}\n" if traceback in self.tracebacks else f"{text}\n{traceback}\n")
        self.tracebacks.add(traceback)

    def is_due(self) -> bool:
        return self.writing is None and time.monotonic() - self.beaten_at >= BEAT_SECONDS

    def beat(self, devices: str, sweeps: Sequence[Pace]) -> None:
        """Begins a beat. `trouble` says how it went."""
        self.beaten_at, host, pid = time.monotonic(), socket.gethostname(), os.getpid()
        beat = Heartbeat(
            launch=self.launch, host=host, pid=pid, time=time.time(), devices=devices, sweeps=tuple(sweeps)
        )
        if logs := "://" not in self.storage.root or self.beaten_at - self.logged_at >= BUCKET_LOG_SECONDS:
            self.logged_at = self.beaten_at
        text = self._new_text(closing=False) if logs else None
        self.writing = self.writer.submit(self._write, lambda: self.storage.beat(beat), text, self._new_passages())
        self.is_prompt = bool(wait([self.writing], WAIT_SECONDS if self.is_prompt else 0).done)

    def trouble(self, waits: bool = False) -> StorageError | None:
        """Returns the error of the last beat, once, if that has ended."""
        if self.writing is None or not (waits or self.writing.done()):
            return None
        writing, self.writing = self.writing, None
        return writing.result()

    def close(self, writes: bool) -> None:
        """Removes the heartbeat and the curves, and ends the logs, if it `writes`."""
        last = self.writing_curves if self.writing is None or self.writing.done() else self.writing
        if writes:
            last = self.writer.submit(self._write, self._end, self._new_text(True), self._new_passages())
            wait([last], CLOSE_SECONDS)
        self.writer.shutdown(wait=last is None or last.done(), cancel_futures=True)  # a write may hang

    def _end(self) -> None:
        self.storage.end_beating(self.launch)
        if self.writing_curves:
            self.curves.write([])

    def _write(self, mark: Callable[[], None], text: bytes | None, passages: list[Passage]) -> StorageError | None:
        self.unwritten = (self.unwritten + (text or b""))[-MOST_UNWRITTEN - len(text or b"") :]
        if len(self.run_log.content) < MOST_UNWRITTEN:
            for passage in passages:
                self.run_log.add(passage)
        errors = []
        for write in (mark, *([self._write_log] if text is not None and self.unwritten else []), self.run_log.write):
            try:
                write()
            except StorageError as error:
                errors.append(error)
        return errors[0] if errors else None

    def _write_log(self) -> None:
        self.storage.add_to_log(self.launch, self.unwritten)
        self.unwritten = b""

    def _new_passages(self) -> list[Passage]:
        passages, self.passages, self.passages_size = self.passages, [], 0
        return passages

    def _new_text(self, closing: bool) -> bytes:
        """Takes whole lines, so that no credential is cut in two and missed."""
        output = self.last_line + self.output()
        end = len(output) if closing else max(output.rfind(b"\n"), output.rfind(b"\r")) + 1
        text = output[:end].decode(errors="replace") + "".join(self.notes)
        self.last_line, self.notes = output[end:], []
        return self.redact(text).encode()
