"""What a worker does with a job: it trains the runs, as one pack or one after another."""

import contextlib
import functools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..analysis.store import RunFolder, Storage, StorageError
from ..search_spaces.identity import replace_files
from ..trainables.events import Advanced, Began, Checkpointed, Event, Failed, Finished, Member, Notice
from ..trainables.function_state import FunctionState
from ..trainables.functions import FunctionRun
from ..trainables.outputs import failure
from . import collector
from .messages import Job, Message, Task
from .saving import Saver

PROGRESS_SECONDS = 0.5

#: While inside, what a function tells Tune or asks of it goes to this run.
Session = Callable[[FunctionRun], AbstractContextManager[None]]


class _StorageFault(BaseException):
    """Passes through a user's function, which is not to blame."""


def run_job(job: Job, storage: Storage, session: Session, scratch: Path | None = None) -> Iterator[Message]:
    saver, told_at = Saver(job, storage), 0.0
    for message in saver.messages(_train(job, saver, session, scratch)):
        if not isinstance(message, Advanced):
            yield message
        elif time.monotonic() - told_at >= PROGRESS_SECONDS:
            told_at = time.monotonic()
            yield message


def _train(job: Job, saver: Saver, session: Session, scratch: Path | None) -> Iterator[Event]:
    if job.limits.overdue():
        return
    try:
        target: Any = job.trainable.load()
    except (Exception, SystemExit) as error:
        yield from (failure(run_id, error) for run_id in saver.attempts)
        return
    path_of = functools.cache(lambda file: str(saver.storage.data_file(file.path.name, file.sha256)))
    states = (yield from saver.fetch()) if job.trainable.packable or job.trainable.imports("ray") else {}
    members = [
        Member(t.attempt.run_id, replace_files(t.params, path_of), t.seed, states.get(t.attempt.run_id), t.history)
        for t in job.tasks
    ]

    if job.trainable.packable:
        from ..trainables.engine import claim_device, train_pack

        collector.release()
        device = claim_device(job.needs.gpus > 0)
        if job.needs.gpus and device.type != "cuda":
            yield Notice("a pack was given a GPU that its torch can't use, so it trains on the CPU")
        limits, seconds = job.limits, job.checkpoint_seconds
        yield from train_pack(target, members, device, limits=limits, cores=job.cores, checkpoint_seconds=seconds)
        return

    collector.release()
    for member, task in zip(members, job.tasks, strict=True):
        if job.limits.overdue():
            return
        yield Began((member.run_id,))
        try:
            events = _call(target, _within_rung(member, job), task, job, saver, session, scratch)
        except _StorageFault as fault:
            raise StorageError(*fault.args) from None
        yield from events
        cuda = getattr(sys.modules.get("torch"), "cuda", None) if events and isinstance(events[-1], Failed) else None
        if cuda and cuda.is_initialized():
            cuda.synchronize()  # raises if CUDA is broken for good, so that the rest get a new process


def _within_rung(member: Member, job: Job) -> Member:
    """A checkpoint that another sweep took past this search's rung is of no use."""
    if member.checkpoint is None or job.limits.pause_at is None:
        return member
    history = FunctionState.load(member.checkpoint).history
    return replace(member, checkpoint=None) if any(e.epoch >= job.limits.pause_at for e in history[:-1]) else member


def _call(
    function: Any, member: Member, task: Task, job: Job, saver: Saver, session: Session, scratch: Path | None
) -> list[Event]:
    # Only the search that paused a run has its history, so no other sweep may resume from what it wrote.
    with saver.storage.run_folder(task.attempt, task.log, scratch) as folder:

        def reported(checkpoint: Checkpointed | None) -> None:
            try:
                if checkpoint:
                    saver.write([checkpoint])
                mirror.sync_if_due()
            except StorageError as error:
                raise _StorageFault(*error.args) from None

        run = FunctionRun(function, member, "gpu" if job.needs.gpus else "cpu", job.limits, reported)
        with _Mirror(folder, job.checkpoint_seconds) as mirror, contextlib.chdir(folder.path), session(run):
            events = list(run.train())
        # One that neither numbers its epochs nor has a checkpoint starts again, and must find nothing of this start.
        resumes = run.paused and ("epoch" in run.last.metrics or run.checkpoint is not None)
        if task.log and events and isinstance(events[-1], Finished) and not resumes:
            folder.release(final=not run.paused)
    return events


class _Mirror:
    """Keeps the stored copy of a run's folder up to date: at a report, when its files are at rest, or else anyway."""

    def __init__(self, folder: RunFolder, seconds: float) -> None:
        self.folder, self.seconds, self.synced_at = folder, seconds, time.monotonic()
        if folder.is_copy:
            self.lock, self.ended = threading.Lock(), threading.Event()
            self.thread = threading.Thread(target=self._between_reports, daemon=True)

    def __enter__(self) -> "_Mirror":
        if self.folder.is_copy:
            self.thread.start()
        return self

    def sync_if_due(self, patience: float = 1.0) -> None:
        if self.folder.is_copy:
            with self.lock:
                if time.monotonic() - self.synced_at >= patience * self.seconds:
                    self.folder.sync()
                    self.synced_at = time.monotonic()

    def _between_reports(self) -> None:
        while not self.ended.wait(self.seconds / 2):
            with contextlib.suppress(StorageError):  # the last one, as the run ends, will tell
                self.sync_if_due(patience=1.5)

    def __exit__(self, *error: object) -> None:
        if self.folder.is_copy:
            self.ended.set()
            self.thread.join()
