"""When a run ends or pauses before its last epoch, and which epoch stands for it."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from .events import Evaluation

#: "leave" asks for the runs back at the next point where that costs nothing, and "stop" within seconds. After
#: "kill", nothing that a function reports is to be kept.
Order = Literal["leave", "stop", "kill"] | None
#: As floats, the epochs 0.1 and 4.1 are less than 4 apart.
_ROUNDING = 1e-9


def no_order() -> Order:
    return None


@dataclass(frozen=True)
class Criterion:
    metric: str
    maximize: bool

    def gain(self, evaluation: Evaluation) -> float:
        """Higher is better. An evaluation with no finite value is the worst."""
        value = evaluation.metrics.get(self.metric, math.nan)
        return -math.inf if not math.isfinite(value) else value if self.maximize else -value


@dataclass(frozen=True)
class Limits:
    """The fields up to `most_reports` are part of a run's id. The rest never change its result."""

    stop: Criterion | None = None
    patience: int = 0
    min_delta: float = 0.0
    select: Criterion | None = None
    #: For a function that would go on for ever. Reports that state one epoch count as one.
    most_reports: int | None = None
    #: The epoch after which runs pause, for a search to compare them on `pause_metrics`.
    pause_at: int | None = None
    pause_metrics: tuple[str, ...] = ()
    #: By `time.monotonic` on the machine that trains.
    deadline: float = math.inf
    #: Cheap enough to ask at every step.
    order: Callable[[], Order] = no_order
    keeps_weights: bool = False
    #: Whether a run that keeps its weights also keeps all that a longer run needs to go on from it.
    keeps_state: bool = False
    #: Whether each evaluation but a run's last is followed by `Evaluated`, a checkpoint, and then `Advanced`.
    tells_evaluations: bool = False
    #: Without them, each run trains alone in a plain loop.
    speed_ups: bool = True
    #: The parameters that have a value for each seed, such as the path of its weights. They may differ in a pack.
    per_seed: frozenset[str] = frozenset()

    def overdue(self, after: float = 0.0) -> bool:
        return time.monotonic() + after >= self.deadline or self.order() is not None


class Watch:
    """Follows one run's evaluations."""

    def __init__(self, limits: Limits, history: Iterable[Evaluation] = ()) -> None:
        self.limits = limits
        self.history: list[Evaluation] = []
        self.stopped = False
        #: The place in `history` of the evaluation that the run's metrics come from.
        self.selected = -1
        self._selected_gain = self._record_gain = -math.inf
        self._record_epoch: float | None = None
        self._before_last = self._verdicts()
        for evaluation in history:
            self.add(evaluation)

    def add(self, evaluation: Evaluation) -> bool:
        """True if it now stands for the run. Of equals the first does, and with nothing to go by the last."""
        self._before_last = self._verdicts()
        self.history.append(evaluation)
        stop, select = self.limits.stop, self.limits.select
        if stop and stop.metric in evaluation.metrics:
            if self._record_epoch is None or stop.gain(evaluation) > self._record_gain + self.limits.min_delta:
                self._record_gain, self._record_epoch = stop.gain(evaluation), evaluation.epoch
            self.stopped = evaluation.epoch - self._record_epoch >= self.limits.patience - _ROUNDING
        self.stopped |= len(self.history) == self.limits.most_reports
        gain = select.gain(evaluation) if select else -math.inf
        if gain > self._selected_gain or self._selected_gain == -math.inf:
            self.selected, self._selected_gain = len(self.history) - 1, gain
        return self.selected == len(self.history) - 1

    def revise(self, metrics: dict[str, float]) -> bool:
        """As `add`, in place of the last evaluation, which is judged as if it had had these metrics at once."""
        self.stopped, self.selected, self._selected_gain, self._record_gain, self._record_epoch = self._before_last
        return self.add(Evaluation(self.history.pop().epoch, metrics))

    def _verdicts(self) -> tuple[bool, int, float, float, float | None]:
        return self.stopped, self.selected, self._selected_gain, self._record_gain, self._record_epoch

    def epoch(self, diverged: bool) -> float:
        """The one that stands for the run. A run that diverged shows where."""
        return self.history[-1 if diverged else self.selected].epoch

    def unreported(self) -> ValueError | None:
        for key, criterion in (("stop", self.limits.stop), ("select", self.limits.select)):
            if criterion and not any(criterion.metric in evaluation.metrics for evaluation in self.history):
                reported = ", ".join(dict.fromkeys(name for e in self.history for name in e.metrics))
                return ValueError(f"`{key}` names {criterion.metric}, which isn't reported. Reported: {reported}.")
        return None
