"""A worker's dealings with the storage: checkpoints in and out, and the files that a record will cite."""

import math
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace

from ...analysis.store import Attempt, Saved, Storage, Unavailable, resume_points
from ...search_spaces.identity import digest
from ...trainables.events import Began, Checkpointed, Evaluated, Event, Finished, Notice
from ..plan.jobs import Job
from .messages import Completed, JobEvent, Trouble

#: A launch that was killed a moment ago may still be replacing the checkpoints.
READ_TRIES = 3
#: During an outage, a worker goes on to its next run while the files of its last are unsent, if that was this short
#: and they take no more memory than this. A crash would lose them.
SHORT_RUN_SECONDS, MOST_UNSENT = 60.0, 2**28
#: How long a job that is told to stop waits for the storage.
STOP_SECONDS = 5.0


class Saver:
    def __init__(self, job: Job, storage: Storage) -> None:
        self.job, self.storage = job, storage
        self.attempts = {run.run_id: run.attempt for run in job.runs}
        #: Each run's checkpoints, which its next one replaces.
        self.stored: dict[str, Sequence[Saved]] = {}
        self.pack = ""
        #: Each run's latest checkpoint and its pack, if an outage has put that off.
        self.put_off: dict[str, tuple[Checkpointed, str]] = {}
        #: The ends of runs whose files are unsent. The launch hears of an end only once they are stored.
        self.held: list[Completed] = []
        self.stop_due = math.inf

    def fetch(self) -> Generator[Notice, None, dict[str, bytes]]:
        """Gives the checkpoint that each run goes on from: its own, or a shorter run's state if that is further."""
        states: dict[str, bytes] = {}
        for _ in range(READ_TRIES):
            listed = self._listed()
            self.stored = {attempt.run_id: own for attempt, own in listed.items()}
            points = resume_points(listed)
            found = dict(zip(points, self.storage.files.each(self._read, points.values()), strict=True))
            yield from (notice for notice in found.values() if isinstance(notice, Notice))
            states = {attempt.run_id: state for attempt, state in found.items() if isinstance(state, bytes)}
            if len(states) == len(points):
                break
        reached = {attempt.run_id: saved.epoch for attempt, saved in points.items() if attempt.run_id in states}
        behind = {
            run.run_id: run.shorter for run in self.job.runs if run.shorter and reached.get(run.run_id, 0) < run.epoch
        }
        found_states = self.storage.files.each(self.storage.state, behind.values())
        for (run_id, shorter), state in zip(behind.items(), found_states, strict=True):
            if state is None:
                yield Notice(
                    f"the state of run {shorter.run_id} is missing or damaged, so its epochs are trained again"
                )
            else:
                states[run_id] = state
        return states

    def _listed(self) -> dict[Attempt, list[Saved]]:
        with self.storage.outages.unless_away() if all(run.untouched for run in self.job.runs) else nullcontext():
            return self.storage.checkpoints.listed(self.attempts.values())
        return {}

    def _read(self, saved: Saved) -> bytes | Notice | None:
        try:
            return self.storage.checkpoints.read(saved)
        except ValueError as error:
            return Notice(f"{error}; its epochs are trained again")

    def write(self, checkpoints: Sequence[Checkpointed], pack: str = "") -> None:
        """Stores checkpoints. During an outage it only keeps the latest, so that they don't pile up."""
        self.put_off |= {event.run_id: (event, pack or event.run_id) for event in checkpoints}
        if not self.storage.outages.is_away:
            self._write_put_off()

    def _write_put_off(self) -> None:
        """Writes all before any earlier one goes, so that a kill leaves the pack whole at one epoch."""

        def add(due: tuple[Checkpointed, str]) -> list[Saved]:
            event, pack = due
            return [self.storage.checkpoints.add(self.attempts[event.run_id], event.epoch, pack, event.dump())]

        if due := self.put_off:
            self.put_off = {}
            earlier = [saved for run_id in due for saved in self.stored.get(run_id, ())]
            self.stored |= zip(due, self.storage.files.each(add, due.values()), strict=True)
            self.storage.checkpoints.remove(earlier)

    def saved(self, events: Iterable[Event | Trouble | None]) -> Iterator[JobEvent]:
        """Writes what the events hold, and passes the rest on.

        A pack's checkpoints, or its ends, come in a row and are written together: checkpoints while it trains on.
        A run's end waits for them: a paused run is resumed from its checkpoint, and a finished one's is deleted.
        """
        checkpoints: list[Checkpointed] = []
        ends: list[Finished] = []
        writing: Future[None] | None = None
        with self.storage.outages.outlasted(self._while_waiting), ThreadPoolExecutor(1) as writer:
            for event, is_last in _then_none(events):
                if checkpoints and not isinstance(event, Checkpointed):
                    if writing:
                        writing.result()
                    writing, checkpoints = writer.submit(self.write, checkpoints, self.pack), []
                if writing and (ends or event is None or writing.done()):
                    writing.result()
                if ends and not isinstance(event, Finished):
                    self._end(ends)
                    ends = []
                if is_last:
                    self._write_put_off()
                yield from self._release(at_end=is_last)
                if isinstance(event, Checkpointed):
                    checkpoints.append(event)
                elif isinstance(event, Finished):
                    ends.append(event)
                elif event is not None and not isinstance(event, Evaluated):
                    self.pack = digest(" ".join(event.run_ids)) if isinstance(event, Began) else self.pack
                    yield event

    def _end(self, ends: Sequence[Finished]) -> None:
        for end in ends:
            if not end.paused:
                self.put_off.pop(end.run_id, None)
        self._write_put_off()
        self.held += self.storage.files.each(self._complete, ends)

    def _release(self, at_end: bool) -> Iterator[Completed]:
        """Passes the held ends on, if their files are stored. It waits for that where holding them is a risk."""
        outages = self.storage.outages
        outages.check()
        if (self.held or at_end) and (unsent := outages.unsent()):
            is_short = all(end.result.seconds < SHORT_RUN_SECONDS for end in self.held)
            if is_short and sum(unsent) < MOST_UNSENT and not at_end:
                return
            outages.settle()
        held, self.held = self.held, []
        yield from held

    def _while_waiting(self) -> None:
        if self.job.limits.order() in ("stop", "kill"):
            self.stop_due = min(self.stop_due, time.monotonic() + STOP_SECONDS)
        if time.monotonic() >= self.stop_due:
            raise self.storage.outages.cause or Unavailable(f"{self.storage.files.label} doesn't answer")

    def _complete(self, result: Finished) -> Completed:
        if not (result.artifacts or result.weights):
            return Completed(result, None, None)
        attempt, ending = self.attempts[result.run_id], "pt" if self.job.trainable.packable else "zip"
        artifacts = self.storage.add_artifacts(attempt, result.artifacts) if result.artifacts else None
        candidate = self.job.running.keep == "best"
        weights = self.storage.add_weights(attempt, result.weights, ending, candidate) if result.weights else None
        if weights and result.state:
            self.storage.add_state(weights, result.state)
        return Completed(replace(result, artifacts=None, weights=None, state=None), artifacts, weights)


def _then_none(events: Iterable[Event | Trouble | None]) -> Iterator[tuple[Event | Trouble | None, bool]]:
    """Yields each event, and whether it is the last. That is a None, also after an error, so that all is saved."""
    try:
        for event in events:
            yield event, False
    except Exception:
        yield None, True
        raise
    yield None, True
