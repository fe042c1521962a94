"""What runs have measured and printed so far, on its way from a worker to the launch. No result depends on it."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

from ...trainables.events import Evaluation

#: Of text that nobody fetches in time, only so many bytes are kept.
MOST_UNSENT = 2**26


@dataclass(frozen=True)
class Measured:
    """These evaluations replace a run's history from the index `start` on."""

    start: int
    evaluations: list[Evaluation]


@dataclass(frozen=True)
class News:
    #: By run.
    measured: dict[str, Measured]
    #: Each text in order, with the runs that its process was working on.
    printed: list[tuple[tuple[str, ...], bytearray]]


class Outbox:
    """Collects news from any thread, until it is taken."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # a signal's handler may print
        self.news = News({}, [])
        self.size = self.left_out = 0

    def add_evaluations(self, run_id: str, start: int, evaluations: Sequence[Evaluation]) -> None:
        with self.lock:
            unsent = self.news.measured.get(run_id)
            if unsent and unsent.start <= start:
                unsent.evaluations[start - unsent.start :] = evaluations
            else:
                self.news.measured[run_id] = Measured(start, list(evaluations))

    def drop_evaluations(self, run_id: str) -> None:
        """Forgets those of a run that has ended, since its result has them all."""
        with self.lock:
            self.news.measured.pop(run_id, None)

    def add_text(self, run_ids: tuple[str, ...], text: bytes) -> None:
        with self.lock:
            printed = self.news.printed
            if self.size >= MOST_UNSENT:
                self.left_out += len(text)
            elif printed and printed[-1][0] == run_ids:
                printed[-1][1].extend(text)
            else:
                printed.append((run_ids, bytearray(text)))
            self.size += len(text)

    def take(self) -> News | None:
        with self.lock:
            news, self.news = self.news, News({}, [])
            if self.left_out:
                text = news.printed[-1][1]
                del text[text.rfind(b"\n") + 1 :]  # a credential that is cut in two would not be recognised
                text.extend(
                    f"[catsweep: about {self.left_out:,} bytes were printed too fast and were dropped]\n".encode()
                )
            self.size = self.left_out = 0
        return news if news.measured or news.printed else None
