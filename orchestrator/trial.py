"""What a worker does with a job: it trains the runs, and writes their checkpoints and artifacts."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..analysis.store import Attempt, Storage
from ..trainables.events import Advanced, Checkpointed, Event, Failed, Finished, Member, Notice
from ..trainables.functions import FunctionRun
from ..trainables.outputs import failure
from . import collector
from .messages import Completed, Job, Message

PROGRESS_SECONDS = 0.5

#: While inside, what a function tells Tune goes to this run and its folder.
Session = Callable[[FunctionRun, Path], AbstractContextManager[None]]


def run_job(job: Job, session: Session) -> Iterator[Message]:
    storage = Storage(job.storage)
    attempts = {task.attempt.run_id: task.attempt for task in job.tasks}
    told_at = 0.0
    for event in _checkpoints_aside(_train(job, storage, attempts, session), storage, attempts):
        if isinstance(event, Finished):
            name = storage.add_artifacts(attempts[event.run_id], event.artifacts) if event.artifacts else None
            yield Completed(replace(event, artifacts=None), name)
        elif not isinstance(event, Advanced):
            yield event
        elif time.monotonic() - told_at >= PROGRESS_SECONDS:
            told_at = time.monotonic()
            yield event


def _checkpoints_aside(
    events: Iterable[Event], storage: Storage, attempts: dict[str, Attempt]
) -> Iterator[Advanced | Finished | Failed | Notice]:
    """Writes checkpoints from a thread, while training goes on.

    A run's end waits for them: a paused run is resumed from its checkpoint, and a finished one's is deleted.
    """

    def write(event: Checkpointed) -> None:
        storage.add_checkpoint(attempts[event.run_id], event.epoch, event.dump())

    writing: dict[str, Future[None]] = {}
    with ThreadPoolExecutor(1) as writer:
        for event in events:
            if isinstance(event, Checkpointed | Finished | Failed) and event.run_id in writing:
                writing.pop(event.run_id).result()
            if isinstance(event, Checkpointed):
                writing[event.run_id] = writer.submit(write, event)
            else:
                yield event
    for written in writing.values():
        written.result()


def _train(job: Job, storage: Storage, attempts: dict[str, Attempt], session: Session) -> Iterator[Event]:
    try:
        target: Any = job.trainable.load()
    except (Exception, SystemExit) as error:
        yield from (failure(run_id, error) for run_id in attempts)
        return
    members = [Member(task.attempt.run_id, task.params, task.seed, history=task.history) for task in job.tasks]

    if job.trainable.packable:
        from ..trainables.engine import claim_device, train_pack

        collector.release()
        device = claim_device(job.gpu)
        if job.gpu and device.type != "cuda":
            yield Notice("Ray found a GPU that this build of torch can't use, so packs train on the CPU")
        members = [replace(member, checkpoint=storage.checkpoint(attempts[member.run_id])) for member in members]
        yield from train_pack(target, members, device, limits=job.limits, cores=job.cores)
        return

    collector.release()
    for member, task in zip(members, job.tasks, strict=True):
        if job.limits.overdue():
            return
        run = FunctionRun(target, member, "gpu" if job.gpu else "cpu", job.limits)
        # Only the search that paused a run has its history, so no other sweep may resume from what it wrote.
        folder = storage.run_folder(task.attempt, task.log)
        with contextlib.chdir(folder), session(run, folder):
            events = list(run.train())
        with contextlib.suppress(OSError):
            folder.rmdir()  # unless the function wrote there
        # One that doesn't number its epochs starts again from the first, and must find nothing of this start.
        resumes = run.paused and "epoch" in run.last.metrics
        if task.log and folder.exists() and isinstance(events[-1], Finished) and not resumes:
            storage.release_run_folder(task.attempt, task.log, final=not run.paused)
        yield from events
