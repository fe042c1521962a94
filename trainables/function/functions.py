"""Runs a plain function under Ray Tune's contract: it returns its metrics, yields them, or reports them."""

import copy
import io
import os
import sys
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from numbers import Number
from typing import Any

import numpy as np

from ..events import Checkpointed, Evaluation, Event, Finished, Member, Notice
from ..limits import Limits, Watch
from ..outputs import Outputs, failure, sort_outputs
from .exits import check_exit
from .function_state import FunctionState


class _Enough(BaseException):
    """Leaves a function that is stopped or paused. As with KeyboardInterrupt, `except Exception` lets it pass."""


class FunctionRun:
    """One call of the function. Whatever stands in for Tune's session calls `report` and `resume`.

    `reported` is called after each report, and given the run's state if the report had a checkpoint.
    """

    def __init__(
        self,
        function: Callable[[dict[str, Any]], Any],
        member: Member,
        device: str,
        limits: Limits | None = None,
        reported: Callable[[Checkpointed | None], None] = lambda checkpoint: None,
    ) -> None:
        self.function, self.member, self.device, self.limits = function, member, device, limits or Limits()
        self.reported, self.start = reported, time.monotonic()
        self.watch = Watch(self.limits)
        self.last = self.selected = Outputs()
        self.paused = self.resumed = self.interrupted = False
        #: Whether it returned with no metric at all.
        self.was_silent = False
        #: The metrics that it gave only as it returned.
        self.returned: list[str] = []
        #: Its latest checkpoint, and the latest up to the epoch that stands for the run.
        self.checkpoint: bytes | None = None
        self.weights: bytes | None = None

    def resume(self) -> bytes | None:
        """The latest checkpoint. A function that asks for it before it reports goes on with that one's history."""
        if self.member.checkpoint is None or self.watch.history or self.resumed:
            return self.checkpoint
        state, self.resumed = FunctionState.load(self.member.checkpoint), True
        self.member, self.start = replace(self.member, history=state.history), self.start - state.seconds
        self.checkpoint, self.weights = state.last, state.selected
        self.selected = Outputs(arrays=dict(np.load(io.BytesIO(state.arrays))) if state.arrays else {})
        if state.history:  # it may have been killed just as it was to stop or pause
            self._recall_history()
            self.paused = not self.watch.stopped and self._is_at_rung(state.history[-1].epoch)
            if self.paused or self.watch.stopped:
                raise _Enough
            self.watch = Watch(self.limits)
        return self.checkpoint

    def report(self, values: object, checkpoint: bytes | None = None, is_last: bool = False) -> None:
        order = self.limits.order()
        self.interrupted |= order == "kill"
        if self.paused or self.watch.stopped or self.interrupted:
            raise _Enough
        self.checkpoint = checkpoint or self.checkpoint
        self._take(values)
        if is_last:
            self.watch.stopped, self.paused = True, False
        self.reported(self._state() if checkpoint else None)
        if self.paused or self.watch.stopped:
            raise _Enough
        if order == "stop":
            self.interrupted = True
            raise _Enough

    def _take(self, values: object) -> None:
        """An epoch. One with no metric, such as a closing dict of arrays, adds to the epoch before."""
        outputs = _sorted(values)
        if not outputs.metrics:
            self._amend(outputs)
            return
        before = self.watch.history[-1].epoch if self.watch.history else -1
        counted = self.watch.history or (self.member.history if self.resumed else ())
        # A function that resumes from its own folder knows its epoch better than a count of reports does.
        stated = outputs.metrics.get("epoch", -1.0)
        is_stated = stated.is_integer() and before < stated < 2**53
        epoch = int(stated) if is_stated else counted[-1].epoch + 1 if counted else 1
        if not self.watch.history:
            self.watch = Watch(self.limits, (earlier for earlier in self.member.history if earlier.epoch < epoch))
            if self.watch.stopped:  # it had been stopped, and a kill took its result
                self._recall_history()
                return
        self.last = outputs
        if self.watch.add(Evaluation(epoch, outputs.metrics)):
            self.selected, self.weights = outputs, self.checkpoint
        self.paused = not self.watch.stopped and self._is_at_rung(epoch)

    def _state(self) -> Checkpointed:
        """At a rung its time so far goes into the search's own record."""
        history = tuple(self.watch.history or (self.member.history if self.resumed else ()))
        seconds = 0.0 if self.paused else time.monotonic() - self.start
        state = FunctionState(history, seconds, self.checkpoint or b"", self.weights, self.selected.artifacts())
        return Checkpointed(self.member.run_id, history[-1].epoch if history else 0, state.dump)

    def _recall_history(self) -> None:
        self.watch = Watch(self.limits, self.member.history)
        self.last = Outputs(self.member.history[-1].metrics)
        if self.watch.epoch(diverged=False) == self.member.history[-1].epoch:
            self.last = self.selected = self.last | Outputs(arrays=self.selected.arrays)

    def _is_at_rung(self, epoch: int) -> bool:
        """Never at the last of its `epochs`, whether it counts them from 0 or from 1."""
        length, pause_at = self.member.params.get("epochs"), self.limits.pause_at
        is_last = type(length) is int and epoch + (self.watch.history[0].epoch == 0) >= length
        comparable = self.last.metrics.keys() >= set(self.limits.pause_metrics)
        return pause_at is not None and epoch >= pause_at and comparable and not is_last

    def _amend(self, outputs: Outputs) -> None:
        stands, history = self.selected is self.last, self.watch.history
        self.last |= outputs
        if stands:
            self.selected, self.weights = self.last, self.checkpoint
        if history:
            history[-1] = Evaluation(history[-1].epoch, self.last.metrics)

    def train(self) -> Iterator[Event]:
        """Ends in one `Finished` or `Failed`, unless the launch is being stopped."""
        try:
            with suppress(_Enough):
                self._call()
            if self.interrupted:
                return
            if not self.last.metrics:
                self.was_silent = True
                raise ValueError(
                    "the function gave no metrics: return or yield a dict of numbers, or call ray.tune.report"
                )
            diverged = self.last.diverged()
            if not (diverged or self.paused) and (unreported := self.watch.unreported()):
                raise unreported
            artifacts = (self.last if diverged else self.selected).artifacts()
        except Exception as error:
            if isinstance(error, FileNotFoundError) and not os.path.isabs(str(error.filename)):
                yield Notice("each run has a working folder of its own. Give it a file as a parameter, {file: PATH}.")
            yield failure(self.member.run_id, error)
            return
        yield from self.last.notices()
        standing = (self.last if diverged else self.selected).metrics
        earlier = dict.fromkeys(name for e in self.watch.history for name in e.metrics if name not in standing)
        if (left_out := [name for name in earlier if name not in self.returned]) and not (diverged or self.paused):
            names = ", ".join(left_out[:10])
            yield Notice(f"the report that stands for a run lacks {names}, which only history.parquet then has")
        if self.returned and self.selected is not self.last and not diverged:
            names = ", ".join(self.returned)
            yield Notice(f"`select` picks an earlier epoch than the one that returned {names}; yield it at every epoch")
        provenance = {"device": self.device, "mode": "function"}
        if "torch" in sys.modules:
            provenance["torch_version"] = str(sys.modules["torch"].__version__)
        yield Finished(
            self.member.run_id,
            "diverged" if diverged else "done",
            tuple(self.watch.history),
            self.watch.epoch(diverged),
            time.monotonic() - self.start,
            provenance,
            artifacts,
            self.paused,
            weights=self.weights if self.limits.keeps_weights and not (self.paused or diverged) else None,
        )

    def _call(self) -> None:
        try:
            result = self.function(copy.deepcopy(self.member.params) | {"seed": self.member.seed})
            if isinstance(result, Generator):
                with closing(result):
                    result = self._follow(result)
        except SystemExit as leaving:
            if self.limits.order() in ("stop", "kill"):  # it may have left early for that very reason
                self.interrupted = True
                return
            check_exit(leaving)
            result = None
        if self.member.history and not self.watch.history:  # it resumed, and had been paused at its very end
            self._recall_history()
        if result is not None and not self.watch.history:
            self.limits = replace(self.limits, pause_at=None)  # it has ended, whichever epoch it names
            self._take(result)
        elif result is not None:
            outputs = _sorted(result if isinstance(result, Mapping) else {"value": result})
            self.returned = [name for name in outputs.metrics if name not in self.last.metrics]
            self._amend(outputs)

    def _follow(self, generator: Generator[object, Any, object]) -> object:
        """Reports all that a generator yields, and gives what it returns."""
        while True:
            try:
                values = next(generator)
            except StopIteration as end:
                return end.value
            self.report(values)


def _sorted(values: object) -> Outputs:
    is_scalar = isinstance(values, Number) or getattr(values, "shape", None) in ((), (1,))
    return sort_outputs({"value": values} if is_scalar else values)
