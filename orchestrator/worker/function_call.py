"""One run of a plain function, as its worker sees it: its folder, its journal and its checkpoints."""

import time
from collections.abc import Generator
from dataclasses import replace

from ...analysis.store import StorageError
from ...analysis.store.run_folders import RunFolder
from ...trainables.events import Began, Checkpointed, Evaluation, Event, Finished, Member
from ...trainables.function.function_state import FunctionState
from ...trainables.function.functions import FunctionRun
from ..plan.jobs import Job, PlannedRun
from ..runner.tasks import CallTask, Unusable
from .messages import Trouble
from .news import Outbox
from .runners import Runner, Runners
from .saving import Saver

#: A checkpoint holds the history so far. Past this many epochs, writing them may take only a share of the time.
LONG_HISTORY, WRITING_SHARE = 256, 0.1


class _StorageFault(BaseException):
    """Passes through a user's function, which is not to blame."""


class _Keeper:
    """Stores a function's progress as it reports, and makes news of it."""

    def __init__(self, saver: Saver, folder: RunFolder, outbox: Outbox, run_id: str) -> None:
        self.saver, self.folder, self.outbox, self.run_id = saver, folder, outbox, run_id
        #: The evaluations before this index have been told, and can't change any more.
        self.settled = 0
        self.unwritten: Checkpointed | None = None
        self.write_due = 0.0

    def reported(self, history: list[Evaluation], checkpoint: Checkpointed | None) -> None:
        self.unwritten = checkpoint or self.unwritten
        self.outbox.add_evaluations(self.run_id, self.settled, history[self.settled :])
        self.settled = max(0, len(history) - 1)
        try:
            if history and "epoch" in history[-1].metrics:  # only then can it resume
                with self.saver.storage.files.explained("write", self.folder.name):
                    self.folder.add_to_journal(history)
            if len(history) <= LONG_HISTORY or time.monotonic() >= self.write_due:
                self.write_checkpoint()
            self.folder.sync_after(self.saver.job.running.checkpoint_seconds)
        except StorageError as error:
            raise _StorageFault(*error.args) from None

    def write_checkpoint(self) -> None:
        if self.unwritten:
            checkpoint, self.unwritten, start = self.unwritten, None, time.monotonic()
            self.saver.write([checkpoint])
            self.write_due = start + (time.monotonic() - start) / WRITING_SHARE


class FunctionCall:
    def __init__(self, job: Job, saver: Saver, runners: Runners) -> None:
        self.job, self.saver, self.runners = job, saver, runners

    def train(self, member: Member, planned: PlannedRun) -> Generator[Began | Trouble, None, list[Event] | Unusable]:
        """Yields what can't wait, and returns the rest once the run's folder is stored."""
        events: list[Event] = []
        # It starts over if a kill took its result, or the end of an epoch that it doesn't repeat.
        for start in (self._within_rung(member), replace(member, checkpoint=None)):
            with self.runners.lent(self.job, (member.run_id,)) as runner:
                if unusable := runner.load(self.job.trainable):
                    return unusable
                yield Began((member.run_id,))
                events, had_nothing_left = yield from self._in_folder(runner, start, planned)
            if not had_nothing_left:
                break
        return events

    def _within_rung(self, member: Member) -> Member:
        """Drops a checkpoint that another sweep took past this search's rung."""
        if member.checkpoint is None or (rung := self.job.limits.pause_at) is None:
            return member
        history = FunctionState.load(member.checkpoint).history
        return replace(member, checkpoint=None) if any(e.epoch >= rung for e in history[:-1]) else member

    def _in_folder(
        self, runner: Runner, member: Member, planned: PlannedRun
    ) -> Generator[Trouble, None, tuple[list[Event], bool]]:
        job, storage = self.job, self.saver.storage
        # Only the search that paused a run has its history, so no other sweep may resume from what it wrote.
        with storage.run_folder(planned.attempt, planned.log, self.runners.scratch, planned.untouched) as folder:
            if journal := folder.read_journal():
                member = replace(member, history=tuple(Evaluation(*entry) for entry in journal))
            keeper = _Keeper(self.saver, folder, self.runners.outbox, member.run_id)
            path, needs = str(folder.path), job.needs
            run = FunctionRun(member, "gpu" if needs.gpus else "cpu", job.limits, keeper.reported, path)
            group_bits = folder.sharing.bits if folder.sharing else None
            task = CallTask(member.run_id, run.config(), path, job.running.timeout, needs.cpus, needs.gpus, group_bits)
            try:
                with folder.synced(job.running.checkpoint_seconds):
                    ending = yield from runner.call(task, run)
            except _StorageFault as fault:
                raise StorageError(*fault.args) from None
            events = list(run.end(ending))
            keeper.write_checkpoint()
            had_nothing_left = run.was_silent and (member.checkpoint is not None or not folder.is_new)
            # One that neither numbers its epochs nor has a checkpoint starts again, and must find nothing of this.
            resumes = run.resumes_in_folder
            if had_nothing_left or (planned.log and events and isinstance(events[-1], Finished) and not resumes):
                folder.release(final=not (run.paused or had_nothing_left))
        return events, had_nothing_left
