"""A worker's runners: the processes that hold the users' code, so that no code's state reaches another's.

A Ray worker never imports the user's code itself. It therefore knows of a crash at once, and needs no new actor from
Ray. A runner is never a fork of the worker, which has Ray's and Arrow's threads and signal handlers.
"""

import os
import sys
import traceback
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from ...trainables.cuda_state import needs_new_process
from ...trainables.events import Event, Notice
from ...trainables.function.calling import Ending
from ...trainables.outputs import summary
from ...trainables.scorer import Scorer
from ...trainables.trainable import Trainable
from ..plan.jobs import Job
from ..runner.pack_server import may_serve
from ..runner.performer import Performer
from ..runner.tasks import Assignment, CallTask, Listener, PackTask, Sharing, Unusable
from .messages import Trouble
from .news import Outbox
from .runner_process import LINGER_SECONDS, RunnerLost, RunnerProcess
from .tapping import Tap

#: How many idle runners a worker keeps, so that searches which take turns don't import their code at each.
IDLE_RUNNERS = 3


def code_of(trainable: Trainable) -> Trainable | None:
    """Returns what is equal for trainables that may share a process. The shipped models are one code."""
    return trainable if trainable.source else None


class OwnProcess:
    """Stands in for a `RunnerProcess`, where the user's code may run in the launch's own."""

    def __init__(self, scratch: Path, tap: Tap) -> None:
        self.tap = tap
        self.performer = Performer(scratch, owns_process=False)
        self.load = self.performer.load
        #: Whether an error, such as one of CUDA's, has left this process unfit to train.
        self.is_spent = needs_new_process()

    def train_pack(self, task: PackTask) -> Generator[Event | Unusable, None, None]:
        try:
            yield from self.performer.train_pack(task)
        except Exception as error:
            self.is_spent = True
            raise RunnerLost(
                Trouble("crash", f"its process hit an error: {summary(error)}", traceback.format_exc())
            ) from None
        self.is_spent = needs_new_process()

    def call(self, task: CallTask, listener: Listener) -> Generator[Trouble, None, Ending]:
        yield from ()
        ending = self.performer.call(task, listener)
        self.is_spent = needs_new_process()
        return ending


Runner = RunnerProcess | OwnProcess


class Runners:
    """What runners print goes to `output`, and to the `outbox` as their runs' news.

    With `own_tap`, which follows what this process prints, jobs that share a process train in this one.
    """

    def __init__(
        self,
        scratch: Path,
        outbox: Outbox,
        *,
        own_tap: Tap | None = None,
        output: TextIO | None = None,
        ray_address: str | None = None,
        pack_server: Path | None = None,
    ) -> None:
        self.scratch, self.outbox, self.output, self.ray_address = scratch, outbox, output, ray_address
        self.pack_server = pack_server
        self.own = OwnProcess(scratch, own_tap) if own_tap else None
        self.environment = dict(os.environ)
        #: Each with what it serves. The one that has worked last comes last.
        self.idle: list[tuple[object, RunnerProcess]] = []
        #: The functions whose import leaves something that a fork can't take along.
        self.unforkable: list[Trainable] = []
        #: What the user has yet to hear.
        self.notices: list[Notice] = []

    def trains_here(self, job: Job) -> bool:
        """A score is other code than its model's, and so always has a process of its own."""
        if self.own is None or self.own.is_spent:
            return False
        return self.sharing(job) == "shared" and not isinstance(job.trainable, Scorer)

    def keep_to(self, gpus: Sequence[str], own_gpu: str) -> None:
        """Lets runners see only these GPUs. It may be too late to move this process from its own to one of them."""
        self.environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
        if own_gpu not in gpus:
            self.own = None

    def sharing(self, job: Job) -> Sharing:
        """Packs aren't forked, so that their process keeps CUDA, compiled steps and data from one pack to the next."""
        if job.trainable.packable or not job.running.isolate:
            return "shared"
        return "reimported" if job.trainable in self.unforkable else "forked"

    @contextmanager
    def lent(self, job: Job, run_ids: tuple[str, ...]) -> Iterator[Runner]:
        """Gives a runner for one task of these runs. It must first `load` the code, and any error inside ends it."""
        if self.own and self.trains_here(job):
            self.own.tap.turn_to(run_ids)
            try:
                yield self.own
            finally:
                self.own.tap.turn_to(())
            return
        purpose = code_of(job.trainable), self.sharing(job), job.needs
        runner = self._take(purpose) or self._start(job)
        runner.limits = job.limits
        runner.tap.turn_to(run_ids)
        try:
            yield runner
        except BaseException:
            runner.is_spent = True
            raise
        finally:
            if runner.ready and runner.ready.obstacle is not None:
                self._note_unforkable(job.trainable, runner.ready.obstacle)
            if runner.has_overstayed:
                left = f"a run left threads or processes running, which were killed after {LINGER_SECONDS:g} s"
                self.notices.append(Notice(f"{left}. Wait for them in the function, or make them daemons."))
            if runner.is_spent:
                runner.close()
            else:
                runner.tap.turn_to(())
                self.idle.append((purpose, runner))

    def _take(self, purpose: object) -> RunnerProcess | None:
        for place, (own_purpose, runner) in enumerate(self.idle):
            if own_purpose == purpose and runner.is_usable():
                return self.idle.pop(place)[1]
        return None

    def _start(self, job: Job) -> RunnerProcess:
        """A runner that has used the GPU keeps some of its memory, so with a GPU the others end first."""
        self._end_idle(keeping=0 if job.needs.gpus else IDLE_RUNNERS - 1)
        sharing, threads = self.sharing(job), 1 if job.trainable.packable else max(1, int(job.needs.cpus))
        settings = {"OMP_NUM_THREADS": str(threads), "PYTHONUNBUFFERED": "1"}
        if sharing != "shared":  # asked in its usual way whether there is a GPU, PyTorch starts CUDA
            settings["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
        assignment = Assignment(job.trainable, sharing, self.scratch, self.ray_address)
        # A GPU's runner is never a fork of the server, because an import may have started CUDA.
        server = self.pack_server if not job.needs.gpus and may_serve(job.trainable) else None
        return RunnerProcess(assignment, self.environment | settings, self.output or sys.stdout, self.outbox, server)

    def _note_unforkable(self, trainable: Trainable, obstacle: str) -> None:
        if trainable not in self.unforkable:
            self.unforkable.append(trainable)
            text = f"the import of {trainable.module} {obstacle}, so the import is repeated for each run"
            self.notices += [Notice(f"{text}. If that is slow, see `isolate`.")] if obstacle else []

    def _end_idle(self, keeping: int) -> None:
        while len(self.idle) > keeping:
            self.idle.pop(0)[1].close()

    def close(self) -> None:
        """Ends the runners. A task that comes later finds its code newly imported."""
        self._end_idle(keeping=0)
        if self.own:
            self.own.performer.unload()
