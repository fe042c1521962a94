"""Runs a launch's jobs as the trials of one Tune experiment."""

import queue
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

from ...plan.jobs import Job
from ...worker.messages import Trouble
from ...worker.news import News
from ..protocol import JobEnded, JobReport, Order, Placed
from . import on_node, ray_patches
from .crashes import Crashes
from .nodes import Change, Nodes
from .ray_process import Setup
from .relay import Relay
from .spool import Spool
from .trial import train
from .unfit_gpus import Refusal, UnfitGpus

#: How long the nodes take to forward what their workers printed last.
OUTPUT_SECONDS = 0.5
#: The launch answers a job's end with the next job. If Tune didn't wait for that, it would find it 0.1 s later.
NEXT_JOB_SECONDS = 0.03


class LaunchGone(BaseException):
    """After an Exception, Tune would wait for each of its actors to stop."""


class _Desk(tune.Callback):
    """Passes the launch's jobs and orders on, and the workers' reports back.

    All of its methods but `listen` and `watch` run in Tune's thread.
    """

    def __init__(self, link: Connection, post: Spool | Relay, nodes: Nodes | None) -> None:
        self.link, self.post, self.nodes, self.crashes = link, post, nodes, Crashes(joined=nodes is not None)
        #: Jobs, orders, news of the nodes, and None once the launch has closed the socket or died.
        self.inbox: queue.SimpleQueue[Job | tuple[int, Order] | Change | None] = queue.SimpleQueue()
        #: The jobs that Tune has, each with its trial once that has started.
        self.trials: dict[int, Trial | None] = {}
        self.placed: dict[int, Placed] = {}
        #: The jobs whose workers have refused them, for an unfit GPU.
        self.refused: dict[int, UnfitGpus] = {}
        self.expects_job = False

    def listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self.inbox.put(self.link.recv())
        self.inbox.put(None)

    def watch(self, nodes: Nodes) -> None:
        for change in nodes.changes():
            self.inbox.put(change)

    def next_job(self) -> Job | None:
        """Works through the inbox up to the next job. Tune asks at each of its steps.

        With no trial to attend to, Tune would sleep for a second at a time, so the waiting is done here.
        """
        seconds, self.expects_job = NEXT_JOB_SECONDS if self.expects_job else 0, False
        with suppress(queue.Empty):
            while True:
                match item := self.inbox.get(timeout=seconds if self.trials else None):
                    case None:
                        raise LaunchGone
                    case Job():
                        self.trials[item.number] = None
                        return item
                    case Refusal():
                        self._end(item.number, Trouble("gpu", item.unfit.error))
                    case (number, "kill"):
                        if (trial := self.trials.get(number)) and (actor := trial.temporary_state.ray_actor):
                            ray.kill(actor)
                    case (number, "leave" | "stop" as order):
                        self.post.give(number, order)
                    case _:
                        self.link.send([item])
        return None

    def on_step_begin(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        self._forward()

    def _forward(self) -> None:
        messages: list[JobReport | News] = []
        for report in self.post.take(self.trials):
            if isinstance(report.event, Placed):
                self.placed[report.number] = report.event
            if isinstance(report.event, UnfitGpus) and self.nodes:
                self.refused[report.number] = report.event
                self.nodes.quarantine.add(report.event)
            else:
                messages.append(report.event if isinstance(report.event, News) else report)
        if messages:
            self.link.send(messages)

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self.trials[trial.config["job"].number] = trial

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._forward()
        self._end(trial.config["job"].number, None)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._forward()
        number = trial.config["job"].number
        if self.nodes and number in self.refused:
            del self.trials[number]
            self.nodes.quarantine.hold_back(Refusal(number, self.refused.pop(number)))
            return
        loss = self.crashes.explain(trial, self.placed.get(number))
        if number not in self.placed or loss.cause == "mishap":
            ray_patches.distrust_idle_actors()
        self._end(number, loss)

    def _end(self, number: int, loss: Trouble | None) -> None:
        self.trials.pop(number, None)
        self.placed.pop(number, None)
        self.post.forget(number)
        self.link.send([JobReport(number, JobEnded(loss))])
        self.expects_job = True


class _Jobs(Searcher):
    def __init__(self, next_job: Callable[[], Job | None], unfit: Mapping[str, str]) -> None:
        super().__init__()
        self.next_job, self.unfit = next_job, unfit

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        return {"job": job, "unfit": tuple(self.unfit)} if (job := self.next_job()) else None

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        """Tune's state is never read back: no trial gives Tune a checkpoint, and a new launch does the resuming."""
        Path(checkpoint_path).touch()


def _placement(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    needs, unfit = config["job"].needs, ",".join(config["unfit"])
    avoiding = {"bundle_label_selector": [{"ray.io/node-id": f"!in({unfit})"}]} if unfit else {}
    bundle = {"CPU": needs.cpus, "GPU": needs.gpus, "memory": needs.memory}
    return tune.PlacementGroupFactory([bundle], "PACK", **avoiding)


def _trainable(setup: Setup, post: Spool | Relay, check: tuple[str, str, str] | None) -> Callable[..., None]:
    """Returns the function that each trial runs. It gets the storage's credentials through Ray's object store.

    What is `put` there ends with this process. Every other way would leave a trace: Tune keeps the function in the
    cluster's registry and writes each trial's config to disk, and Ray logs runtime environments.
    """
    setup_ref, check_ref = ray.put(setup), ray.put(check)

    def pack(config: dict[str, Any]) -> None:
        # A node that joins may be given a waiting trial before it has been checked.
        problem = on_node.unfitness(*wanted) if (wanted := ray.get(check_ref)) else None
        if problem and not problem.startswith(on_node.AWAY):  # a job outlasts an outage
            raise RuntimeError(f"its node {problem}")
        train(config["job"], ray.get(setup_ref), post)

    return pack


def run_trials(link: Connection, setup: Setup, nodes: Nodes | None, scratch: str) -> None:
    """Raises `LaunchGone` once the launch has closed the socket. Without `nodes`, Ray is this machine's own."""
    desk = _Desk(link, Relay() if nodes else Spool(Path(scratch)), nodes)
    threading.Thread(target=desk.listen, daemon=True).start()
    if nodes:
        threading.Thread(target=desk.watch, args=(nodes,), daemon=True).start()
    try:
        tune.run(
            tune.with_resources(_trainable(setup, desk.post, nodes.check if nodes else None), _placement),
            name=setup.launch,
            search_alg=_Jobs(desk.next_job, nodes.unfit if nodes else {}),
            num_samples=-1,
            reuse_actors=True,
            callbacks=[desk],
            storage_path=scratch,
            trial_dirname_creator=lambda trial: trial.trial_id,
            verbose=0,
        )
    finally:
        time.sleep(OUTPUT_SECONDS if nodes else 0)
