"""The jobs that are out on the cluster: which runs each still owes, and what happens when it ends without them."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace

from ...analysis.store import Storage, StorageError
from ...trainables.events import Began, Failed, Notice
from ..executors.tune.executor import Link
from ..plan.devices import Devices, Needs
from ..plan.packing import cut, spread
from ..worker.messages import Job, JobEnded, Kill, Placed, Recall, StorageLost, Task, Trouble
from .progress import duration
from .recovery import Cause, Recovery

#: After a `timeout`, for the worker to say where it stands.
LAST_WORD_SECONDS = 1.0
#: Beyond a `timeout`, for imports and for fetching data and checkpoints.
LOADING_SECONDS = 300.0
#: A second storage error of one run within this time ends the launch.
STORAGE_RETRY_SECONDS = 600.0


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
    storage_error: str = ""
    #: Its `suspects` when it was killed for its time.
    overran: Set[str] = frozenset()
    #: If it has been recalled: into how many jobs to cut it.
    parts: int = 0

    def training(self) -> list[str]:
        return [run for run in self.begun if run in self.owed]

    def suspects(self) -> list[str]:
        return self.training() if self.begun else list(self.owed)


class Fleet:
    def __init__(self, link: Link, storage: Storage) -> None:
        self.link, self.storage = link, storage
        self.flights: dict[int, Flight] = {}
        self.flight_of: dict[str, Flight] = {}
        #: What the jobs need. One that has been recalled counts as its parts.
        self.taken: Counter[Needs] = Counter()
        self.storage_lost_at: dict[str, float] = {}
        self.numbers, self.recovery = itertools.count(), Recovery()

    def submit(self, job: Job) -> None:
        job = replace(job, number=next(self.numbers))
        flight = self.flights[job.number] = Flight(job, {task.attempt.run_id: task for task in job.tasks})
        self.flight_of |= dict.fromkeys(flight.owed, flight)
        self.taken[job.needs] += 1
        self.link.send(job)

    def placed(self) -> list[Flight]:
        return [flight for flight in self.flights.values() if flight.placed]

    def note(self, message: Placed | Began | Trouble | StorageLost) -> None:
        if isinstance(message, Placed):
            self.flights[message.number].placed, self.flights[message.number].since = message, time.monotonic()
        elif isinstance(message, Trouble):
            self.flights[message.number].trouble = message
        elif isinstance(message, StorageLost):
            self.flights[message.number].storage_error = message.text
        elif flight := self.flight_of.get(message.run_ids[0]):
            flight.begun, flight.since, flight.trouble = message.run_ids, time.monotonic(), None

    def answer(self, run_id: str) -> Flight | None:
        """The job that owed the run. None if it has been answered for already."""
        if flight := self.flight_of.pop(run_id, None):
            del flight.owed[run_id]
        return flight

    def kill_overrunning(self) -> None:
        for flight in self.placed():
            limit, extra = flight.job.timeout, LAST_WORD_SECONDS if flight.begun else LOADING_SECONDS
            if limit and flight.suspects() and time.monotonic() - flight.since > limit + extra:
                flight.overran, flight.since = set(flight.suspects()), time.monotonic()
                self.link.send(Kill(flight.job.number))

    def spread_out(self, devices: Devices) -> None:
        """Recalls packs to cut them, where new nodes would otherwise stand idle."""
        for needs in +self.taken:
            flights = [flight for flight in self.flights.values() if flight.job.needs == needs and flight.owed]
            room = sum(flight.parts or 1 for flight in flights) + devices.free(needs, self.taken)
            for flight, parts in zip(flights, spread([len(flight.owed) for flight in flights], room), strict=True):
                if parts > 1 and not flight.parts:
                    self.link.send(Recall(flight.job.number))
                self.taken[needs] += parts - (flight.parts or 1)
                flight.parts = parts if parts > 1 or flight.parts else 0

    def end(self, ended: JobEnded, stopping: bool) -> Iterator[Failed | Notice]:
        """Sends out again what the job still owed, but for the runs that fail."""
        flight = self.flights.pop(ended.number)
        self.taken[flight.job.needs] -= flight.parts or 1
        if stopping or not flight.owed or flight.job.limits.overdue():
            return
        if flight.storage_error:
            yield self._retry_storage(flight)
        elif flight.parts and not ended.loss:
            self._resubmit(flight, cut(list(flight.owed), flight.parts))
        elif ended.loss or flight.job.limits.deadline == math.inf:  # else the time is up by that node's clock
            yield from self._recover(flight, ended)

    def _retry_storage(self, flight: Flight) -> Notice:
        """Once, as it may have been a node's passing trouble. The launch's own writes tell if the storage is gone."""
        now, text = time.monotonic(), flight.storage_error
        text = f"on node {flight.placed.node}: {text}" if flight.placed else text
        if any(now - self.storage_lost_at.get(run, -math.inf) < STORAGE_RETRY_SECONDS for run in flight.owed):
            raise StorageError(text)
        self.storage_lost_at |= dict.fromkeys(flight.owed, now)
        self._resubmit(flight, [list(flight.owed)])
        return Notice(f"a pack is tried again, after an error {text}")

    def _recover(self, flight: Flight, ended: JobEnded) -> Iterator[Failed | Notice]:
        suspects = [run for run in flight.suspects() if run in flight.overran or not flight.overran]
        cause, error, traceback = _explain(flight, ended)
        innocent = flight.owed.keys() - suspects
        packs = [[run for run in flight.owed if run in innocent]]
        if suspects:
            saved = self.storage.checkpoints.listed(flight.owed[run].attempt for run in suspects)
            epochs = {attempt.run_id: own[-1].epoch for attempt, own in saved.items()}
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
