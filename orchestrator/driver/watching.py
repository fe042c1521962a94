"""Takes the runs' news to where users watch it: the runs' logs, the curves in the storage, and TensorBoard."""

from collections.abc import Collection, Iterable

from ...analysis.logs import failure_text
from ...analysis.store import Record
from ...trainables.events import Failed
from ..executors.protocol import Executor
from ..plan.jobs import PlannedRun
from .board_feed import BoardFeed
from .curves import GrowingRuns
from .heartbeat import Reporter
from .work import Work


class Watching:
    def __init__(self, executor: Executor, reporter: Reporter, feed: BoardFeed | None) -> None:
        self.executor, self.reporter, self.feed = executor, reporter, feed
        self.growing = GrowingRuns()
        #: The unfinished last line of each group of runs. A credential that is cut in two would not be recognised.
        self.open_lines: dict[tuple[str, ...], bytearray] = {}
        #: For each call of a `score`, the run that it scores. Users know only that id, so its log gets the text.
        self.scored: dict[str, str] = {}

    def listen(self) -> None:
        """Takes in the executor's news."""
        for news in self.executor.news():
            for run_id, measured in news.measured.items():
                if (growing := self.growing.take(run_id, measured)) and self.feed:
                    self.feed.add(run_id, growing)
            for run_ids, text in news.printed:
                if end := max(text.rfind(b"\n"), text.rfind(b"\r")) + 1:
                    self._log(run_ids, self.open_lines.pop(run_ids, bytearray()) + text[:end])
                if end < len(text):
                    self.open_lines.setdefault(run_ids, bytearray()).extend(text[end:])

    def _log(self, run_ids: tuple[str, ...], text: bytearray) -> None:
        self._write(run_ids, text.decode(errors="replace"))

    def _write(self, run_ids: Iterable[str], text: str) -> None:
        self.reporter.log_for_runs(tuple(self.scored.get(run_id, run_id) for run_id in run_ids), text)

    def expect(self, runs: Iterable[PlannedRun]) -> None:
        """Takes note of the runs of a job that is about to start."""
        self.scored |= {run.run_id: run.scored.run_id for run in runs if run.scored}

    def begin(self, work: Work, runs: Iterable[PlannedRun]) -> None:
        if not work.is_scoring:
            self.growing.begin(work, runs)

    def complete(self, work: Work, record: Record) -> None:
        self.leave([record.run_id])
        if self.feed and not work.is_scoring:
            self.feed.add(record.run_id, record)

    def fail(self, failed: Failed) -> None:
        self.leave([failed.run_id])
        what = "a score of the run" if failed.run_id in self.scored else "the run"
        self._write([failed.run_id], failure_text(failed.error, failed.traceback, what))

    def note(self, run_ids: Collection[str], text: str) -> None:
        if run_ids:
            self._write(run_ids, f"[catsweep: {text}]\n")

    def leave(self, run_ids: Collection[str]) -> None:
        """Takes note that no process works on these runs any more."""
        self.listen()
        self.growing.end(run_ids)
        for group in [group for group in self.open_lines if not set(group).isdisjoint(run_ids)]:
            self._log(group, self.open_lines.pop(group) + b"\n")

    def attend(self) -> None:
        """Does what is due by the clock, and needs no storage."""
        self.listen()
        if self.feed:
            self.feed.attend()

    def store_curves(self) -> None:
        if self.growing.has_changed and self.reporter.takes_curves():
            self.reporter.write_curves(self.growing.records())

    def close(self) -> None:
        """Takes in the last news of an executor that has been closed."""
        self.listen()
        self.leave({run_id for group in self.open_lines for run_id in group})
