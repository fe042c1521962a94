"""A worker's dealings with the storage: checkpoints in and out, and the files that a record will cite."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from ...analysis.store import Saved, Storage, resume_points
from ...search_spaces.identity import digest
from ...trainables.events import Began, Checkpointed, Evaluated, Event, Finished, Notice
from ..plan.jobs import Job
from .messages import Completed, JobEvent

#: A launch that was killed a moment ago may still be replacing the checkpoints.
READ_TRIES = 3


class Saver:
    def __init__(self, job: Job, storage: Storage) -> None:
        self.job, self.storage = job, storage
        self.attempts = {run.run_id: run.attempt for run in job.runs}
        #: Each run's checkpoints, which its next one replaces.
        self.stored: dict[str, Sequence[Saved]] = {}
        self.pack = ""

    def fetch(self) -> Generator[Notice, None, dict[str, bytes]]:
        """Gives the checkpoint that each run goes on from."""
        states: dict[str, bytes] = {}
        for _ in range(READ_TRIES):
            listed = self.storage.checkpoints.listed(self.attempts.values())
            self.stored = {attempt.run_id: own for attempt, own in listed.items()}
            points = resume_points(listed)
            found = dict(zip(points, self.storage.files.each(self._read, points.values()), strict=True))
            yield from (notice for notice in found.values() if isinstance(notice, Notice))
            states = {attempt.run_id: state for attempt, state in found.items() if isinstance(state, bytes)}
            if len(states) == len(points):
                break
        return states

    def _read(self, saved: Saved) -> bytes | Notice | None:
        try:
            return self.storage.checkpoints.read(saved)
        except ValueError as error:
            return Notice(f"{error}; what it held is trained again")

    def write(self, checkpoints: Sequence[Checkpointed], pack: str = "") -> None:
        """Writes all before any earlier one goes, so that a kill leaves the pack whole at one epoch."""

        def add(event: Checkpointed) -> list[Saved]:
            attempt = self.attempts[event.run_id]
            return [self.storage.checkpoints.add(attempt, event.epoch, pack or event.run_id, event.dump())]

        run_ids = [event.run_id for event in checkpoints]
        earlier = [saved for run_id in run_ids for saved in self.stored.get(run_id, ())]
        self.stored |= zip(run_ids, self.storage.files.each(add, checkpoints), strict=True)
        self.storage.checkpoints.remove(earlier)

    def saved(self, events: Iterable[Event]) -> Iterator[JobEvent]:
        """Writes what the events hold, and passes the rest on.

        A pack's checkpoints, or its ends, come in a row and are written together: checkpoints while it trains on.
        A run's end waits for them: a paused run is resumed from its checkpoint, and a finished one's is deleted.
        """
        checkpoints: list[Checkpointed] = []
        ends: list[Finished] = []
        writing: Future[None] | None = None
        with ThreadPoolExecutor(1) as writer:
            for event in _then_none(events):
                if checkpoints and not isinstance(event, Checkpointed):
                    if writing:
                        writing.result()
                    writing, checkpoints = writer.submit(self.write, checkpoints, self.pack), []
                if writing and (ends or event is None or writing.done()):
                    writing.result()
                if ends and not isinstance(event, Finished):
                    yield from self.storage.files.each(self._complete, ends)
                    ends = []
                if isinstance(event, Checkpointed):
                    checkpoints.append(event)
                elif isinstance(event, Finished):
                    ends.append(event)
                elif event is not None and not isinstance(event, Evaluated):
                    self.pack = digest(" ".join(event.run_ids)) if isinstance(event, Began) else self.pack
                    yield event

    def _complete(self, result: Finished) -> Completed:
        if not (result.artifacts or result.weights):
            return Completed(result, None, None)
        attempt, ending = self.attempts[result.run_id], "pt" if self.job.trainable.packable else "zip"
        artifacts = self.storage.add_artifacts(attempt, result.artifacts) if result.artifacts else None
        candidate = self.job.running.keep == "best"
        weights = self.storage.add_weights(attempt, result.weights, ending, candidate) if result.weights else None
        return Completed(replace(result, artifacts=None, weights=None), artifacts, weights)


def _then_none(events: Iterable[Event]) -> Iterator[Event | None]:
    """None marks the end, also one by an error, so that what came before it is saved."""
    try:
        yield from events
    except Exception:
        yield None
        raise
    yield None
