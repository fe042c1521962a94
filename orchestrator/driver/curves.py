"""The curves so far of the runs that are in training, as the launch hears of them."""

from collections.abc import Iterable

from ...analysis.exports import canonical
from ...analysis.store import NO_METRICS, History, Names, Record
from ...analysis.store.training_curves import PENDING
from ..plan.jobs import PlannedRun
from ..plan.manifests import stored_config
from ..worker.news import Measured
from .work import Work


class GrowingRun:
    """A run's evaluations so far, packed as a record's are."""

    def __init__(self, work: Work, run: PlannedRun) -> None:
        self.work, self.run = work, run
        self.epochs: list[float] = []
        self.names: list[Names] = []
        self.numbers = bytearray()
        self.made: Record | None = None

    def take(self, measured: Measured) -> None:
        if (start := measured.start) > len(self.epochs):  # what came between was lost with a node's message
            return
        new = History.of((evaluation.epoch, evaluation.metrics) for evaluation in measured.evaluations)
        replaced = 8 * sum(len(names.places) for names in self.names[start:])
        self.numbers[len(self.numbers) - replaced :] = new.numbers
        self.epochs[start:], self.names[start:], self.made = new.epochs, new.names, None

    def record(self) -> Record:
        """Returns a pending record, whose `attempt` is the launch's id."""
        self.made = self.made or self._record()
        return self.made

    def _record(self) -> Record:
        run, manifest = self.run, self.work.manifest
        history = History(list(self.epochs), list(self.names), bytes(self.numbers))
        # A function may be between two reports of one epoch, so the evaluation before fills the gaps.
        latest = range(len(self.epochs))[-2:]
        metrics = {name: value for index in latest for name, value in history.evaluation(index).items()}
        return Record(
            run_id=run.run_id,
            generation=run.attempt.generation,
            attempt=manifest.launch,
            config_id=run.point.config_id,
            trainable=manifest.trainable,
            version=manifest.version,
            config=canonical(stored_config(run.point)),
            seed=run.seed,
            status=PENDING,
            epoch=self.epochs[-1] if self.epochs else 0,
            seconds=0.0,
            setup_seconds=0.0,
            metrics=History.of([(0, metrics)]).evaluation(0) if metrics else NO_METRICS,
            history=history,
            provenance={},
        )


class GrowingRuns:
    def __init__(self) -> None:
        self.runs: dict[str, GrowingRun] = {}
        #: Whether anything has changed since `records` was last called.
        self.has_changed = False

    def begin(self, work: Work, runs: Iterable[PlannedRun]) -> None:
        self.runs |= {run.run_id: GrowingRun(work, run) for run in runs if run.run_id not in self.runs}
        self.has_changed = True

    def take(self, run_id: str, measured: Measured) -> GrowingRun | None:
        if growing := self.runs.get(run_id):
            growing.take(measured)
            self.has_changed = True
        return growing

    def end(self, run_ids: Iterable[str]) -> None:
        for run_id in run_ids:
            self.has_changed |= self.runs.pop(run_id, None) is not None

    def records(self) -> list[Record]:
        self.has_changed = False
        return [growing.record() for growing in self.runs.values()]
