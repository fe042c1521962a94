"""A job's messages on their way from its worker to the process that holds Tune, as a file that grows.

A Tune report would make training wait for a round trip. A thread that reported batches would lose them when a run
kills the process, and hold them for as long as a run keeps the GIL.
"""

import pickle
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from .messages import Message


class Spool:
    """One process writes, and another takes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.taken = 0

    def write(self, messages: Iterable[Message]) -> None:
        """Each is in the file before the next is asked for."""
        with self.path.open("ab") as file:
            for message in messages:
                file.write(pickle.dumps(message))
                file.flush()

    def take(self) -> list[Message]:
        """Those written since the last call. One that is half written waits for its rest."""
        messages = []
        with suppress(FileNotFoundError, EOFError, pickle.UnpicklingError), self.path.open("rb") as file:
            file.seek(self.taken)
            while True:
                messages.append(pickle.load(file))
                self.taken = file.tell()
        return messages
