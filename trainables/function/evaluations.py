"""What a function has reported, and which evaluation gives the run its metrics, arrays and weights."""

from collections.abc import Sequence

from ..events import Evaluation
from ..limits import Limits, Watch
from ..outputs import Outputs
from .function_state import FunctionState
from .numbering import continues, next_epoch


class Evaluations:
    def __init__(self, limits: Limits) -> None:
        self.limits, self.watch = limits, Watch(limits)
        self.last = self.selected = Outputs()
        #: The latest checkpoint, and the latest up to the selected epoch.
        self.checkpoint: bytes | None = None
        self.weights: bytes | None = None
        #: What `selected` and `weights` were before the last evaluation, which a further report may make worse.
        self._fallback: tuple[Outputs, bytes | None] = self.selected, None

    @staticmethod
    def recalled(limits: Limits, history: Sequence[Evaluation], state: FunctionState | None) -> "Evaluations":
        """Takes up the history of earlier calls. It is all or the start of that in `state`, if there is one."""
        own = Evaluations(limits)
        own.checkpoint = state.last if state else None
        own.watch = Watch(limits, history)
        kept: dict[int, tuple[bytes | None, bytes | None]] = {}
        if state:
            complete = state.history[:-1] if state.is_open else state.history
            kept[Watch(limits, complete).selected] = state.arrays, state.selected
            if state.is_open:
                kept[len(complete)] = state.open_arrays, state.last

        def restored(index: int) -> tuple[Outputs, bytes | None]:
            arrays, weights = kept.get(index, (None, None))
            return Outputs(history[index].metrics) | Outputs.of_artifacts(arrays), weights

        if history:
            earlier = Watch(limits, history[:-1]).selected
            own._fallback = restored(earlier) if earlier >= 0 else (Outputs(), None)
            own.last, weights = restored(len(history) - 1)
            own.selected, own.weights = (own.last, weights) if own.watch.selected > earlier else own._fallback
        return own

    def add(self, outputs: Outputs) -> None:
        """Takes a report. If it states the last evaluation's epoch, it adds to that one, and its values win."""
        if continues(self.watch.history, outputs.metrics):
            self.last |= outputs
            self._select(self.watch.revise(self.last.metrics))
        else:
            self._fallback = (self.selected, self.weights) if self.limits.select else (Outputs(), None)
            self.last = outputs
            self._select(self.watch.add(Evaluation(next_epoch(self.watch.history, outputs.metrics), outputs.metrics)))

    def amend(self, outputs: Outputs) -> None:
        """Adds to the last evaluation, and leaves the choice of an epoch as it is."""
        is_selected, history = self.selected is self.last, self.watch.history
        self.last |= outputs
        if is_selected:
            self._select(True)
        if history:
            history[-1] = Evaluation(history[-1].epoch, self.last.metrics)

    def state(self, seconds: float, reports: int, is_open: bool) -> FunctionState:
        selected, weights = self._fallback if is_open else (self.selected, self.weights)
        arrays, open_arrays = selected.artifacts(), self.last.artifacts() if is_open else None
        history = tuple(self.watch.history)
        return FunctionState(history, seconds, self.checkpoint or b"", weights, arrays, reports, is_open, open_arrays)

    def _select(self, is_last_selected: bool) -> None:
        self.selected, self.weights = (self.last, self.checkpoint) if is_last_selected else self._fallback
