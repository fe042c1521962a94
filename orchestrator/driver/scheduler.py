"""The one place where packs wait: it starts each when there is room, and queues again what a job leaves undone."""

import itertools
import math
import time
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from ...analysis.store import StorageError, outages
from ...trainables.events import Failed, Notice
from ..executors.protocol import Executor, Placed
from ..plan.devices import Devices, Needs, needs_of
from ..plan.jobs import Job, PlannedRun, limits_of
from ..plan.packing import cut, spread
from ..worker.messages import Trouble
from .progress import duration
from .recovery import Recovery
from .work import Work

#: After a `timeout`, for the worker to say where it stands.
LAST_WORD_SECONDS = 3.0
#: Beyond a `timeout`, for imports and for fetching data and checkpoints.
LOADING_SECONDS = 300.0
#: A second storage error of one run within this time ends the launch. A worker may first wait out its patience.
STORAGE_RETRY_SECONDS = 600.0 + outages.PATIENCE_SECONDS


@dataclass
class ActiveJob:
    work: Work
    job: Job
    #: The runs that it has yet to answer for.
    owed: dict[str, PlannedRun]
    #: What was known of unfit GPUs when it was submitted.
    unfit_gpus: tuple[str, ...] = ()
    placed: Placed | None = None
    #: The runs that its process turned to last, and when.
    begun: tuple[str, ...] = ()
    since: float = 0.0
    #: What its worker has said, since it turned to those.
    trouble: Trouble | None = None
    #: Whether a run has failed, and the others have made no progress since.
    has_failure: bool = False
    #: Its `suspects` when it was killed for its time.
    overran: Collection[str] = ()
    #: Into how many packs to cut it. With more than one, it has been recalled.
    parts: int = 1

    def training(self) -> list[str]:
        return [run for run in self.begun if run in self.owed]

    def suspects(self) -> list[str]:
        return self.training() if self.begun else list(self.owed)

    def is_blameless(self, loss: Trouble | None, devices: Devices) -> bool:
        """Whether its GPU has been found unfit since, or a run that has failed took its process along.

        Neither can repeat for ever: one leaves a GPU fewer, and the other a run fewer.
        """
        cause = self.explain(loss).cause
        if cause == "gpu":
            return devices.unfit_gpus != self.unfit_gpus
        return cause == "crash" and self.has_failure

    def explain(self, loss: Trouble | None) -> Trouble:
        """Why it has ended without its runs. `loss` is what the executor knows."""
        if self.overran:
            error = f"it ran for longer than its `timeout` of {duration(self.job.running.timeout or 0)}"
            return Trouble("timeout", error, self.trouble.traceback if self.trouble else "")
        if self.trouble and self.trouble.cause == "crash":
            return self.trouble
        if loss is None:
            return Trouble("mishap", "its Ray Tune trial ended without a result")
        return loss if self.placed or loss.cause == "gpu" else replace(loss, cause="mishap")


class Scheduler:
    """Earlier sweeps go first, but one that has no room doesn't hold up those with other needs."""

    def __init__(self, executor: Executor, works: Sequence[Work], devices: Devices, deadline: float) -> None:
        self.executor, self.devices, self.deadline = executor, devices, deadline
        #: Chosen once, so that a sweep's runs don't mix kinds of device.
        self.needs = {work: needs_of(work.sweep, devices) for work in works}
        #: Each sweep's packs, with the cores that each may use.
        self.waiting: dict[Work, deque[tuple[Sequence[PlannedRun], int]]] = {work: deque() for work in works}
        self.active: dict[int, ActiveJob] = {}
        self.numbers, self.recovery = itertools.count(), Recovery()
        self.storage_lost_at: dict[str, float] = {}
        keeping = [work.manifest for work in works if work.sweep.running.keep != "none" or work.scorings]
        #: A sweep that keeps none may be the one to train a run whose weights another wants.
        is_mixed = any(work.sweep.running.keep == "none" and not work.is_scoring for work in works)
        self.wanted_weights = {run for manifest in keeping if is_mixed for run in manifest.run_ids()}
        #: The same holds for states.
        training = [work for work in works if not work.is_scoring]
        with_states = [work.manifest for work in training if work.sweep.running.keeps_state]
        self.wanted_states = {run for m in with_states if len(with_states) < len(training) for run in m.run_ids()}

    def queue_grids(self) -> None:
        """Queues the grids' packs. Without a search no more will come, so on one machine they share out its cores."""
        grids = {w: needs for w, needs in self.needs.items() if not (w.sweep.search or w.is_scoring)}
        packs = [(w, pack) for w, needs in grids.items() for pack in w.packs(needs, self.devices.slots(needs), 0)]
        may_share = not (any(work.sweep.search for work in self.needs) or self.devices.cluster.address)
        for work, pack in packs:
            cores = self.devices.cpus // min(len(packs), self.devices.most_jobs) if may_share else 1
            self.waiting[work].append((pack, cores))

    def fill(self, unended: Collection[Work]) -> None:
        """Starts what there is room for. A search is asked only when a device is free, so that it knows all it can."""
        if self._is_overdue():
            return
        taken = self._taken()
        for work, needs in self.needs.items():
            queue = self.waiting[work]
            self._admit(work, taken)
            if (work.sweep.search or work.is_scoring) and work in unended and not (queue or work.is_held()):
                packs = work.packs(needs, self.devices.slots(needs), self.devices.free(needs, taken))
                queue += ((pack, 1) for pack in packs)
                self._admit(work, taken)

    def _admit(self, work: Work, taken: Counter[Needs]) -> None:
        while self.waiting[work] and not work.is_held() and self.devices.admits(self.needs[work], taken):
            job = self._job(work, *self.waiting[work].popleft())
            owed = {run.run_id: run for run in job.runs}
            self.active[job.number] = ActiveJob(work, job, owed, self.devices.unfit_gpus)
            taken[job.needs] += 1
            self.executor.submit(job)

    def _job(self, work: Work, pack: Sequence[PlannedRun], cores: int) -> Job:
        running, needs = work.sweep.running, self.needs[work]
        if running.keep == "none" and (work.scorings or any(run.run_id in self.wanted_weights for run in pack)):
            running = replace(running, keep="best")
        limits = replace(limits_of(work.sweep), deadline=self.deadline, keeps_weights=running.keep != "none")
        if any(run.run_id in self.wanted_states for run in pack):
            limits = replace(limits, keeps_state=True)
        limits, cores = replace(limits, pause_at=pack[0].pause_at), max(1, int(needs.cpus), cores)
        return Job(next(self.numbers), work.sweep.trainable, work.ledger.hand_out(pack), needs, cores, limits, running)

    def _taken(self) -> Counter[Needs]:
        """How many jobs have each need. One that has been recalled counts as its parts."""
        return Counter(active.job.needs for active in self.active.values() for _ in range(active.parts))

    def _is_overdue(self) -> bool:
        return time.monotonic() >= self.deadline

    def wanted(self) -> set[Needs]:
        """The needs of the jobs that run, and of the packs that may still start."""
        waiting = {self.needs[work] for work, queue in self.waiting.items() if queue and not self._is_overdue()}
        return waiting | {active.job.needs for active in self.active.values()}

    def stop(self) -> None:
        """Asks every job to save its state and end, and starts no more."""
        self.deadline = -math.inf
        for number in self.active:
            self.executor.order(number, "stop")

    def kill_overrunning(self) -> None:
        """Enforces each `timeout`. The worker can't, because a run that hangs may hold the GIL."""
        for number, active in self.active.items():
            limit, extra = active.job.running.timeout, LAST_WORD_SECONDS if active.begun else LOADING_SECONDS
            if limit and active.placed and active.suspects() and time.monotonic() - active.since > limit + extra:
                active.overran, active.since = set(active.suspects()), time.monotonic()
                self.executor.order(number, "kill")

    def excuse(self, seconds: float) -> None:
        """Gives every job so much more time."""
        for active in self.active.values():
            active.since += seconds

    def spread_out(self) -> None:
        """Recalls packs to cut them, where new nodes would otherwise stand idle."""
        for needs in self._taken():
            jobs = [active for active in self.active.values() if active.job.needs == needs and active.owed]
            room = sum(active.parts for active in jobs) + self.devices.free(needs, self._taken())
            for active, parts in zip(jobs, spread([len(active.owed) for active in jobs], room), strict=True):
                if parts > active.parts:
                    active.parts = parts
                    self.executor.order(active.job.number, "leave")

    def end(self, number: int, loss: Trouble | None) -> Iterator[Failed | Notice]:
        """Queues again what the job still owed, but for the runs that fail."""
        active = self.active.pop(number)
        if not active.owed or self._is_overdue():
            return
        if active.trouble and active.trouble.cause == "storage":
            yield self._retry_storage(active, active.trouble.error)
        elif (active.parts > 1 and not loss) or active.is_blameless(loss, self.devices):
            self._requeue(active, list(active.owed), active.parts)
        elif (
            loss or (active.trouble and active.trouble.cause == "crash") or self.deadline == math.inf
        ):  # else the time is up by that node's clock
            yield from self._recover(active, active.explain(loss))

    def _retry_storage(self, active: ActiveJob, error: str) -> Notice:
        """Tries once more, as it may have been a node's passing trouble."""
        now, text = time.monotonic(), f"on node {active.placed.node}: {error}" if active.placed else error
        if any(now - self.storage_lost_at.get(run, -math.inf) < STORAGE_RETRY_SECONDS for run in active.owed):
            raise StorageError(text)
        self.storage_lost_at |= dict.fromkeys(active.owed, now)
        self._requeue(active, list(active.owed), 1)
        return Notice(f"a pack is tried again, after an error {text}")

    def _recover(self, active: ActiveJob, trouble: Trouble) -> Iterator[Failed | Notice]:
        suspects = [run for run in active.suspects() if run in active.overran or not active.overran]
        innocent = active.owed.keys() - suspects
        if suspects:
            epochs = active.work.ledger.stored_epochs(active.owed[run] for run in suspects)
            parts = self.recovery.parts(suspects, trouble.cause, epochs, divisible=bool(active.begun))
            self._requeue(active, suspects, parts)
            if not parts:
                yield from (Failed(run, trouble.error, trouble.traceback) for run in suspects)
            elif active.placed:
                yield Notice(
                    f"a pack is {'split in half and ' if parts > 1 else ''}tried again, because {trouble.error}"
                )
        self._requeue(active, [run for run in active.owed if run in innocent], 1)

    def _requeue(self, active: ActiveJob, run_ids: Sequence[str], parts: int) -> None:
        packs = cut([active.owed[run] for run in run_ids], parts)
        self.waiting[active.work] += ((pack, active.job.cores // min(parts, self.devices.most_jobs)) for pack in packs)
