"""Runs a plain function under Ray Tune's contract: it returns its metrics, yields them, or reports them."""

import copy
import sys
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from .events import Evaluation, Event, Finished, Member, Notice
from .limits import Limits, Watch
from .outputs import Outputs, failure, sort_outputs


class _Enough(BaseException):
    """Leaves a function that is stopped or paused. As with KeyboardInterrupt, `except Exception` lets it pass."""


class FunctionRun:
    """One call of the function. Whatever stands in for `ray.tune.report` calls `report`."""

    def __init__(
        self, function: Callable[[dict[str, Any]], Any], member: Member, device: str, limits: Limits | None = None
    ) -> None:
        self.function, self.member, self.device, self.limits = function, member, device, limits or Limits()
        self.watch = Watch(self.limits)
        self.last = self.selected = Outputs()
        self.paused = False
        #: The metrics that it gave only as it returned.
        self.returned: list[str] = []

    def report(self, values: object) -> None:
        """An epoch. One with no metric, such as a closing dict of arrays, adds to the epoch before."""
        if self.paused or self.watch.stopped:
            raise _Enough
        outputs = _sorted(values)
        if not outputs.metrics:
            self._amend(outputs)
            return
        before = self.watch.history[-1].epoch if self.watch.history else -1
        # A function that resumes from its own folder knows its epoch better than a count of reports does.
        stated = outputs.metrics.get("epoch", -1.0)
        epoch = int(stated) if stated.is_integer() and before < stated < 2**53 else max(before, 0) + 1
        if not self.watch.history:
            self.watch = Watch(self.limits, (earlier for earlier in self.member.history if earlier.epoch < epoch))
        self.last = outputs
        if self.watch.add(Evaluation(epoch, outputs.metrics)):
            self.selected = outputs
        self.paused = not self.watch.stopped and self._is_at_rung(epoch)
        if self.paused or self.watch.stopped:
            raise _Enough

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
            self.selected = self.last
        if history:
            history[-1] = Evaluation(history[-1].epoch, self.last.metrics)

    def train(self) -> Iterator[Event]:
        """Ends in one `Finished` or `Failed`."""
        start = time.monotonic()
        try:
            with suppress(_Enough):
                self._call()
            if not self.last.metrics:
                raise ValueError(
                    "the function gave no metrics: return or yield a dict of numbers, or call ray.tune.report"
                )
            diverged = self.last.diverged()
            if not (diverged or self.paused) and (unreported := self.watch.unreported()):
                raise unreported
            artifacts = (self.last if diverged else self.selected).artifacts()
        except (Exception, SystemExit) as error:
            yield failure(self.member.run_id, error)
            return
        yield from self.last.notices()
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
            time.monotonic() - start,
            provenance,
            artifacts,
            self.paused,
        )

    def _call(self) -> None:
        result = self.function(copy.deepcopy(self.member.params) | {"seed": self.member.seed})
        if isinstance(result, Generator):
            with closing(result):
                result = self._follow(result)
        if self.member.history and not self.watch.history:  # it resumed, and had been paused at its very end
            self.watch = Watch(self.limits, self.member.history)
            self.last = Outputs(self.member.history[-1].metrics)
        if result is not None and not self.watch.history:
            self.limits = replace(self.limits, pause_at=None)  # it has ended, whichever epoch it names
            self.report(result)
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
    is_scalar = isinstance(values, int | float) or getattr(values, "ndim", None) == 0
    return sort_outputs({"value": values} if is_scalar else values)
