"""The jobs that are out on the cluster: which runs each still owes, and what happens when it ends without them."""

import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..analysis.store import Storage
from ..trainables.events import Began, Failed, Notice
from .devices import Devices, Needs
from .messages import Job, JobEnded, Kill, Placed, Recall, Task, Trouble
from .packing import cut, spread
from .progress import duration
from .ray_cluster import Link
from .recovery import Cause, Recovery

#: After a `timeout`, for the worker to say where it stands.
LAST_WORD_SECONDS = 1.0


@dataclass
class Flight:
    job: Job
    #: The runs that it has yet to answer for.
    owed: dict[str, Task]
    placed: Placed | None = None
    #: The runs that its process turned to last, and when.
    begun: tuple[str, ...] = ()
    since: float = 0.0
    trouble: Trouble | None = None
    #: Those of `begun` when it was killed for its time.
    overran: tuple[str, ...] = ()
    #: If it has been recalled: into how many jobs to cut it.
    parts: int = 0

    def training(self) -> list[str]:
        return [run for run in self.begun if run in self.owed]


class Fleet:
    def __init__(self, link: Link, storage: Storage) -> None:
        self.link, self.storage = link, storage
        self.flights: dict[int, Flight] = {}
        self.flight_of: dict[str, Flight] = {}
        self.numbers, self.recovery = itertools.count(), Recovery()

    def submit(self, job: Job) -> None:
        job = replace(job, number=next(self.numbers))
        flight = self.flights[job.number] = Flight(job, {task.attempt.run_id: task for task in job.tasks})
        self.flight_of |= dict.fromkeys(flight.owed, flight)
        self.link.send(job)

    def taken(self) -> list[Needs]:
        return [flight.job.needs for flight in self.flights.values() for _ in range(flight.parts or 1)]

    def placed(self) -> list[Flight]:
        return [flight for flight in self.flights.values() if flight.placed]

    def note(self, message: Placed | Began | Trouble) -> None:
        if isinstance(message, Placed):
            self.flights[message.number].placed = message
        elif isinstance(message, Trouble):
            self.flights[message.number].trouble = message
        elif flight := self.flight_of.get(message.run_ids[0]):
            flight.begun, flight.since, flight.trouble = message.run_ids, time.monotonic(), None

    def answer(self, run_id: str) -> Flight | None:
        """The job that owed the run. None if it has been answered for already."""
        if flight := self.flight_of.pop(run_id, None):
            del flight.owed[run_id]
        return flight

    def kill_overrunning(self) -> None:
        for flight in self.placed():
            limit = flight.job.timeout
            if limit and flight.training() and time.monotonic() - flight.since > limit + LAST_WORD_SECONDS:
                flight.overran, flight.since = flight.begun, time.monotonic()
                self.link.send(Kill(flight.job.number))

    def spread_out(self, devices: Devices) -> None:
        """Recalls packs to cut them, where new nodes would otherwise stand idle."""
        for needs in dict.fromkeys(self.taken()):
            flights = [flight for flight in self.flights.values() if flight.job.needs == needs and flight.owed]
            room = sum(flight.parts or 1 for flight in flights) + devices.free(needs, self.taken())
            for flight, parts in zip(flights, spread([len(flight.owed) for flight in flights], room), strict=True):
                if parts > 1 and not flight.parts:
                    self.link.send(Recall(flight.job.number))
                flight.parts = parts if parts > 1 or flight.parts else 0

    def end(self, ended: JobEnded, stopping: bool) -> Iterator[Failed | Notice]:
        """Sends out again what the job still owed, but for the runs that fail."""
        flight = self.flights.pop(ended.number)
        if stopping or not flight.owed or flight.job.limits.overdue():
            return
        if flight.parts and not ended.loss:
            self._resubmit(flight, cut(list(flight.owed), flight.parts))
            return
        suspects = flight.training() if flight.begun else list(flight.owed)
        if flight.overran:
            suspects = [run for run in suspects if run in flight.overran]
        cause, error, traceback = _explain(flight, ended)
        packs = [[run for run in flight.owed if run not in set(suspects)]]
        if suspects:
            epochs = {attempt.run_id: own[-1].epoch for attempt, own in self.storage.checkpoints.listed().items()}
            verdict = self.recovery.judge(suspects, cause, epochs, divisible=bool(flight.begun))
            packs = verdict.packs + packs
            yield from (Failed(run, error, traceback) for run in verdict.failed)
            if verdict.packs and flight.placed:
                yield Notice(f"a pack is {'cut in two and ' * (len(verdict.packs) > 1)}tried again, as {error}")
        self._resubmit(flight, [pack for pack in packs if pack])

    def _resubmit(self, flight: Flight, packs: Sequence[Sequence[str]]) -> None:
        job = flight.job
        for pack in packs:
            cores = max(1, int(job.needs.cpus), job.cores // len(packs))
            self.submit(replace(job, tasks=tuple(flight.owed[run] for run in pack), cores=cores))


def _explain(flight: Flight, ended: JobEnded) -> tuple[Cause, str, str]:
    trouble = flight.trouble
    if flight.overran:
        limit = duration(flight.job.timeout or 0)
        return "timeout", f"it ran for longer than its `timeout` of {limit}", trouble.traceback if trouble else ""
    if trouble and trouble.error:
        return "crash", f"its process broke: {trouble.error}", trouble.traceback
    if not ended.loss:
        return "mishap", "its trial ended without a result", ""
    return "mishap" if ended.loss == "node" or not flight.placed else ended.loss, ended.error, ended.traceback
