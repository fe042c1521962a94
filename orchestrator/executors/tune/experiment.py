"""The process that holds Ray Tune. It takes commands from a launch through a socket, and sends back messages."""

import os
import queue
import shutil
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from ...plan.devices import Devices
from ...worker import collector
from ...worker.messages import Command, Job, JobEnded, Kill, Message, Placed, Recall, Refused, Setup, Stop
from . import on_node, ray_patches, versions
from .connecting import CannotJoin, join, start_here
from .crashes import Losses
from .job_queue import JobQueue
from .nodes import Roster
from .relay import Relay
from .spool import Spool
from .trial import train

#: How long the nodes take to forward what their workers printed last.
OUTPUT_SECONDS = 0.5


class _LaunchGone(BaseException):
    """After an Exception, Tune would wait for each of its actors to stop."""


class _Desk(tune.Callback):
    """All of its methods but `listen` and `watch` run in Tune's thread."""

    def __init__(self, link: Connection, devices: Devices, post: Spool | Relay) -> None:
        self.link, self.jobs, self.post = link, JobQueue(devices), post
        #: Commands, news of the nodes, and None once the launch has closed the socket or died.
        self.inbox: queue.SimpleQueue[Command | Message | None] = queue.SimpleQueue()
        self.trials: dict[int, Trial] = {}
        self.placed: dict[int, Placed] = {}
        self.losses = Losses(joined=devices.cluster.address is not None)

    def listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self.inbox.put(self.link.recv())
        self.inbox.put(None)

    def watch(self, roster: Roster) -> None:
        for change in roster.changes():
            self.inbox.put(change)

    def next_job(self) -> Job | None:
        """With no trial to attend to, Tune would sleep for a second at a time, so the waiting is done here."""
        while not (job := self.jobs.admit()) and not self.jobs.admitted:
            self._attend(self.inbox.get())
        return job

    def _attend(self, item: Command | Message | None) -> None:
        match item:
            case None:
                raise _LaunchGone
            case Job():
                self.jobs.add(item)
            case Recall(number):
                if self.jobs.withdraw(number):
                    self.link.send([JobEnded(number)])
                elif number in self.jobs.admitted:
                    self.post.give(number, "leave")
            case Stop():
                self.jobs.waiting.clear()
                for number in self.jobs.admitted:
                    self.post.give(number, "stop")
            case Kill(number):
                if number in self.trials and (actor := self.trials[number].temporary_state.ray_actor):
                    ray.kill(actor)
            case _:
                self.jobs.devices = item if isinstance(item, Devices) else self.jobs.devices
                self.link.send([item])

    def on_step_begin(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        while not self.inbox.empty():
            self._attend(self.inbox.get())
        self._forward()

    def _forward(self) -> None:
        if messages := self.post.take(self.jobs.admitted):
            self.placed |= {message.number: message for message in messages if isinstance(message, Placed)}
            self.link.send(messages)

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self.trials[trial.config["job"].number] = trial

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._forward()
        self._end(JobEnded(trial.config["job"].number))

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._forward()
        ended = self.losses.explain(trial, placed := self.placed.get(trial.config["job"].number))
        if placed is None or ended.loss == "node":
            ray_patches.distrust_idle_actors()
        self._end(ended)

    def _end(self, ended: JobEnded) -> None:
        for by_number in (self.jobs.admitted, self.trials, self.placed):
            by_number.pop(ended.number, None)
        self.post.forget(ended.number)
        self.link.send([ended])


class _Jobs(Searcher):
    def __init__(self, next_job: Callable[[], Job | None], unfit: Mapping[str, str]) -> None:
        super().__init__()
        self.next_job, self.unfit = next_job, unfit

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        return {"job": job, "unfit": tuple(self.unfit)} if (job := self.next_job()) else None

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        """Tune's state is scratch: resuming is launching again."""
        Path(checkpoint_path).touch()


def _placement(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    needs, unfit = config["job"].needs, ",".join(config["unfit"])
    avoiding = {"bundle_label_selector": [{"ray.io/node-id": f"!in({unfit})"}]} if unfit else {}
    bundle = {"CPU": needs.cpus, "GPU": needs.gpus, "memory": needs.memory}
    return tune.PlacementGroupFactory([bundle], "PACK", **avoiding)


def _trainable(setup: Setup, post: Spool | Relay, check: tuple[str, str, str] | None) -> Callable[..., None]:
    """Tune leaves the function in the cluster's registry for good. What is `put` ends with this process."""
    setup_ref, check_ref = ray.put(setup), ray.put(check)

    def pack(config: dict[str, Any]) -> None:
        # A node that joins may be given a waiting trial before the roster has looked at it.
        if (wanted := ray.get(check_ref)) and (problem := on_node.unfitness(*wanted)):
            raise RuntimeError(f"its node {problem}")
        train(config["job"], ray.get(setup_ref), post)

    return pack


def serve(link: Connection, scratch: str) -> None:
    setup: Setup = link.recv()
    ray_patches.patch_tune()
    roster = None
    if setup.cluster.address is None:
        devices = start_here(setup.cluster, scratch)
    else:
        join(setup.cluster.address, setup.cluster.wait, is_called_off=link.poll)
        roster = Roster(setup)
        roster.check_all()
        if roster.unfit:
            raise CannotJoin("\n".join(sorted(roster.unfit.values())))
        devices = roster.devices()
    link.send([devices, *versions.range_notices(), *ray_patches.take_notices(), *(roster.notices() if roster else ())])

    desk = _Desk(link, devices, Relay() if roster else Spool(Path(scratch)))
    threading.Thread(target=desk.listen, daemon=True).start()
    if roster:
        threading.Thread(target=desk.watch, args=(roster,), daemon=True).start()
    try:
        tune.run(
            tune.with_resources(_trainable(setup, desk.post, roster.check if roster else None), _placement),
            name=setup.launch,
            search_alg=_Jobs(desk.next_job, roster.unfit if roster else {}),
            num_samples=-1,
            reuse_actors=True,
            callbacks=[desk],
            storage_path=scratch,
            trial_dirname_creator=lambda trial: trial.trial_id,
            verbose=0,
        )
    finally:
        time.sleep(OUTPUT_SECONDS if roster else 0)


def main() -> None:
    collector.release()
    link, scratch = Connection(int(sys.argv[1])), sys.argv[2]
    try:
        with suppress(_LaunchGone, EOFError, BrokenPipeError, ConnectionResetError):
            try:
                serve(link, scratch)
            except CannotJoin as error:
                link.send([Refused(str(error))])
    finally:
        ray.shutdown()
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)  # Python takes a third of a second to unload Ray
