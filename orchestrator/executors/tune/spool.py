"""Between the workers and the process that holds Tune, on one machine: each job's messages are a file that grows.

A Tune report would make training wait for a round trip. A thread that reported batches would lose them when a run
kills the process, and hold them for as long as a run keeps the GIL. The relay's round trips would make
short runs take two or three times as long.
"""

import os
import pickle
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ....trainables.limits import Order
from ..protocol import JobReport


class Spool:
    """Workers call `write` and `order`, and the process that holds Tune calls the rest."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.taken: dict[int, int] = {}

    def write(self, number: int, events: Iterable[object]) -> None:
        """Each event is in the file before the next is asked for."""
        with open(f"{self.folder}/{number}.spool", "ab") as file:
            for event in events:
                file.write(pickle.dumps(event))
                file.flush()

    def order(self, number: int) -> Order:
        path = f"{self.folder}/{number}.order"
        return None if not os.path.lexists(path) else "stop" if os.path.getsize(path) else "leave"

    def give(self, number: int, order: Order) -> None:
        (self.folder / f"{number}.order").write_text("stop" if order == "stop" else "")

    def take(self, numbers: Iterable[int]) -> list[JobReport]:
        """What these jobs have written since the last call. A message that is half written waits for its rest."""
        reports = []
        for number in numbers:
            path = self.folder / f"{number}.spool"
            with suppress(FileNotFoundError, EOFError, pickle.UnpicklingError), path.open("rb") as file:
                file.seek(self.taken.get(number, 0))
                while True:
                    reports.append(JobReport(number, pickle.load(file)))
                    self.taken[number] = file.tell()
        return reports

    def forget(self, number: int) -> None:
        self.taken.pop(number, None)
        (self.folder / f"{number}.spool").unlink(missing_ok=True)
