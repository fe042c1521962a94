"""Finds the stored runs that a sweep's runs can continue from, because they differ only in having fewer `epochs`.

A longer run has its own id, and the shorter run's final state serves as its first checkpoint.
"""

import functools
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...analysis.store import Record
from ...analysis.text import count
from ...search_spaces.expansion import Point
from ...search_spaces.sweep import Sweep
from ...trainables.outputs import summary
from ...trainables.trainable import Trainable
from ..plan.jobs import PlannedRun
from ..plan.longer import FACTS, NO_STATE, obstacle
from ..plan.packing import typed_config
from .ledger import Ledger
from .other_starts import with_other_starts


class ShorterRuns:
    """A rerun trusts nothing that is stored, and so finds none."""

    def __init__(self, sweep: Sweep[Trainable], ledger: Ledger, is_rerun: bool) -> None:
        self.sweep, self.ledger, self.is_rerun = sweep, ledger, is_rerun
        #: By run: the shorter one that it goes on from, the one whose result it takes, or why it has neither.
        self.continued: dict[str, Record] = {}
        self.ended: dict[str, Record] = {}
        self.refused: dict[str, str] = {}
        self._obstacles: dict[tuple[str, ...], str | None] = {}

    @functools.cached_property
    def _lengths(self) -> list[int]:
        """The `epochs` of the trainable's stored configs, the largest first."""
        configs = self.ledger.storage.configs(self.sweep.schema.name, self.sweep.version).values()
        lengths = (json.loads(text).get("epochs") for text in configs)
        return sorted({length for length in lengths if type(length) is int}, reverse=True)

    def applied(self, runs: Sequence[PlannedRun]) -> list[PlannedRun]:
        """Returns the runs, each with the `shorter` one that takes it furthest. Those in `ended` need no job."""
        points = {run.point.config_id: run.point for run in runs}
        shorter = {config: [] if self.is_rerun else self._shorter_points(point) for config, point in points.items()}
        if not any(shorter.values()):
            return list(runs)
        names = {run.run_id: [(p, p.run_id(run.seed)) for p in shorter[run.point.config_id]] for run in runs}
        self.ledger.look_up([name for own in names.values() for _, name in own])
        found = {run: [(p, r) for p, name in own if (r := self.ledger.result(name))] for run, own in names.items()}
        records, storage = [record for own in found.values() for _, record in own], self.ledger.storage
        others = {record.run_id for record in with_other_starts(self.sweep, records, storage)}
        found = {run: [(p, record) for p, record in own if record.run_id not in others] for run, own in found.items()}
        with_states = storage.with_states(records)
        return [self._from_best(run, found[run.run_id], with_states) for run in runs]

    def _shorter_points(self, point: Point) -> list[Point]:
        if type(epochs := point.params.get("epochs")) is not int:
            return []
        params = (point.params | {"epochs": length} for length in self._lengths if length < epochs)
        return [self.sweep.namer.named(point.variant, own, point.off) for own in params]

    def _from_best(self, run: PlannedRun, found: Sequence[tuple[Point, Record]], with_states: set[str]) -> PlannedRun:
        if run.attempt.generation:
            return run
        for point, record in found:
            length, is_early = point.params["epochs"], record.provenance.get("ending") == "early"
            if length <= run.epoch and not is_early:
                break
            reason = self._obstacle(record, point, run.point)
            if reason or not (is_early or record.run_id in with_states):
                cause = "because they diverged at the end" if record.status == "diverged" else "which needs `keep: all`"
                self.refused.setdefault(run.run_id, reason or f"{NO_STATE}, {cause}")
            elif is_early:
                self.refused.pop(run.run_id, None)
                self.ended[run.run_id] = record
                break
            elif run.pause_at is None or length <= run.pause_at:
                self.refused.pop(run.run_id, None)
                self.continued[run.run_id] = record
                return replace(run, epoch=length, pack=None, shorter=record.without_history())
        return run

    def _obstacle(self, record: Record, short: Point, long: Point) -> str | None:
        if not self.sweep.trainable.packable:
            return "this needs a Packable, because a function or a script may base its schedule on `epochs`"
        if self.sweep.rules and record.provenance.get("code", self.sweep.schema.version) != self.sweep.schema.version:
            return (
                "the code has been edited since, and `stop` or `select` would compare its metrics with the old code's"
            )
        key = short.config_id, long.config_id, *(record.provenance.get(name, "") for name in FACTS)
        key += (str(record.seed),) if self.sweep.schema.seed_fields else ()
        if key not in self._obstacles:
            configs = (typed_config(self.sweep, point, record.seed) for point in (short, long))
            try:
                self._obstacles[key] = obstacle(record, *configs)
            except Exception as error:  # training will show it too, if it matters there
                self._obstacles[key] = f"their configs can't be compared ({summary(error)})"
        return self._obstacles[key]

    def remarks(self) -> Iterator[str]:
        if self.continued:
            lengths = sorted({json.loads(record.config)["epochs"] for record in self.continued.values()})
            epochs = " or ".join(map(str, lengths))
            yield f"continuing {count(len(self.continued), 'run')} from stored shorter ones, after epoch {epochs}"
        if self.ended:
            yield f"{count(len(self.ended), 'run')} stopped or diverged with fewer `epochs`; those results are reused"
        reasons = list(self.refused.values())
        for reason in dict.fromkeys(reasons):
            yield f"can't continue {count(reasons.count(reason), 'run')} from stored shorter ones: {reason}"
