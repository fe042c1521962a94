"""What a worker does with a job: it trains the runs, as one pack or one after another."""

import functools
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...analysis.store import Storage
from ...search_spaces.identity import folder_digest, replace_files
from ...trainables.cache import cache_folder
from ...trainables.config import Config, fingerprints
from ...trainables.events import Advanced, Began, Evaluation, Event, Failed, Member, Notice
from ...trainables.outputs import failure
from ...trainables.user_code.source import Source
from ..plan.jobs import Job, PlannedRun
from . import collector
from .function_call import FunctionCall, tune_stand_ins, use_threads
from .messages import JobEvent
from .saving import Saver
from .tune_scripts import without_its_own_sweep

PROGRESS_SECONDS = 0.5


def run_job(job: Job, storage: Storage, scratch: Path, owns_process: bool) -> Iterator[JobEvent]:
    """Trains the job's runs. A worker that `owns_process` tunes it for speed, in ways that can't be undone."""
    # PyTorch's own place for compiled code is a temporary folder, which a reboot or a job's end clears.
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache_folder() / "inductor"))
    saver, told_at = Saver(job, storage), 0.0
    for event in saver.saved(_train(job, saver, scratch, owns_process)):
        if not isinstance(event, Advanced):
            yield event
        elif time.monotonic() - told_at >= PROGRESS_SECONDS:
            told_at = time.monotonic()
            yield event


def _check_folders(job: Job, config: type[Config]) -> None:
    """Raises if a folder of data has changed, since runs would be stored under the ids of other data."""
    for name, fingerprint in fingerprints(config).items():
        for folder in filter(None, {run.point.params[name] for run in job.runs}):
            if folder_digest(folder.path, fingerprint) != folder.sha256:
                raise ValueError(f"{folder.path} has changed since the launch began, or differs on this node")


def _history(run: PlannedRun) -> tuple[Evaluation, ...]:
    """What a function reported up to its last rung."""
    return tuple(Evaluation(epoch, dict(metrics)) for epoch, metrics in run.earlier.history) if run.earlier else ()


def _train(job: Job, saver: Saver, scratch: Path, owns_process: bool) -> Iterator[Event]:
    if job.limits.overdue():
        return
    try:
        with without_its_own_sweep(job.trainable.source or Source()), tune_stand_ins(job.trainable, scratch, None):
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
        Member(run.run_id, replace_files(run.point.params, path_of), run.seed, states.get(run.run_id), _history(run))
        for run in job.runs
    ]

    if job.trainable.packable:
        from ...trainables.borrowing import borrow_device
        from ...trainables.engine import claim_device, train_pack

        collector.release()
        device = (claim_device if owns_process else borrow_device)(job.needs.gpus > 0)
        if job.needs.gpus and device.type != "cuda":
            yield Notice("a pack was given a GPU that its torch can't use, so it trains on the CPU")
        limits, seconds = job.limits, job.running.checkpoint_seconds
        yield from train_pack(target, members, device, limits=limits, cores=job.cores, checkpoint_seconds=seconds)
        return

    collector.release()
    use_threads(max(1, int(job.needs.cpus)))
    call = FunctionCall(target, job, saver, scratch)
    for member, run in zip(members, job.runs, strict=True):
        if job.limits.overdue():
            return
        yield Began((member.run_id,))
        yield from (events := call.train(member, run))
        cuda = getattr(sys.modules.get("torch"), "cuda", None) if events and isinstance(events[-1], Failed) else None
        if cuda and cuda.is_initialized():
            cuda.synchronize()  # raises if CUDA is broken for good, so that the rest get a new process
