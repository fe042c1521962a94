"""One run of a plain function in a worker: its folder, its checkpoints and its threads."""

import contextlib
import os
import sys
import time
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...analysis.store import StorageError
from ...trainables.events import Checkpointed, Evaluation, Event, Finished, Member
from ...trainables.function.function_state import FunctionState
from ...trainables.function.functions import FunctionRun
from ...trainables.registry import Trainable
from ..plan.jobs import Job, PlannedRun
from .saving import Saver

#: A checkpoint holds the history so far. Past this many epochs, writing them may take only a share of the time.
LONG_HISTORY, WRITING_SHARE = 256, 0.1

_threads = 1


class _StorageFault(BaseException):
    """Passes through a user's function, which is not to blame."""


def use_threads(count: int) -> None:
    """Sets the threads of the libraries that are loaded, and of those that will be. A worker starts with one."""
    global _threads
    if count != _threads:
        from threadpoolctl import threadpool_limits

        _threads, os.environ["OMP_NUM_THREADS"] = count, str(count)
        threadpool_limits(count)
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(count)


def tune_stand_ins(trainable: Trainable, scratch: Path, run: FunctionRun | None) -> AbstractContextManager[None]:
    """Inside, what a function tells Tune or asks of it goes to `run`. Ray is imported only if its code imports Ray."""
    if trainable.packable or not trainable.source or not (trainable.imports("ray") or "ray.tune" in sys.modules):
        return contextlib.nullcontext()
    from .tune_session import session

    return session(trainable.source, scratch, run)


class FunctionCall:
    def __init__(self, function: Any, job: Job, saver: Saver, scratch: Path) -> None:
        self.function, self.job, self.saver, self.scratch = function, job, saver, scratch
        self.unwritten: Checkpointed | None = None
        self.write_due = 0.0

    def train(self, member: Member, planned: PlannedRun) -> list[Event]:
        events, had_nothing_left = self._in_folder(self._within_rung(member), planned)
        if had_nothing_left:  # a kill took its result, or the end of an epoch that it doesn't repeat
            events, _ = self._in_folder(replace(member, checkpoint=None), planned)
        return events

    def _within_rung(self, member: Member) -> Member:
        """Drops a checkpoint that another sweep took past this search's rung."""
        if member.checkpoint is None or (rung := self.job.limits.pause_at) is None:
            return member
        history = FunctionState.load(member.checkpoint).history
        return replace(member, checkpoint=None) if any(e.epoch >= rung for e in history[:-1]) else member

    def _in_folder(self, member: Member, planned: PlannedRun) -> tuple[list[Event], bool]:
        storage, seconds = self.saver.storage, self.job.running.checkpoint_seconds
        # Only the search that paused a run has its history, so no other sweep may resume from what it wrote.
        with storage.run_folder(planned.attempt, planned.log, self.scratch, planned.untouched) as folder:
            if journal := folder.read_journal():
                member = replace(member, history=tuple(Evaluation(*entry) for entry in journal))

            def reported(checkpoint: Checkpointed | None) -> None:
                self.unwritten = checkpoint or self.unwritten
                try:
                    if run.watch.history and "epoch" in run.watch.history[-1].metrics:  # only then can it resume
                        with storage.files.explained("write", folder.name):
                            folder.add_to_journal(run.watch.history)
                    if len(run.watch.history) <= LONG_HISTORY or time.monotonic() >= self.write_due:
                        self._write_checkpoint()
                    folder.sync_after(seconds)
                except StorageError as error:
                    raise _StorageFault(*error.args) from None

            run = FunctionRun(self.function, member, "gpu" if self.job.needs.gpus else "cpu", self.job.limits, reported)
            try:
                session = tune_stand_ins(self.job.trainable, self.scratch, run)
                with folder.synced(seconds), contextlib.chdir(folder.path), session:
                    events = list(run.train())
            except _StorageFault as fault:
                raise StorageError(*fault.args) from None
            self._write_checkpoint()
            had_nothing_left = run.was_silent and (member.checkpoint is not None or not folder.is_new)
            # One that neither numbers its epochs nor has a checkpoint starts again, and must find nothing of this.
            resumes = run.resumes_in_folder
            if had_nothing_left or (planned.log and events and isinstance(events[-1], Finished) and not resumes):
                folder.release(final=not (run.paused or had_nothing_left))
        return events, had_nothing_left

    def _write_checkpoint(self) -> None:
        if self.unwritten:
            checkpoint, self.unwritten, start = self.unwritten, None, time.monotonic()
            self.saver.write([checkpoint])
            self.write_due = start + (time.monotonic() - start) / WRITING_SHARE
