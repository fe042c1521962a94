"""Keeps TensorBoard's folder up to date during a launch."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from itertools import islice
from pathlib import Path

from ...analysis.board import Board, stored_runs
from ...analysis.results import Results
from ...analysis.store import Manifest, Record
from ..executors.protocol import TICK_SECONDS
from .curves import GrowingRun
from .publishing import Publisher

#: TensorBoard itself looks for new events every 5 s.
FEED_SECONDS = 2.0
#: How long a launch that is stopped goes on writing.
STOP_SECONDS = 2.0
#: Between so many runs, the writer looks whether it is still wanted.
_RUNS_AT_ONCE = 100


class BoardFeed:
    """It writes from one thread of its own, so a slow or broken folder holds nothing up."""

    def __init__(self, folder: Path, publisher: Publisher) -> None:
        """Raises if the folder can't be written."""
        self.board, self.storage, self.display = Board(folder), publisher.storage, publisher.display
        self.works = [work for work in publisher.works if not work.is_scoring]
        stored = (publisher.ledger.result(run_id) for work in self.works for run_id in work.manifest.run_ids())
        #: What has yet to be handed to the writer, by run.
        self.unwritten: dict[str, Record | GrowingRun] = {record.run_id: record for record in stored if record}
        #: The writer keeps the runs that no manifest names yet. A search's is always a little behind.
        self.unnamed: dict[str, Record] = {}
        self.writer, self.due = ThreadPoolExecutor(1), 0.0
        self.writing: Future[None] | None = None
        self.is_wanted = True
        #: The first error of the writer, which goes on trying.
        self.error: Exception | None = None

    def add(self, run_id: str, news: Record | GrowingRun) -> None:
        self.unwritten[run_id] = news

    def attend(self) -> None:
        """Hands the news to the writer, if that is free and the time has come."""
        if time.monotonic() >= self.due and (self.writing is None or self.writing.done()):
            self.due = time.monotonic() + FEED_SECONDS
            self._hand_over()

    def _hand_over(self) -> None:
        records = {run: news if isinstance(news, Record) else news.record() for run, news in self.unwritten.items()}
        manifests, self.unwritten = [work.manifest for work in self.works], {}
        self._submit(lambda: self._write_news(manifests, records))

    def _submit(self, write: Callable[[], object]) -> None:
        def attempt() -> None:
            try:
                write()
            except Exception as error:
                self.error = self.error or error

        self._note_error()
        self.writing = self.writer.submit(attempt)

    def _write_news(self, manifests: Sequence[Manifest], news: Mapping[str, Record]) -> None:
        records, self.unnamed = self.unnamed | dict(news), {}
        named = set().union(*(self._write(manifest, records) for manifest in manifests))
        self.unnamed = {run_id: record for run_id, record in records.items() if run_id not in named}

    def _write(self, manifest: Manifest, records: Mapping[str, Record]) -> set[str]:
        named, remaining = set(), iter(records.items())
        while self.is_wanted and (some := dict(islice(remaining, _RUNS_AT_ONCE))):
            named |= self.board.show(manifest, some)
        return named

    def complete(self, is_stopped: Callable[[], bool]) -> None:
        """Adds whatever the storage has and the folder lacks, and waits for that unless the launch `is_stopped`."""
        self._hand_over()
        for work in self.works:
            self._submit(partial(self._write, work.manifest, stored_runs(Results.read(self.storage, work.manifest))))
        while not (is_stopped() or self._ends_within(TICK_SECONDS)):
            pass

    def _ends_within(self, seconds: float) -> bool:
        return self.writing is None or bool(wait([self.writing], seconds).done)

    def close(self) -> None:
        self._hand_over()
        is_done = self._ends_within(STOP_SECONDS)
        self.is_wanted = False
        self.writer.shutdown(wait=is_done, cancel_futures=True)  # a write may hang
        self._note_error()

    def _note_error(self) -> None:
        if self.error:
            advice = "`catsweep report STORAGE --tensorboard DIR` adds what is missing"
            self.display.warn(f"note: {self.error}. Results are not affected, and {advice}")
