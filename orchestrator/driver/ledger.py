"""What a launch knows of its runs. It is the only writer of records."""

from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import replace
from importlib.metadata import version

from ...analysis.exports import canonical
from ...analysis.store import Attempt, Decisions, Failure, History, Record, Storage, resume_points
from ...search_spaces.expansion import Point
from ...search_spaces.sweep import Sweep
from ...trainables.events import Failed
from ...trainables.scorer import CALLED
from ...trainables.trainable import Trainable
from ..executors.protocol import Placed
from ..plan.jobs import PlannedRun
from ..plan.manifests import stored_config
from ..worker.messages import Completed

#: In the provenance of each run of a `Packable`. Records without it are the first engine's: see `earlier_runs`.
ENGINE = "2"
VERSION = version("catsweep")


class SearchLog:
    """A search's decisions, and its runs as they stood at each rung. Two sweeps or variants may share one."""

    def __init__(self, storage: Storage, key: str) -> None:
        self.storage, self.key = storage, key
        self.decisions = storage.decisions(key)
        #: By the rung's epoch and the run's id.
        self.paused: dict[tuple[int, str], Record] = {}
        self._unsaved: dict[int, list[Record]] = {}

    def decide(self, decisions: Decisions) -> None:
        self.decisions.append(decisions)
        self.storage.add_decisions(self.key, decisions)

    def look_up(self, rung: int, run_ids: Collection[str]) -> None:
        self.paused |= {(rung, name): record for name, record in self.storage.paused(self.key, rung, run_ids).items()}

    def add_paused(self, rung: int, record: Record) -> None:
        self.paused[rung, record.run_id] = record
        self._unsaved.setdefault(rung, []).append(record)

    def save(self) -> None:
        for rung in list(self._unsaved):
            self.storage.add_paused(self.key, rung, self._unsaved[rung])
            del self._unsaved[rung]


class Ledger:
    """Sweeps share runs, so they share one ledger. A run is missing, claimed for training, failed, or has a result."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._records: dict[str, Record] = {}
        self._unsaved: list[Record] = []
        #: The runs whose records a rerun has yet to replace.
        self._outdated: set[str] = set()
        #: The runs that are in a job, or will be, and how far each has come.
        self._claimed: dict[str, float] = {}
        #: The runs that ended or paused in this launch, and those that failed, each with its node.
        self._trained: set[str] = set()
        self._failed: dict[str, tuple[Failed, str]] = {}
        #: The epoch and the pack of each run's checkpoint.
        self._checkpoints = {a: (s.epoch, s.pack) for a, s in resume_points(storage.checkpoints.listed()).items()}
        self._logs: dict[str, SearchLog] = {}
        #: The runs that may have a checkpoint or a folder in the storage.
        self._touched = {attempt.run_id for attempt in self._checkpoints}
        #: The runs that have been saved, and whose checkpoints have yet to be removed.
        self._ended: list[Attempt] = []
        #: How many records wait for the end of an outage, and that outage's number.
        self._unsent, self._unsent_in = 0, 0

    @property
    def records(self) -> Mapping[str, Record]:
        """Those that have been looked up or added, outdated or not."""
        return self._records

    @property
    def trained(self) -> Set[str]:
        return self._trained

    @property
    def claimed(self) -> Mapping[str, float]:
        return self._claimed

    @property
    def failed(self) -> Set[str]:
        return self._failed.keys()

    @property
    def checkpoints(self) -> Mapping[Attempt, tuple[int, str]]:
        return self._checkpoints

    def search_log(self, key: str) -> SearchLog:
        if key not in self._logs:
            self._logs[key] = SearchLog(self.storage, key)
        return self._logs[key]

    def look_up(self, run_ids: Collection[str]) -> None:
        if unknown := [name for name in run_ids if name not in self._records]:
            self._records |= self.storage.records(unknown)

    def want_histories(self) -> None:
        """Gives all records their histories. It must come before anything trains."""
        if not self.storage.histories:
            self.storage.want_histories()
            self._records = self.storage.records(self._records) if self._records else {}

    def outdate(self, run_ids: Set[str]) -> None:
        self._outdated |= run_ids

    def is_outdated(self, name: str) -> bool:
        return name in self._outdated

    def result(self, name: str) -> Record | None:
        return None if name in self._outdated else self._records.get(name)

    def error(self, name: str) -> str | None:
        return self._failed[name][0].error if name in self._failed else None

    def failures(self, run_ids: Set[str]) -> list[Failure]:
        """Groups those of the runs that failed by their error and traceback."""
        nodes: dict[tuple[str, str], dict[str, str]] = {}
        for name, (failed, node) in self._failed.items():
            if name in run_ids:
                nodes.setdefault((failed.error, failed.traceback), {})[name] = node
        return [Failure(error=error, traceback=traceback, runs=runs) for (error, traceback), runs in nodes.items()]

    def attempt(self, name: str) -> Attempt:
        return Attempt(name, self._records[name].generation + 1 if name in self._records else 0)

    def planned(self, name: str, point: Point, seed: int) -> PlannedRun:
        """The run, to be trained from its checkpoint to its end."""
        attempt = self.attempt(name)
        return PlannedRun(attempt, point, seed, *self._checkpoints.get(attempt, (0, None)))

    def claim(self, sweep: Sweep[Trainable], runs: Iterable[PlannedRun]) -> None:
        for run in runs:
            is_resumed = run.epoch and sweep.trainable.packable
            self._claimed[run.run_id] = run.epoch / run.point.params["epochs"] if is_resumed else 0.0

    def look_up_folders(self) -> None:
        self._touched |= self.storage.runs_with_folders()

    def hand_out(self, runs: Iterable[PlannedRun]) -> tuple[PlannedRun, ...]:
        """Returns the runs as a job gets them."""
        handed = tuple(replace(run, untouched=run.run_id not in self._touched) for run in runs)
        self._touched.update(run.run_id for run in handed)
        return handed

    def stored_epochs(self, runs: Iterable[PlannedRun]) -> dict[str, int] | None:
        """Returns the epoch of each run's latest checkpoint, or None during an outage."""
        with self.storage.outages.unless_away():
            saved = self.storage.checkpoints.listed(run.attempt for run in runs)
            return {attempt.run_id: own[-1].epoch for attempt, own in saved.items()}
        return None

    def advance(self, run_ids: Iterable[str], fraction: float) -> None:
        self._claimed |= {name: fraction for name in run_ids if name in self._claimed}

    def complete(self, sweep: Sweep[Trainable], run: PlannedRun, completed: Completed, placed: Placed) -> Record:
        record = _record(sweep, run, completed, placed, self.storage.new_name())
        del self._claimed[run.run_id]
        self._trained.add(run.run_id)
        if completed.result.paused and run.log and run.pause_at is not None:
            record = record._replace(status="pruned" if record.status == "done" else record.status)
            self.search_log(run.log).add_paused(run.pause_at, record)
            if sweep.trainable.packable or sweep.trainable.imports("ray"):
                self._checkpoints[run.attempt] = run.pause_at, run.run_id
        else:
            self._records[run.run_id] = record
            self._outdated.discard(run.run_id)
            self._unsaved.append(record)
        return record

    def take_over(self, sweep: Sweep[Trainable], run: PlannedRun, shorter: Record) -> Record:
        """Gives a claimed run the result of a shorter one that ended early. It gets copies of that one's files."""
        storage, keep = self.storage, sweep.running.keep
        weights = storage.weights(shorter) if keep != "none" or sweep.scores else None
        arrays = storage.files.read(shorter.artifacts) if shorter.artifacts else None
        record = shorter._replace(
            run_id=run.run_id,
            generation=run.attempt.generation,
            attempt=storage.new_name(),
            config_id=run.point.config_id,
            config=canonical(stored_config(run.point)),
            artifacts=storage.add_artifacts(run.attempt, arrays) if arrays else None,
            weights=storage.add_weights(run.attempt, weights, "pt", candidate=keep != "all") if weights else None,
        )
        del self._claimed[run.run_id]
        self._records[run.run_id] = record
        self._unsaved.append(record)
        return record

    def fail(self, failed: Failed, node: str) -> None:
        del self._claimed[failed.run_id]
        self._failed[failed.run_id] = failed, node

    def drop_leftovers(self) -> None:
        """Removes the checkpoints of runs that have ended, which a kill may leave behind."""
        self.storage.checkpoints.drop(a for a in self._checkpoints if a.generation < self.attempt(a.run_id).generation)

    def drop_checkpoints(self, run_ids: Iterable[str]) -> None:
        """Removes the checkpoints of these runs. One that is wanted again after all starts afresh."""
        attempts = [self.attempt(name) for name in run_ids if name not in self._claimed]
        self.storage.checkpoints.drop([a for a in attempts if self._checkpoints.pop(a, None) is not None])

    def unstored(self) -> int:
        """How many runs have ended in this launch, and may have no record in the storage."""
        return len(self._unsaved) + (self._unsent if self._unsent_in == self.storage.outages.ended else 0)

    def save(self) -> None:
        """Writes the new records. During an outage they wait for their turn, before all that is written after them."""
        outages = self.storage.outages
        if self._unsaved:
            self.storage.add_records(self._unsaved)
            number = outages.ended
            self._unsent, self._unsent_in = self.unstored() if outages.is_away else 0, number
            self._ended += [Attempt(record.run_id, record.generation) for record in self._unsaved]
            self._unsaved = []
        for log in self._logs.values():
            log.save()
        if self._ended:
            with outages.unless_away():
                self.storage.checkpoints.drop(self._ended)
                self.storage.compact()  # or a report during a long launch would open a file for every few runs
                self._ended = []


def _record(sweep: Sweep[Trainable], run: PlannedRun, completed: Completed, placed: Placed, attempt: str) -> Record:
    result, earlier = completed.result, run.earlier
    history = History.of((evaluation.epoch, evaluation.metrics) for evaluation in result.history)
    if run.scored:
        history = History.of([(result.epoch, {n: v for n, v in result.history[-1].metrics.items() if n != CALLED})])
    # The arrays of a function's last rung still stand, if it has had no better epoch since.
    arrays = earlier.artifacts if earlier and earlier.epoch == result.epoch else None
    origins = run.point.origins(run.seed)
    where_given = {
        "engine": ENGINE if sweep.trainable.packable else "",
        "code": sweep.trainable.version if sweep.trainable.source else "",
        "weights_of": canonical({config: origin.stored for config, origin in origins.items()}) if origins else "",
        "node": placed.node,
        "gpu": placed.gpu,
    }
    return Record(
        run_id=run.run_id,
        generation=run.attempt.generation,
        attempt=attempt,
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
        provenance={"catsweep_version": VERSION, **result.provenance, **{k: v for k, v in where_given.items() if v}},
        artifacts=completed.artifacts or arrays,
        weights=completed.weights,
    )
