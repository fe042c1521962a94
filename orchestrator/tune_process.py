"""The process that holds Ray Tune. It takes jobs from a launch through a socket, and sends back their messages."""

import os
import queue
import shutil
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from . import collector, ray_patches
from .local_cluster import usable_devices
from .messages import Job, JobEnded
from .spool import Spool
from .tune_trial import train

OBJECT_STORE_BYTES = 200 * 2**20  # only jobs pass through it


class _LaunchGone(BaseException):
    """After an Exception, Tune would wait for each of its actors to stop."""


class _Inbox(Searcher):
    """Gives Tune each job that the launch sends, until the launch closes the socket or dies."""

    def __init__(self, link: Connection, scratch: Path) -> None:
        super().__init__()
        self.scratch = scratch
        self.jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        #: Those of the jobs that Tune has, and that haven't ended.
        self.spools: dict[int, Spool] = {}
        self.reader = threading.Thread(target=self._read, args=(link,), daemon=True)
        self.reader.start()

    def _read(self, link: Connection) -> None:
        with suppress(EOFError, OSError):
            while True:
                self.jobs.put(link.recv())
        self.jobs.put(None)

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        # With no trial to attend to, Tune would sleep for a second at a time, and not notice that the launch has gone.
        if self.spools and self.jobs.empty():
            return None
        if (job := self.jobs.get()) is None:
            raise _LaunchGone
        spool = self.spools[job.number] = Spool(self.scratch / f"{job.number}.spool")
        return {"job": job, "spool": spool.path}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        """Tune's state is scratch: resuming is launching again."""
        Path(checkpoint_path).touch()


class _Outbox(tune.Callback):
    def __init__(self, link: Connection, inbox: _Inbox) -> None:
        self.link, self.inbox = link, inbox

    def on_step_begin(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        if not self.inbox.reader.is_alive():
            raise _LaunchGone
        if messages := [message for spool in self.inbox.spools.values() for message in spool.take()]:
            self.link.send(messages)

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._end(trial, None)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        error = trial.get_pickled_error()
        cause = getattr(error, "cause", None)
        died = "its process died: it crashed, exited, or was killed, perhaps for lack of memory"
        self._end(trial, f"{type(cause).__name__}: {cause}" if cause else died)

    def _end(self, trial: Trial, error: str | None) -> None:
        number = trial.config["job"].number
        spool = self.inbox.spools.pop(number)
        self.link.send([*spool.take(), JobEnded(number, error)])
        spool.path.unlink(missing_ok=True)


def _resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    """Just two shapes, since Tune starts a new process for each change of shape."""
    return tune.PlacementGroupFactory([{"CPU": 1, "GPU": 1} if config["job"].gpu else {"CPU": 1}])


def serve(link: Connection, scratch: str) -> None:
    ray_patches.skip_side_processes()
    ray_patches.use_prestarted_workers()
    ray.init(
        address="local",
        include_dashboard=False,
        log_to_driver=False,
        object_store_memory=OBJECT_STORE_BYTES,
        _temp_dir=scratch,
    )
    found = ray.cluster_resources()
    devices = usable_devices(int(found.get("CPU", 0)), int(found.get("GPU", 0)))
    link.send(devices)
    inbox = _Inbox(link, Path(scratch))
    ray_patches.keep_idle_actors(devices.cpus)
    ray_patches.keep_starting_actors()
    tune.run(
        tune.with_resources(train, _resources),
        name="packs",
        search_alg=inbox,
        num_samples=-1,
        max_concurrent_trials=devices.cpus,
        reuse_actors=True,
        callbacks=[_Outbox(link, inbox)],
        storage_path=scratch,
        trial_dirname_creator=lambda trial: trial.trial_id,
        verbose=0,
    )


def main() -> None:
    collector.release()
    link, scratch = Connection(int(sys.argv[1])), sys.argv[2]
    try:
        with suppress(_LaunchGone, ConnectionError):
            serve(link, scratch)
    finally:
        ray.shutdown()
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)  # Python takes a third of a second to unload Ray
