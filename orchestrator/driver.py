"""Hands packs to a cluster, stores what comes back, and publishes each sweep as it ends."""

import functools
import itertools
import time
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Protocol

from ..analysis.exports import history_table, runs_table
from ..analysis.formats import markdown
from ..analysis.results import Results
from ..analysis.store import Attempt, Record, Storage, unique_name
from ..analysis.tables import make_tables
from ..search_spaces.identity import canonical, replace_files
from ..search_spaces.tables import VARIANT
from ..trainables.events import Advanced, Failed, Notice
from .messages import Completed, Devices, Job, JobEnded, Message, Task, count
from .planning import Run, SweepPlan, stored_config
from .progress import Display, Meter

FLUSH_SECONDS = 2.0
#: How often a run alone is started again after its process dies, which may be no fault of its own.
RESTARTS = 1
FAILURES_SHOWN = 10


class Cluster(Protocol):
    def submit(self, job: Job) -> None: ...

    def receive(self, timeout: float) -> Message | None: ...


class Driver:
    """The only writer of records."""

    def __init__(self, storage: Storage, plans: Sequence[SweepPlan], display: Display, log: Path | None) -> None:
        self.storage, self.plans, self.display, self.log = storage, plans, display, log
        self.version = version("catsweep")
        self.runs = {run.attempt.run_id: (plan, run) for plan in plans for run in plan.own}
        self.copy_of = functools.cache(lambda file: str(storage.add_data_file(file.path, file.sha256)))
        self.tasks = {run_id: self._task(run) for run_id, (_, run) in self.runs.items()}
        self.open = set(self.runs)
        self.errors: dict[str, str] = {}
        self.unsaved: list[Record] = []
        self.saved_at = time.monotonic()
        self.jobs: dict[int, Job] = {}
        self.numbers = itertools.count()
        self.restarts: dict[str, int] = {}
        self.unpublished = {plan.sweep.name: plan for plan in plans}
        self.meters = {
            plan.sweep.name: Meter({run_id: self._resumed_share(run_id) for run_id in plan.missing})
            for plan in plans
            if plan.missing
        }

    def train(self, cluster: Cluster, devices: Devices) -> None:
        for plan in self.plans:
            for pack in plan.packs(devices):
                tasks = tuple(self.tasks[run.attempt.run_id] for run in pack)
                self._submit(cluster, Job(0, self.storage.root, plan.sweep.trainable, tasks, plan.uses_gpu(devices)))
        self.display.say(f"training {count(len(self.runs), 'run')} in {count(len(self.jobs), 'pack')} on {devices}")
        while self.jobs:
            match cluster.receive(timeout=0.25):
                case Advanced(run_ids, fraction):
                    self._advance(run_ids, fraction)
                case Completed() as completed:
                    self._record(completed)
                case Failed() as failed:
                    self._fail(failed)
                case Notice(text):
                    self.display.say(f"note: {text}")
                case JobEnded(number, error):
                    self._retry(cluster, self.jobs.pop(number), error or "its trial ended without a result")
            if time.monotonic() - self.saved_at >= FLUSH_SECONDS:
                self.save()
            self.publish_ended()
            self.display.show(self.meters)

    def save(self) -> None:
        self.saved_at = time.monotonic()
        if self.unsaved:
            self.storage.add_records(self.unsaved)
            saved, self.unsaved = self.unsaved, []
            for record in saved:
                self.storage.drop_checkpoints(Attempt(record.run_id, record.generation))

    def publish_ended(self) -> None:
        """Exports and prints the sweeps that wait for no run."""
        for name, plan in list(self.unpublished.items()):
            if name not in self.meters or self.meters[name].ended == len(plan.missing):
                results = self.export(plan)
                del self.unpublished[name]
                self.meters.pop(name, None)
                self.display.output(markdown(make_tables(results)))

    def export(self, plan: SweepPlan) -> Results:
        self.save()
        if errors := {run_id: error for run_id, error in self.errors.items() if run_id in plan.missing}:
            self.storage.set_failures(plan.manifest, errors)
        results = Results.read(self.storage, plan.manifest)
        self.storage.export(plan.manifest, runs_table(results), history_table(results))
        return results

    def _resumed_share(self, run_id: str) -> float:
        run = self.runs[run_id][1]
        return run.epoch / run.point.params["epochs"] if run.epoch else 0.0

    def _task(self, run: Run) -> Task:
        params = replace_files(run.point.params, self.copy_of)
        return Task(run.attempt, params, run.seed)

    def _submit(self, cluster: Cluster, job: Job) -> None:
        job = replace(job, number=next(self.numbers))
        self.jobs[job.number] = job
        cluster.submit(job)

    def _retry(self, cluster: Cluster, job: Job, error: str) -> None:
        """Runs that a job left behind go on in two halves, so that one which kills its process ends up alone."""
        left = tuple(task for task in job.tasks if task.attempt.run_id in self.open)
        if len(job.tasks) == len(left) == 1:
            run_id = left[0].attempt.run_id
            self.restarts[run_id] = self.restarts.get(run_id, 0) + 1
            if self.restarts[run_id] > RESTARTS:
                self._fail(Failed(run_id, error, ""))
                return
        if left:
            self.display.say(f"note: a pack is tried again, as {error}")
        for half in filter(None, (left[: len(left) // 2], left[len(left) // 2 :])):
            self._submit(cluster, replace(job, tasks=half))

    def _advance(self, run_ids: Sequence[str], fraction: float) -> None:
        now = time.monotonic()
        for meter in self.meters.values():
            meter.advance(run_ids, fraction, now)

    def _end(self, run_id: str) -> None:
        self.open.remove(run_id)
        self._advance([run_id], 1.0)

    def _record(self, completed: Completed) -> None:
        result = completed.result
        plan, run = self.runs[result.run_id]
        record = Record(
            run_id=result.run_id,
            generation=run.attempt.generation,
            attempt=unique_name(),
            config_id=run.point.config_id,
            trainable=plan.manifest.trainable,
            version=plan.manifest.version,
            config=canonical(stored_config(run.point)),
            seed=run.seed,
            status=result.status,
            epoch=result.history[-1].epoch,
            seconds=result.seconds,
            history=[(evaluation.epoch, evaluation.metrics) for evaluation in result.history],
            provenance={"catsweep_version": self.version} | result.provenance,
            artifacts=completed.artifacts,
        )
        self.unsaved.append(record)
        self._end(result.run_id)

    def _fail(self, failed: Failed) -> None:
        plan, run = self.runs[failed.run_id]
        self.errors[failed.run_id] = failed.error
        self._end(failed.run_id)
        config = stored_config(run.point)
        labels = [run.point.variant if a == VARIANT else f"{a}={canonical(config[a])}" for a in plan.sweep.axes]
        what = f"run {failed.run_id} ({', '.join([plan.sweep.name, *labels])}, seed {run.seed}) failed: {failed.error}"
        self.display.say(what if len(self.errors) <= FAILURES_SHOWN else "more runs failed; the log has them all")
        if self.log:
            with self.log.open("a", encoding="utf-8", errors="backslashreplace") as log:
                log.write(f"{what}\n{failed.traceback}\n")
