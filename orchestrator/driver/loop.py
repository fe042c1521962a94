"""Hands packs to a cluster, and takes in what comes back."""

import math
import sys
import time
from collections import Counter
from dataclasses import replace

from ...analysis.exports import canonical
from ...analysis.store import Pace
from ...search_spaces import InputError
from ...search_spaces.keys import VARIANT
from ...trainables.events import Advanced, Began, Failed, Notice
from ..executors.tune.executor import Link
from ..plan.devices import Devices
from ..plan.planning import Run, limits_of, needs_of, stored_config
from ..search.rungs import evaluations
from ..worker.messages import Completed, Job, JobEnded, Message, Placed, Refused, Stop, StorageLost, Task, Trouble
from .active_jobs import Fleet
from .heartbeat import Bulletin
from .interrupts import Interrupts
from .progress import Meter
from .publishing import Publisher
from .waiting import Waiting, refuse_lacking
from .work import Work

POLL_SECONDS = 0.25
FLUSH_SECONDS = 2.0
PROGRESS_SECONDS = 0.5
#: How long after the time limit a pack may take to finish its epoch, or a function its run.
GRACE_SECONDS = 5.0
#: How long jobs get to save their state after Ctrl-C. With Ray's end and the exports, that stays within 15 s.
STOP_SECONDS = 7.0
#: Nodes often join in a burst, and packs are cut once for all of them.
SETTLE_SECONDS = 2.0
FAILURES_SHOWN = 10


class Driver:
    def __init__(self, publisher: Publisher, bulletin: Bulletin, link: Link, deadline: float) -> None:
        self.publisher, self.bulletin, self.link, self.deadline = publisher, bulletin, link, deadline
        self.ledger, self.display, self.unpublished = publisher.ledger, publisher.display, publisher.unpublished
        self.fleet, self.waiting = Fleet(link, self.ledger.storage), Waiting(self.display)
        self.devices: Devices | None = None
        self.spread_due, self.stopping = math.inf, False
        self.meters = {name: Meter(work.progress()) for name, work in self.unpublished.items()}
        self.shown_at = 0.0
        keeping = [work.manifest for work in self.unpublished.values() if work.sweep.running.keep != "none"]
        #: A sweep that keeps none may be the one to train a run whose weights another wants.
        self.wanted_weights = {run for m in keeping if len(keeping) < len(self.unpublished) for run in m.run_ids()}

    def train(self, interrupts: Interrupts) -> None:
        """Until every sweep has ended, the time is up, or the launch is interrupted."""
        while (self.fleet.flights or not self.devices) and self.unpublished and not interrupts.received:
            if time.time() >= self.deadline + GRACE_SECONDS:
                break
            self._take(self.link.receive(POLL_SECONDS))
            if (now := time.monotonic()) - self.shown_at >= PROGRESS_SECONDS:
                self.shown_at = now
                self._look_around(now)
        if interrupts.received:
            self._stop()
        self.publisher.publish_ended()

    def _stop(self) -> None:
        self.stopping, end = True, time.monotonic() + STOP_SECONDS
        self.display.clear()
        self.display.say("saving the state of the runs in training; Ctrl-C again leaves at once")
        self.ledger.save()
        self.link.send(Stop())
        while time.monotonic() < end:
            message = self.link.receive(POLL_SECONDS)
            if message is None and not any(flight.begun for flight in self.fleet.placed()):
                break
            self._take(message)

    def _take(self, message: Message | None) -> None:
        match message:
            case Completed():
                self._complete(message)
            case Began() | Placed() | Trouble() | StorageLost():
                self.fleet.note(message)
            case Advanced(run_ids, fraction):
                self.ledger.fractions |= dict.fromkeys(run_ids, fraction)
            case Failed():
                self._fail(message)
            case Notice(text):
                self.display.say(f"note: {self.bulletin.redact(text)}")
            case JobEnded():
                for consequence in self.fleet.end(message, self.stopping):
                    self._take(consequence)
                self._fill()
                self.publisher.publish_ended()
            case Devices() if not self.stopping:
                self._use(message)
            case Refused(text):
                raise InputError(self.bulletin.redact(text))

    def _use(self, devices: Devices) -> None:
        if self.devices is None:
            for work in self.unpublished.values():
                work.needs = needs_of(work.sweep, devices)  # for good, so that its runs don't mix kinds of device
                refuse_lacking(work.sweep, work.needs, devices)
            self.display.say(f"training on {devices}" if devices.nodes else "joined; no node can train yet")
        else:
            self.display.say(f"the cluster has changed: now {devices}", again=True)
            if devices.cpus > self.devices.cpus or devices.gpus > self.devices.gpus:
                self.spread_due = time.monotonic() + SETTLE_SECONDS
        self.devices = devices
        self._fill()

    def _look_around(self, now: float) -> None:
        for name, work in self.unpublished.items():
            self.meters[name].update(work.progress(), now)
        self.display.show({name: self.meters[name] for name in self.unpublished})
        self.fleet.kill_overrunning()
        if self.devices:
            self.waiting.check(self.devices, self.fleet, now)
            if now >= self.spread_due:
                self.spread_due = math.inf
                self.fleet.spread_out(self.devices)
        if now - self.ledger.saved_at >= FLUSH_SECONDS:
            self.publisher.save()
        if self.bulletin.is_due():
            self.bulletin.beat(str(self.devices or ""), [self._pace(work, now) for work in self.unpublished.values()])

    def _pace(self, work: Work, now: float) -> Pace:
        sweep, meter = work.sweep, self.meters[work.sweep.name]
        runs = (run for flight in self.fleet.placed() for run in flight.training())
        training = sum(self.ledger.claimed[run][0] is sweep for run in runs)
        text = f"{meter.share():.0%}, {meter.text(now)}"
        return Pace(sweep=sweep.name, profile=sweep.profile, text=text, training=training)

    def _fill(self) -> None:
        """Earlier sweeps go first.

        A search is asked only when a device is free, so that it knows all that it can. A grid's packs queue up in
        Tune's process, unless they would then hold up a search that comes before it.
        """
        if self.stopping or self.devices is None or time.time() >= self.deadline:
            return
        devices, taken, behind_search = self.devices, self.fleet.taken, False
        in_use = sum(needs.cpus * number for needs, number in taken.items())
        spare = 0 if devices.cluster.address else int(devices.cpus - in_use)
        jobs: list[Job] = []
        for name, work in self.unpublished.items():
            behind_search |= work.sweep.search is not None
            free = devices.free(work.needs, taken + Counter(j.needs for j in jobs)) if behind_search else sys.maxsize
            jobs += [self._job(work, pack) for pack in work.packs(devices, free)]
            if work.sweep.search:
                self.publisher.moved.add(name)
        # Without a search no more will come, so on this machine they may share the cores that are left.
        for job in jobs:
            cores = max(1, int(job.needs.cpus), 0 if behind_search else spare // len(jobs))
            self.fleet.submit(replace(job, cores=cores))

    def _job(self, work: Work, pack: list[Run]) -> Job:
        sweep, pause, running = work.sweep, pack[0].pause, work.sweep.running
        shared = running.keep == "none" and any(run.attempt.run_id in self.wanted_weights for run in pack)
        keep = "best" if shared else running.keep
        limits = replace(limits_of(sweep), deadline=self.deadline, keeps_weights=keep != "none")
        if sweep.search and pause:
            limits = replace(limits, pause_at=pause.epoch, pause_metrics=sweep.search.metrics())
        tasks = tuple(map(_task, pack))
        return Job(0, sweep.trainable, tasks, work.needs, limits, keep, running.checkpoint_seconds, running.timeout)

    def _complete(self, completed: Completed) -> None:
        name = completed.result.run_id
        if flight := self.fleet.answer(name):
            work = self.publisher.works[self.ledger.claimed[name][0].name]
            work.notice(self.ledger.complete(completed, flight.placed))
            if work.error and work.sweep.name in self.unpublished:
                self.publisher.publish(work)

    def _fail(self, failed: Failed) -> None:
        if not (flight := self.fleet.answer(failed.run_id)):
            return
        failed, (sweep, run) = self.bulletin.redact.failure(failed), self.ledger.claimed[failed.run_id]
        self.ledger.fail(failed, flight.placed.node if flight.placed else "")
        config = stored_config(run.point)
        axes = [*sweep.axes, *(name for name in (sweep.search.parameters if sweep.search else ()) if name in config)]
        labels = [run.point.variant if a == VARIANT else f"{a}={canonical(config[a])}" for a in axes]
        what = f"run {failed.run_id} ({', '.join([sweep.name, *labels])}, seed {run.seed}) failed: {failed.error}"
        many = len(self.ledger.errors) > FAILURES_SHOWN
        self.display.say("more runs failed; `catsweep status` has them all" if many else what)
        self.bulletin.note(what, failed.traceback)


def _task(run: Run) -> Task:
    history = tuple(evaluations(run.earlier)) if run.earlier else ()
    return Task(run.attempt, run.point.params, run.seed, run.log, history)
