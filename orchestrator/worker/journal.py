"""What a function has reported, so that one which resumes from its own files keeps its history."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress

from ...analysis.store import RunFolder
from ...trainables.events import Evaluation


class Journal:
    """A line is an epoch and its metrics. It replaces earlier lines from that epoch on."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.written = folder, 0

    def read(self) -> tuple[Evaluation, ...]:
        history: list[Evaluation] = []
        with suppress(FileNotFoundError), self.folder.journal.open("rb") as lines:
            for line in lines:
                with suppress(ValueError):  # a kill cut it short
                    evaluation = Evaluation(*json.loads(line))
                    while history and history[-1].epoch >= evaluation.epoch:
                        history.pop()
                    history.append(evaluation)
        return tuple(history)

    def add(self, history: Sequence[Evaluation]) -> None:
        """Only a function that numbers its epochs, and has written something, can resume."""
        if history and "epoch" in history[-1].metrics and (self.written or os.listdir(self.folder.path)):
            news = history[min(self.written, len(history) - 1) :]
            with self.folder.journal.open("w" if self.folder.is_new and not self.written else "a") as file:
                file.write("".join(f"\n{json.dumps([e.epoch, e.metrics])}" for e in news))
            self.written = len(history)
