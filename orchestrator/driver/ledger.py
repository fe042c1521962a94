"""What a launch knows of its runs. It is the only writer of records."""

import time
from collections.abc import Collection, Iterable, Set
from importlib.metadata import version

from ...analysis.exports import canonical
from ...analysis.store import Attempt, Decisions, Failure, History, Record, Storage, resume_points, unique_name
from ...search_spaces.expansion import Point
from ...search_spaces.sweep import Sweep
from ...trainables.events import Failed
from ...trainables.registry import Trainable
from ..plan.planning import Run, stored_config
from ..worker.messages import Completed, Placed

#: In the provenance of each run of a `Packable`. Records without it are the first engine's: see `earlier_runs`.
ENGINE = "2"


class Ledger:
    def __init__(self, storage: Storage) -> None:
        self.storage, self.version = storage, version("catsweep")
        self.records: dict[str, Record] = {}
        #: Runs whose records a rerun has yet to replace.
        self.outdated: set[str] = set()
        #: Each run as it stood at a rung, by the search's log, the rung's epoch and the run's id.
        self.paused: dict[tuple[str, int, str], Record] = {}
        self.errors: dict[str, str] = {}
        #: The node of each run that failed, by its error and traceback.
        self._failed: dict[tuple[str, str], dict[str, str]] = {}
        #: The runs that are in a job, or will be, and those that have ceased to be, in that order.
        self.claimed: dict[str, tuple[Sweep[Trainable], Run]] = {}
        self.released: list[str] = []
        #: How far each run has come that has begun and has no result.
        self.fractions: dict[str, float] = {}
        #: The runs that ended or paused in this launch.
        self.trained: set[str] = set()
        #: The epoch and the pack of each run's checkpoint.
        self.checkpoints = {a: (s.epoch, s.pack) for a, s in resume_points(storage.checkpoints.listed()).items()}
        self._logs: dict[str, list[Decisions]] = {}
        self.unsaved: list[Record] = []
        self.unsaved_pauses: dict[tuple[str, int], list[Record]] = {}
        self.saved_at = time.monotonic()

    def decisions(self, log: str) -> list[Decisions]:
        """A search's log, which grows with this launch's decisions. Two sweeps or variants may share one."""
        if log not in self._logs:
            self._logs[log] = self.storage.decisions(log)
        return self._logs[log]

    def decide(self, log: str, decisions: Decisions) -> None:
        self.decisions(log).append(decisions)
        self.storage.add_decisions(log, decisions)

    def look_up(self, run_ids: Collection[str]) -> None:
        if unknown := [name for name in run_ids if name not in self.records]:
            self.records |= self.storage.records(unknown)

    def look_up_paused(self, log: str, rung: int, run_ids: Collection[str]) -> None:
        self.paused |= {(log, rung, name): r for name, r in self.storage.paused(log, rung, run_ids).items()}

    def result(self, name: str) -> Record | None:
        return None if name in self.outdated else self.records.get(name)

    def attempt(self, name: str) -> Attempt:
        return Attempt(name, self.records[name].generation + 1 if name in self.records else 0)

    def run(self, name: str, point: Point, seed: int) -> Run:
        """The run, to be trained from its checkpoint to its end."""
        attempt = self.attempt(name)
        return Run(attempt, point, seed, *self.checkpoints.get(attempt, (0, None)))

    def claim(self, sweep: Sweep[Trainable], runs: Iterable[Run]) -> None:
        for run in runs:
            self.claimed[run.attempt.run_id] = sweep, run
            if run.epoch and sweep.trainable.packable:
                self.fractions[run.attempt.run_id] = run.epoch / run.point.params["epochs"]
            else:
                self.fractions.pop(run.attempt.run_id, None)

    def complete(self, completed: Completed, placed: Placed | None) -> Record:
        result = completed.result
        sweep, run = self.claimed.pop(result.run_id)
        self.released.append(result.run_id)
        history = History.of((evaluation.epoch, evaluation.metrics) for evaluation in result.history)
        earlier = run.earlier  # whose arrays still stand, if a function that resumed has had no better epoch since
        arrays = earlier.artifacts if earlier and earlier.epoch == result.epoch else None
        provenance = {"catsweep_version": self.version} | result.provenance
        provenance |= {"engine": ENGINE} if sweep.trainable.packable else {}
        provenance |= {"code": sweep.trainable.version} if sweep.trainable.source else {}
        provenance |= {"node": placed.node} | ({"gpu": placed.gpu} if placed.gpu else {}) if placed else {}
        record = Record(
            run_id=result.run_id,
            generation=run.attempt.generation,
            attempt=unique_name(),
            config_id=run.point.config_id,
            trainable=sweep.schema.name,
            version=sweep.version,
            config=canonical(stored_config(run.point)),
            seed=run.seed,
            status=result.status,
            epoch=result.epoch,
            seconds=result.seconds + (earlier.seconds if earlier else 0),
            setup_seconds=result.setup_seconds,
            metrics=history.at(result.epoch),
            history=history,
            provenance=provenance,
            artifacts=completed.artifacts or arrays,
            weights=completed.weights,
        )
        self.trained.add(result.run_id)
        if result.paused and run.pause:
            record = record._replace(status="pruned" if record.status == "done" else record.status)
            self.paused[run.pause.log, run.pause.epoch, result.run_id] = record
            self.unsaved_pauses.setdefault((run.pause.log, run.pause.epoch), []).append(record)
            if sweep.trainable.packable or sweep.trainable.imports("ray"):
                self.checkpoints[run.attempt] = run.pause.epoch, result.run_id
        else:
            self.records[result.run_id] = record
            self.outdated.discard(result.run_id)
            self.fractions.pop(result.run_id, None)
            self.unsaved.append(record)
        return record

    def fail(self, failed: Failed, node: str) -> None:
        name = failed.run_id
        del self.claimed[name]
        self.released.append(name)
        self.fractions.pop(name, None)
        self.errors[name] = failed.error
        self._failed.setdefault((failed.error, failed.traceback), {})[name] = node

    def failures(self, run_ids: Set[str]) -> list[Failure]:
        among = {how: {run: node for run, node in runs.items() if run in run_ids} for how, runs in self._failed.items()}
        return [Failure(error=error, traceback=text, runs=runs) for (error, text), runs in among.items() if runs]

    def drop_leftovers(self) -> None:
        """A kill between a run's record and the removal of its checkpoint leaves that behind."""
        ended = [
            a
            for a in self.checkpoints
            if a.run_id in self.records and a.generation <= self.records[a.run_id].generation
        ]
        self.storage.checkpoints.drop(ended)

    def drop_checkpoints(self, run_ids: Iterable[str]) -> None:
        """Of runs that a search has pruned. One that is wanted again after all starts afresh."""
        attempts = [self.attempt(name) for name in run_ids if name not in self.claimed]
        self.storage.checkpoints.drop([a for a in attempts if self.checkpoints.pop(a, None) is not None])

    def save(self) -> None:
        self.saved_at = time.monotonic()
        if self.unsaved:
            self.storage.add_records(self.unsaved)
            saved, self.unsaved = self.unsaved, []
            self.storage.checkpoints.drop(Attempt(record.run_id, record.generation) for record in saved)
            self.storage.compact()  # or a report during a long launch would open a file for every few runs
        for log, rung in list(self.unsaved_pauses):
            self.storage.add_paused(log, rung, self.unsaved_pauses[log, rung])
            del self.unsaved_pauses[log, rung]
