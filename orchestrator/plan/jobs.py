"""A run to train, and the job that takes a pack of them to a worker."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from ...analysis.store import Attempt, Record
from ...search_spaces.expansion import Point
from ...search_spaces.identity import stage_weights_in
from ...search_spaces.keys import DIRECTIONS
from ...search_spaces.running import Running
from ...search_spaces.sweep import Sweep
from ...trainables.limits import Criterion, Limits
from ...trainables.trainable import Trainable
from .devices import Needs


@dataclass(frozen=True)
class PlannedRun:
    attempt: Attempt
    point: Point
    seed: int
    #: The epoch of its checkpoint, and a name for the runs that it then trained with.
    epoch: int = 0
    pack: str | None = None
    #: In a search that may prune it: the key of that search's log, and the epoch of its next rung.
    log: str | None = None
    pause_at: int | None = None
    #: For a function: how it stood at its last rung.
    earlier: Record | None = None
    #: It had no checkpoint or folder as the launch began, and has been in no job, so it can start during an outage.
    untouched: bool = False
    #: The stored run with fewer `epochs` whose state it goes on from.
    shorter: Record | None = None
    #: For the call of a `score`: the run that it scores.
    scored: Record | None = None

    @property
    def run_id(self) -> str:
        return self.attempt.run_id


@dataclass(frozen=True, repr=False)  # Tune would put the repr in its trial's name
class Job:
    """One pack to train, with `cores` threads."""

    number: int
    trainable: Trainable
    runs: tuple[PlannedRun, ...]
    needs: Needs
    cores: int
    limits: Limits
    running: Running

    def __deepcopy__(self, memo: object) -> Self:
        """Tune copies a trial's config many times over, and nothing changes a job."""
        return self


def limits_of(sweep: Sweep[Trainable]) -> Limits:
    """The limits that all runs of the sweep share."""
    stop, select = sweep.rules.get("stop", {}), sweep.rules.get("select", {})
    return Limits(
        stop=_criterion(stop),
        patience=stop.get("patience", 0),
        min_delta=stop.get("min_delta", 0.0),
        select=_criterion(select),
        most_reports=stop.get("epochs"),
        pause_metrics=sweep.search.metrics() if sweep.search else (),
        keeps_state=sweep.running.keeps_state,
        speed_ups=sweep.running.speed_ups,
        per_seed=_holding_weights(sweep.points) if sweep.weights_of else frozenset(),
    )


def _holding_weights(points: Iterable[Point]) -> frozenset[str]:
    return frozenset(name for point in points for name, value in point.params.items() if stage_weights_in(value))


def _criterion(rule: Mapping[str, Any]) -> Criterion | None:
    return next((Criterion(rule[way], way == "maximize") for way in DIRECTIONS if way in rule), None)
