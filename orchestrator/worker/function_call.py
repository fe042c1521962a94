"""One run of a plain function, as its worker sees it: its folder, its journal and its checkpoints."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

from ...analysis.store import StorageError
from ...analysis.store.run_folders import RunFolder
from ...trainables.events import Began, Evaluation, Finished, Member
from ...trainables.function.function_state import FunctionState
from ..plan.jobs import Job, PlannedRun
from ..runner.tasks import CallEnded, CallProgress, CallTask, TaskEvent
from .messages import Trouble
from .runners import Runners
from .saving import Saver


class _StorageFault(BaseException):
    """Passes through a user's function, which is not to blame."""


class _Keeper:
    """Stores a function's progress as it reports."""

    def __init__(self, job: Job, saver: Saver, folder: RunFolder) -> None:
        self.job, self.saver, self.folder = job, saver, folder
        self.history: list[Evaluation] = []

    def keep(self, progress: CallProgress) -> None:
        self.history[progress.unchanged :] = progress.news
        try:
            if self.history and "epoch" in self.history[-1].metrics:  # only then can it resume
                with self.saver.storage.files.explained("write", self.folder.name):
                    self.folder.add_to_journal(self.history)
            if progress.checkpoint:
                self.saver.write([progress.checkpoint])
            self.folder.sync_after(self.job.running.checkpoint_seconds)
        except StorageError as error:
            raise _StorageFault(*error.args) from None


class FunctionCall:
    def __init__(self, job: Job, saver: Saver, runners: Runners) -> None:
        self.job, self.saver, self.runners = job, saver, runners

    def train(self, member: Member, planned: PlannedRun) -> Generator[Began | Trouble, None, list[TaskEvent]]:
        """Yields what can't wait, and returns the rest once the run's folder is stored."""
        events, had_nothing_left = yield from self._in_folder(self._within_rung(member), planned)
        if had_nothing_left:  # a kill took its result, or the end of an epoch that it doesn't repeat
            events, _ = yield from self._in_folder(replace(member, checkpoint=None), planned)
        return events

    def _within_rung(self, member: Member) -> Member:
        """Drops a checkpoint that another sweep took past this search's rung."""
        if member.checkpoint is None or (rung := self.job.limits.pause_at) is None:
            return member
        history = FunctionState.load(member.checkpoint).history
        return replace(member, checkpoint=None) if any(e.epoch >= rung for e in history[:-1]) else member

    def _in_folder(
        self, member: Member, planned: PlannedRun
    ) -> Generator[Began | Trouble, None, tuple[list[TaskEvent], bool]]:
        job, events, end = self.job, list[TaskEvent](), CallEnded(False, False, False)
        # Only the search that paused a run has its history, so no other sweep may resume from what it wrote.
        with self.saver.storage.run_folder(
            planned.attempt, planned.log, self.runners.scratch, planned.untouched
        ) as folder:
            if journal := folder.read_journal():
                member = replace(member, history=tuple(Evaluation(*entry) for entry in journal))
            needs, timeout, bits = job.needs, job.running.timeout, folder.sharing.bits if folder.sharing else None
            task = CallTask(job.trainable, member, job.limits, timeout, needs.cpus, needs.gpus, folder.path, bits)
            performed = self.runners.perform(job, task, _Keeper(job, self.saver, folder).keep)
            try:
                with folder.synced(job.running.checkpoint_seconds), closing(performed):
                    for event in performed:
                        if isinstance(event, Began | Trouble):
                            yield event
                        elif isinstance(event, CallEnded):
                            end = event
                        else:
                            events.append(event)
            except _StorageFault as fault:
                raise StorageError(*fault.args) from None
            had_nothing_left = end.was_silent and (member.checkpoint is not None or not folder.is_new)
            # One that doesn't resume starts again, and must find nothing of this.
            if had_nothing_left or (planned.log and events and isinstance(events[-1], Finished) and not end.resumes):
                folder.release(final=not (end.paused or had_nothing_left))
        return events, had_nothing_left
