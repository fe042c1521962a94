"""Runs a plain function under Ray Tune's contract: it returns its metrics, yields them, or reports them."""

import copy
import inspect
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .events import Evaluation, Event, Finished, Member
from .outputs import Outputs, failure, sort_outputs


class FunctionRun:
    """One call of the function. Whatever stands in for `ray.tune.report` calls `report`."""

    def __init__(self, function: Callable[[dict[str, Any]], Any], member: Member, device: str) -> None:
        self.function, self.member, self.device = function, member, device
        self.history: list[Evaluation] = []
        self.last = Outputs()

    def report(self, values: object) -> None:
        """An epoch. One with no metric, such as a closing dict of arrays, adds to the epoch before."""
        outputs = _sorted(values)
        if not outputs.metrics:
            self._amend(outputs)
            return
        before = self.history[-1].epoch if self.history else -1
        # A function that resumes from its own folder knows its epoch better than a count of reports does.
        stated = outputs.metrics.get("epoch", -1.0)
        epoch = int(stated) if stated.is_integer() and before < stated < 2**53 else max(before, 0) + 1
        self.last = outputs
        self.history.append(Evaluation(epoch, outputs.metrics))

    def _amend(self, outputs: Outputs) -> None:
        self.last |= outputs
        if self.history:
            self.history[-1] = Evaluation(self.history[-1].epoch, self.last.metrics)

    def train(self) -> Iterator[Event]:
        """Ends in one `Finished` or `Failed`."""
        start = time.monotonic()
        try:
            self._call()
            artifacts = self.last.artifacts()
        except (Exception, SystemExit) as error:
            yield failure(self.member.run_id, error)
            return
        yield from self.last.notices()
        provenance = {"device": self.device, "mode": "function"}
        if "torch" in sys.modules:
            provenance["torch_version"] = str(sys.modules["torch"].__version__)
        yield Finished(
            self.member.run_id,
            "diverged" if self.last.diverged() else "done",
            tuple(self.history),
            time.monotonic() - start,
            provenance,
            artifacts,
        )

    def _call(self) -> None:
        result = self.function(copy.deepcopy(self.member.params) | {"seed": self.member.seed})
        if inspect.isgenerator(result):
            result = self._follow(result)
        if result is not None and not self.history:
            self.report(result)
        elif result is not None:
            self._amend(_sorted(result if isinstance(result, Mapping) else {"value": result}))
        if not self.last.metrics:
            raise ValueError("the function gave no metrics: return or yield a dict of numbers, or call ray.tune.report")

    def _follow(self, generator: Iterator[object]) -> object:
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
