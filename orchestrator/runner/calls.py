"""One call of a plain function, whose progress goes to the worker at each report."""

import time
from typing import Any

from ...trainables.events import Checkpointed, Evaluation
from ...trainables.function.functions import FunctionRun
from .tasks import CallEnded, CallProgress, CallTask, Keep, TaskEvent

#: A checkpoint holds the history so far. Past this many epochs, writing them may take only a share of the time.
LONG_HISTORY, WRITING_SHARE = 256, 0.1


class RunningCall:
    def __init__(self, function: Any, task: CallTask, keep: Keep) -> None:
        self.task, self.keep = task, keep
        self.run = FunctionRun(function, task.member, "gpu" if task.gpus else "cpu", task.limits, self._reported)
        #: The history as the worker has it.
        self.told: list[Evaluation] = []
        self.unwritten: Checkpointed | None = None
        self.write_due = 0.0

    def train(self) -> list[TaskEvent]:
        run = self.run
        try:
            events = list(run.train())
            if self.unwritten:
                self._write_checkpoint(len(self.told), ())
        finally:
            del self.run  # it refers back to this call, and such a cycle would keep the run's arrays in memory
        return [*events, CallEnded(run.was_silent, run.paused, run.resumes_in_folder)]

    def _reported(self, checkpoint: Checkpointed | None) -> None:
        history, self.unwritten = self.run.watch.history, checkpoint or self.unwritten
        unchanged = min(len(history), len(self.told))
        while unchanged and history[unchanged - 1] is not self.told[unchanged - 1]:
            unchanged -= 1
        self.told[unchanged:] = news = tuple(history[unchanged:])
        if self.unwritten and (len(history) <= LONG_HISTORY or time.monotonic() >= self.write_due):
            self._write_checkpoint(unchanged, news)
        else:
            self.keep(CallProgress(unchanged, news, None))

    def _write_checkpoint(self, unchanged: int, news: tuple[Evaluation, ...]) -> None:
        checkpoint, self.unwritten, start = self.unwritten, None, time.monotonic()
        self.keep(CallProgress(unchanged, news, checkpoint))
        self.write_due = start + (time.monotonic() - start) / WRITING_SHARE
