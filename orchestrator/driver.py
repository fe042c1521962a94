"""Hands packs to a cluster, takes in what comes back, and publishes each sweep as it ends."""

import functools
import itertools
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from ..analysis.exports import history_parts, runs_table
from ..analysis.formats import markdown
from ..analysis.report import make_tables
from ..analysis.results import Results
from ..analysis.search_exports import importances_table, search_table
from ..search_spaces.identity import canonical, replace_files
from ..search_spaces.tables import VARIANT
from ..trainables.events import Advanced, Failed, Notice
from .ledger import Ledger
from .messages import Completed, Devices, Job, JobEnded, Message, Task
from .planning import Run, limits_of, stored_config, uses_gpu
from .progress import Display, Meter
from .rungs import evaluations
from .work import Work

FLUSH_SECONDS = 2.0
#: The most of the driver's time that rewriting manifests may take. A search resumes from its log, not from them.
MANIFEST_SHARE = 0.05
PROGRESS_SECONDS = 0.5
#: How long after the time limit a pack may take to finish its epoch, or a function its run.
GRACE_SECONDS = 5.0
#: How often a run alone is started again after its process dies, which may be no fault of its own.
RESTARTS = 1
FAILURES_SHOWN = 10


class Cluster(Protocol):
    def submit(self, job: Job) -> None: ...

    def receive(self, timeout: float) -> Message | None: ...


def _free(devices: Devices, gpu: bool, jobs: Sequence[Job]) -> int:
    free = devices.cpus - len(jobs)
    if gpu and free > 0:
        free = min(free, devices.gpus - sum(job.gpu for job in jobs))
    return max(free, 0)


class Driver:
    def __init__(self, ledger: Ledger, works: Sequence[Work], display: Display, deadline: float) -> None:
        self.ledger, self.storage, self.display, self.deadline = ledger, ledger.storage, display, deadline
        self.works = {work.sweep.name: work for work in works}
        self.unpublished = dict(self.works)
        self.copy_of = functools.cache(lambda file: str(self.storage.add_data_file(file.path, file.sha256)))
        for file in (file for work in works if not work.has_ended() for file in work.sweep.files):
            self.copy_of(file)
        self.log: Path | None = None
        self.jobs: dict[int, Job] = {}
        #: The job that has yet to answer for each run.
        self.job_of: dict[str, int] = {}
        self.numbers = itertools.count()
        self.restarts: dict[str, int] = {}
        #: The searches that have moved since their manifests were stored.
        self.moved: set[str] = set()
        self.manifests_due = 0.0
        self.meters = {name: Meter(work.progress()) for name, work in self.works.items()}
        self.shown_at = 0.0

    def train(self, cluster: Cluster, devices: Devices) -> None:
        """Until every sweep has ended, or the time is up."""
        self._fill(cluster, devices)
        while self.jobs and self.unpublished and time.time() < self.deadline + GRACE_SECONDS:
            match cluster.receive(timeout=0.25):
                case Advanced(run_ids, fraction):
                    self.ledger.fractions |= dict.fromkeys(run_ids, fraction)
                case Completed() as completed:
                    self._complete(completed)
                case Failed() as failed:
                    self._fail(failed)
                case Notice(text):
                    self.display.say(f"note: {text}")
                case JobEnded(number, error):
                    self._retry(cluster, number, error or "its trial ended without a result")
                    self._fill(cluster, devices)
                    self.publish_ended()
            if time.monotonic() - self.ledger.saved_at >= FLUSH_SECONDS:
                self.save()
            self._show()
        self.publish_ended()

    def save(self) -> None:
        self.ledger.save()
        if (start := time.monotonic()) >= self.manifests_due:
            for name in sorted(self.moved & self.unpublished.keys()):
                self.works[name].store()
            self.moved.clear()
            self.manifests_due = start + (time.monotonic() - start) / MANIFEST_SHARE

    def publish_ended(self) -> None:
        for work in [work for work in self.unpublished.values() if work.error or work.has_ended()]:
            self.publish(work)

    def publish(self, work: Work) -> None:
        results = self.export(work)
        del self.unpublished[work.sweep.name]
        for remark in work.remarks():
            self.display.say(f"{work.sweep.name}: {remark}")
        if not work.error:
            self.display.output(markdown(make_tables(results)))
        elif self.unpublished:
            self.display.say(f"{work.sweep.name} is stopped, and the other sweeps go on: {work.error}")

    def export(self, work: Work) -> Results:
        self.ledger.save()
        work.store(closing=True)
        manifest = work.manifest
        if errors := {name: self.ledger.errors[name] for name in manifest.run_ids() & self.ledger.errors.keys()}:
            self.storage.set_failures(manifest, errors)
        results = Results.read(self.storage, manifest)
        exports = {"runs": [runs_table(results)], "history": history_parts(results)}
        if search := manifest.search:
            exports |= {"search": [search_table(results, search)], "importances": [importances_table(search)]}
        self.storage.export(manifest, exports)
        return results

    def _fill(self, cluster: Cluster, devices: Devices) -> None:
        """Earlier sweeps go first.

        A search is asked only when a device is free, so that it knows all that it can. A grid's packs queue up in
        Tune, unless they would then hold up a search that comes before it.
        """
        behind_search, spare = False, devices.cpus - len(self.jobs)
        jobs: list[Job] = []
        for name, work in self.unpublished.items() if time.time() < self.deadline else ():
            gpu = uses_gpu(work.sweep, devices)
            behind_search |= work.sweep.search is not None
            free = _free(devices, gpu, [*self.jobs.values(), *jobs]) if behind_search else sys.maxsize
            jobs += [self._job(work, pack, gpu) for pack in work.packs(devices, free)]
            if work.sweep.search:
                self.moved.add(name)
        for job in jobs:  # without a search no more will come, so they may share the cores that are left
            self._submit(cluster, job if behind_search else replace(job, cores=max(1, spare // len(jobs))))

    def _job(self, work: Work, pack: list[Run], gpu: bool) -> Job:
        sweep, pause = work.sweep, pack[0].pause
        limits = replace(limits_of(sweep), deadline=self.deadline)
        if sweep.search and pause:
            limits = replace(limits, pause_at=pause.epoch, pause_metrics=sweep.search.metrics())
        return Job(0, self.storage.root, sweep.trainable, tuple(map(self._task, pack)), gpu, limits)

    def _task(self, run: Run) -> Task:
        history = tuple(evaluations(run.earlier)) if run.earlier else ()
        return Task(run.attempt, replace_files(run.point.params, self.copy_of), run.seed, run.log, history)

    def _submit(self, cluster: Cluster, job: Job) -> None:
        job = replace(job, number=next(self.numbers))
        self.jobs[job.number] = job
        self.job_of |= {task.attempt.run_id: job.number for task in job.tasks}
        cluster.submit(job)

    def _retry(self, cluster: Cluster, number: int, error: str) -> None:
        """Runs that a job left behind go on in two halves, so that one which kills its process ends up alone."""
        job = self.jobs.pop(number)
        left = tuple(task for task in job.tasks if self.job_of.get(task.attempt.run_id) == number)
        if job.limits.overdue():
            return
        if len(job.tasks) == len(left) == 1:
            run_id = left[0].attempt.run_id
            self.restarts[run_id] = self.restarts.get(run_id, 0) + 1
            if self.restarts[run_id] > RESTARTS:
                self._fail(Failed(run_id, error, ""))
                return
        if left:
            self.display.say(f"note: a pack is tried again, as {error}")
        halves = [half for half in (left[: len(left) // 2], left[len(left) // 2 :]) if half]
        for half in halves:
            self._submit(cluster, replace(job, tasks=half, cores=max(1, job.cores // len(halves))))

    def _complete(self, completed: Completed) -> None:
        name = completed.result.run_id
        work = self.works[self.ledger.claimed[name][0].name]
        del self.job_of[name]
        work.notice(self.ledger.complete(completed))
        if work.error and work.sweep.name in self.unpublished:
            self.publish(work)

    def _fail(self, failed: Failed) -> None:
        sweep, run = self.ledger.claimed[failed.run_id]
        del self.job_of[failed.run_id]
        self.ledger.fail(failed.run_id, failed.error)
        config = stored_config(run.point)
        axes = [*sweep.axes, *(name for name in (sweep.search.parameters if sweep.search else ()) if name in config)]
        labels = [run.point.variant if a == VARIANT else f"{a}={canonical(config[a])}" for a in axes]
        what = f"run {failed.run_id} ({', '.join([sweep.name, *labels])}, seed {run.seed}) failed: {failed.error}"
        many = len(self.ledger.errors) > FAILURES_SHOWN
        self.display.say("more runs failed; the log has them all" if many else what)
        if self.log:
            with self.log.open("a", encoding="utf-8", errors="backslashreplace") as log:
                log.write(f"{what}\n{failed.traceback}\n")

    def _show(self) -> None:
        if (now := time.monotonic()) - self.shown_at >= PROGRESS_SECONDS:
            self.shown_at = now
            for name, work in self.unpublished.items():
                self.meters[name].update(work.progress(), now)
            self.display.show({name: self.meters[name] for name in self.unpublished})
