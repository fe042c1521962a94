"""Handles what an executor reports, and does what is due by the clock.

During an outage that it knows of, the loop reads nothing from the storage, because a read would wait for the outage's
end.
"""

import math
import time
from contextlib import suppress

from ...analysis.store import Pace, Unavailable, outages
from ...trainables.events import Advanced, Began, Failed, Notice
from ..executors.protocol import TICK_SECONDS, Executor, JobEnded, JobReport, Placed
from ..plan.devices import Devices
from ..worker.messages import Completed, Delayed, JobEvent, Trouble
from .outage_watch import OutageWatch
from .progress import Meter
from .publishing import Publisher
from .scheduler import ActiveJob, Scheduler
from .waiting import Waiting, refuse_lacking
from .watching import Watching

FLUSH_SECONDS = 2.0
PROGRESS_SECONDS = 0.5
#: How long after the time limit a pack may take to finish its epoch, or a function its run.
GRACE_SECONDS = 5.0
#: How long jobs get to save their state after Ctrl-C. With Ray's end and the exports, that stays within 15 s.
STOP_SECONDS = 7.0
#: Nodes often join in a burst, and packs are cut once for all of them.
SETTLE_SECONDS = 2.0
FAILURES_SHOWN = 10
#: By the time that a worker has waited this long, the launch would have noticed an outage of the whole storage.
NODE_DELAY_SECONDS = 15.0


class _CutOff(Exception):
    """The jobs that still run have had their time."""


class Driver:
    def __init__(
        self, executor: Executor, publisher: Publisher, watching: Watching, watch: OutageWatch, deadline: float
    ) -> None:
        self.executor, self.publisher, self.watching, self.reporter = executor, publisher, watching, watching.reporter
        self.watch, self.interrupts, self.outages = watch, watch.interrupts, publisher.storage.outages
        self.ledger, self.display, self.unended = publisher.ledger, publisher.display, publisher.unpublished
        self.deadline, self.waiting = deadline, Waiting(self.display)
        self.meters = {work: Meter(work.progress()) for work in self.unended}
        #: There is one once the devices are known.
        self.scheduler: Scheduler | None = None
        self.shown_at, self.saved_at, self.heard_at = 0.0, time.monotonic(), 0.0
        self.spread_due = self.stop_due = math.inf
        #: How many outages had ended when jobs were last handed out, and the delay that jobs have been excused.
        self.outages_ended, self.excused = self.outages.ended, outages.DELAY.seconds()
        #: How long each job's worker has waited for the storage, while this process had no such trouble.
        self.node_delays: dict[int, float] = {}
        self.beat_has_failed = False

    def train(self) -> None:
        """Returns once every sweep has ended, the time is up, or the launch is interrupted."""
        with suppress(_CutOff):
            while self._has_work():
                match self.executor.receive(self._tick):
                    case JobReport(number, event) if self.scheduler:
                        self._take(self.scheduler, self.scheduler.active[number], event)
                    case Devices() as devices:
                        self._use(devices)
                    case Notice(text):
                        self._note(text)
                self.heard_at = time.monotonic()
        self.publisher.publish_ended(waits=False)

    def _has_work(self) -> bool:
        """With no job left to attend to, it waits for the end of an outage, which may be what holds the next ones."""
        if (scheduler := self.scheduler) is None:
            return bool(self.unended)
        while not (scheduler.active or self.interrupts.received) and (self.outages.is_away or self._is_behind()):
            self.ledger.save()
            self.outages.settle()
            self.waiting.begin_anew()
            self._fill(scheduler)
            self.publisher.publish_ended(waits=False)
        return bool(self.unended and (scheduler.active or scheduler.wanted()))

    def _is_behind(self) -> bool:
        return self.outages.ended != self.outages_ended

    def _fill(self, scheduler: Scheduler) -> None:
        self.outages_ended = self.outages.ended
        scheduler.fill(self.unended)

    def _use(self, devices: Devices) -> None:
        if self.scheduler is None:
            self.scheduler = Scheduler(self.executor, self.unended, devices, self.deadline)
            for work, needs in self.scheduler.needs.items():
                refuse_lacking(work.sweep, needs, devices)
            self.display.say(f"training on {devices}" if devices.nodes else "joined the cluster; no node can train yet")
            self.scheduler.queue_grids()
        else:
            if devices.cluster.address:  # a local Ray that is started again finds the same machine
                self.display.say(f"the cluster has changed: now {devices}", again=True)
            if devices.cpus > self.scheduler.devices.cpus or devices.gpus > self.scheduler.devices.gpus:
                self.spread_due = time.monotonic() + SETTLE_SECONDS
            self.scheduler.devices = devices
        for problem in devices.unfit_gpus:
            self._note(problem)
        self._fill(self.scheduler)

    def _take(self, scheduler: Scheduler, active: ActiveJob, event: Placed | JobEvent | JobEnded) -> None:
        match event:
            case Placed():
                self.watching.expect(active.job.runs)
                active.placed, active.since = event, time.monotonic()
            case Began(run_ids):
                self.watching.leave([run for run in active.training() if run not in run_ids])
                self.watching.begin(active.work, (active.owed[run] for run in run_ids if run in active.owed))
                active.begun, active.since, active.trouble = run_ids, time.monotonic(), None
                active.has_failure = False
            case Advanced(run_ids, fraction):
                active.has_failure = False
                self.ledger.advance(run_ids, fraction)
            case Completed(result) if active.placed and (run := active.owed.pop(result.run_id, None)):
                record = self.ledger.complete(active.work.sweep, run, event, active.placed)
                self.watching.complete(active.work, record)
                active.work.notice(record)
                if active.work.error and active.work in self.unended:
                    self.publisher.publish_ended(waits=False)
            case Failed(run_id) if run_id in active.owed:
                self._fail(active, self.reporter.redact.failure(event))
            case Notice(text):
                self._note(text)
            case Delayed():
                self._excuse(active, event)
            case Trouble():
                active.trouble = event
            case JobEnded(loss):
                self.watching.leave(active.owed)
                for consequence in scheduler.end(active.job.number, loss):
                    if isinstance(consequence, Notice):
                        self.watching.note(active.training(), consequence.text)
                    self._take(scheduler, active, consequence)
                self._fill(scheduler)
                unended = len(self.unended)
                self.publisher.publish_ended(waits=False)
                if len(self.unended) < unended:  # its tables took the bars away, which return before a run prints
                    self.shown_at = 0.0

    def _excuse(self, active: ActiveJob, delayed: Delayed) -> None:
        active.since += delayed.seconds
        before = self.node_delays.pop(active.job.number, 0.0)
        if delayed.cause and active.placed and not self.outages.is_away:
            self.node_delays[active.job.number] = before + delayed.seconds
            if before < NODE_DELAY_SECONDS <= before + delayed.seconds:
                self._note(f"node {active.placed.node} is waiting for the storage ({delayed.cause})")

    def _note(self, text: str) -> None:
        self.display.warn(f"note: {self.reporter.redact(text)}")

    def _fail(self, active: ActiveJob, failed: Failed) -> None:
        run = active.owed.pop(failed.run_id)
        active.has_failure = True
        self.ledger.fail(failed, active.placed.node if active.placed else "")
        what = f"{active.work.name_of(run)} failed: {failed.error}"
        many = len(self.ledger.failed) > FAILURES_SHOWN
        self.display.warn("more runs failed; `catsweep status` lists them all" if many else what)
        self.reporter.log_failure(what, failed.traceback)
        self.watching.fail(failed)

    def _tick(self) -> None:
        now = time.monotonic()
        if self.interrupts.received:
            self._stop(now)
        elif now >= self.deadline + GRACE_SECONDS:
            raise _CutOff
        elif now - self.shown_at >= PROGRESS_SECONDS:
            self.shown_at = now
            self._look_around(now)

    def _stop(self, now: float) -> None:
        """Waits only for the jobs that have begun to train."""
        if self.scheduler is None:
            raise _CutOff
        if self.stop_due == math.inf:
            self.stop_due, self.heard_at = now + STOP_SECONDS, now
            self.watch.note_stop()
            self.display.clear()
            self.display.say("saving the state of the runs in training; press Ctrl-C again to quit immediately")
            self.ledger.save()
            self.scheduler.stop()
        is_quiet = now - self.heard_at >= TICK_SECONDS
        if now >= self.stop_due or (is_quiet and not any(active.begun for active in self.scheduler.active.values())):
            raise _CutOff

    def _look_around(self, now: float) -> None:
        for work in self.unended:
            self.meters[work].update(work.progress(), now)
        self.display.show({work.sweep.name: self.meters[work] for work in self.unended})
        self.watch.look()
        self.watching.attend()
        if self.scheduler:
            self._look_at_jobs(self.scheduler, now)
        if not self.outages.is_away:
            self._look_at_storage(now)

    def _look_at_jobs(self, scheduler: Scheduler, now: float) -> None:
        # While the storage held this process up, jobs went unheard. Without Ray, it was they that were held up.
        before, self.excused = self.excused, outages.DELAY.seconds()
        scheduler.excuse(self.excused - before)
        scheduler.kill_overrunning()
        if self.outages.is_away:
            self.waiting.begin_anew()
            return
        if self._is_behind():
            self._fill(scheduler)
        self.waiting.check(scheduler, now)
        if now >= self.spread_due:
            self.spread_due = math.inf
            scheduler.spread_out()

    def _look_at_storage(self, now: float) -> None:
        if now - self.saved_at >= FLUSH_SECONDS:
            self.saved_at = now
            self.publisher.save()
        if self.reporter.is_due():
            self._beat()
            self.watching.store_curves()
        self._check_beat()

    def begin_beating(self) -> None:
        """Nodes know the launch's storage by its heartbeat, so the first is waited for."""
        for _ in range(2):
            self._beat()
            if self._check_beat(waits=True):
                return
            self.outages.settle()

    def _check_beat(self, waits: bool = False) -> bool:
        """A beat that has failed ends nothing. But it may be the first sign that no record could be stored either."""
        if (error := self.reporter.trouble(waits)) is None:
            return True
        with self.outages.unless_away():
            self.publisher.storage.files.check_writable()
        if not (self.outages.is_away or isinstance(error, Unavailable) or self.beat_has_failed):
            self.beat_has_failed = True
            self._note(f"the launch can't write its heartbeat or its log, but training continues: {error}")
        return False

    def _beat(self) -> None:
        jobs, paces = self.scheduler.active.values() if self.scheduler else (), []
        for work in self.unended:
            training = sum(len(active.training()) for active in jobs if active.work is work)
            text = self.meters[work].line(time.monotonic())
            paces.append(Pace(sweep=work.sweep.name, profile=work.sweep.profile, text=text, training=training))
        self.reporter.beat(str(self.scheduler.devices) if self.scheduler else "", paces)
