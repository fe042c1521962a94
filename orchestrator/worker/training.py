"""What a worker does with a job: it trains the runs, as one pack or one after another."""

import functools
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...analysis.store import Storage
from ...search_spaces.identity import folder_digest, replace_files
from ...trainables.config import Config, fingerprints
from ...trainables.events import Advanced, Began, Event, Failed, Member, Notice
from ...trainables.outputs import failure
from ...trainables.user_code.source import Source
from . import collector
from .function_call import FunctionCall, Session, use_threads
from .messages import Job, Message
from .saving import Saver
from .tune_scripts import without_its_own_sweep

PROGRESS_SECONDS = 0.5


def run_job(job: Job, storage: Storage, session: Session, scratch: Path | None = None) -> Iterator[Message]:
    saver, told_at = Saver(job, storage), 0.0
    for message in saver.messages(_train(job, saver, session, scratch)):
        if not isinstance(message, Advanced):
            yield message
        elif time.monotonic() - told_at >= PROGRESS_SECONDS:
            told_at = time.monotonic()
            yield message


def _check_folders(job: Job, config: type[Config]) -> None:
    """Or runs would be stored under the ids of other data."""
    for name, fingerprint in fingerprints(config).items():
        for folder in filter(None, {task.params[name] for task in job.tasks}):
            if folder_digest(folder.path, fingerprint) != folder.sha256:
                raise ValueError(f"{folder.path} has changed since the launch began, or differs on this node")


def _train(job: Job, saver: Saver, session: Session, scratch: Path | None) -> Iterator[Event]:
    if job.limits.overdue():
        return
    try:
        with without_its_own_sweep(job.trainable.source or Source()):
            target: Any = job.trainable.load()
        if job.trainable.packable:
            _check_folders(job, target.config_class)
    except (Exception, SystemExit) as error:
        yield from (failure(run_id, error) for run_id in saver.attempts)
        return
    path_of = functools.cache(
        lambda file: str(file.path if file.is_folder else saver.storage.data_file(file.path.name, file.sha256))
    )
    states = (yield from saver.fetch()) if job.trainable.packable or job.trainable.imports("ray") else {}
    members = [
        Member(t.attempt.run_id, replace_files(t.params, path_of), t.seed, states.get(t.attempt.run_id), t.history)
        for t in job.tasks
    ]

    if job.trainable.packable:
        from ...trainables.engine import claim_device, train_pack

        collector.release()
        device = claim_device(job.needs.gpus > 0)
        if job.needs.gpus and device.type != "cuda":
            yield Notice("a pack was given a GPU that its torch can't use, so it trains on the CPU")
        limits, seconds = job.limits, job.checkpoint_seconds
        yield from train_pack(target, members, device, limits=limits, cores=job.cores, checkpoint_seconds=seconds)
        return

    collector.release()
    use_threads(max(1, int(job.needs.cpus)))
    call = FunctionCall(target, job, saver, session, scratch)
    for member, task in zip(members, job.tasks, strict=True):
        if job.limits.overdue():
            return
        yield Began((member.run_id,))
        yield from (events := call.train(member, task))
        cuda = getattr(sys.modules.get("torch"), "cuda", None) if events and isinstance(events[-1], Failed) else None
        if cuda and cuda.is_initialized():
            cuda.synchronize()  # raises if CUDA is broken for good, so that the rest get a new process
