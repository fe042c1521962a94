"""A worker's runners: the processes that hold the users' code, so that no code's state reaches another's."""

import os
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TextIO

from ...trainables.events import Notice
from ...trainables.trainable import Trainable
from ..plan.jobs import Job
from ..runner.performer import Performer
from ..runner.tasks import Assignment, Keep, Sharing, Task, TaskEvent, TimeIsUp, Unforkable
from .messages import Trouble
from .runner_process import RunnerProcess

#: How many idle runners a worker keeps, so that searches which take turns don't import their code at each.
IDLE_RUNNERS = 3


def code_of(trainable: Trainable) -> Trainable | None:
    """Returns what is equal for trainables that may share a process. The shipped models are one code."""
    return trainable if trainable.source else None


def shares_process(job: Job) -> bool:
    """Whether the job trains in the very process that has imported its code."""
    return job.trainable.packable or not job.running.isolate


class Runners:
    """With `in_process`, jobs that share a process train in this one. Without `output`, runners print where it does."""

    def __init__(
        self, scratch: Path, *, in_process: bool = False, output: TextIO | None = None, ray_address: str | None = None
    ) -> None:
        self.scratch, self.output, self.ray_address = scratch, output, ray_address
        self.environment = dict(os.environ)
        self.own = Performer(scratch, owns_process=False) if in_process else None
        #: Each with what it serves. The one that has worked last comes last.
        self.idle: list[tuple[object, RunnerProcess]] = []
        #: The functions whose import leaves something that a fork can't take along.
        self.unforkable: list[Trainable] = []

    def trains_here(self, job: Job) -> bool:
        return self.own is not None and shares_process(job)

    def perform(self, job: Job, task: Task, keep: Keep) -> Generator[TaskEvent | Trouble, None, None]:
        """Raises `RunnerLost` if the task's process dies, or is killed on an order."""
        if self.own and self.trains_here(job):
            yield from self.own.perform(task, keep)
            return
        sharing = self._sharing(job)
        purpose = code_of(job.trainable), sharing, job.needs
        runner, is_reusable = self._take(purpose) or self._start(job, sharing), True
        try:
            for event in runner.perform(task, keep):
                if isinstance(event, Unforkable):
                    is_reusable = False
                    yield from self._note_unforkable(job.trainable, event.obstacle)
                else:
                    yield Trouble("timeout", "", event.stack) if isinstance(event, TimeIsUp) else event
        except BaseException:
            is_reusable = False
            raise
        finally:
            if is_reusable:
                self.idle.append((purpose, runner))
            else:
                runner.close()

    def imports_for_each_run(self, job: Job) -> bool:
        return self._sharing(job) == "reimported"

    def _sharing(self, job: Job) -> Sharing:
        return "shared" if shares_process(job) else "reimported" if job.trainable in self.unforkable else "forked"

    def _take(self, purpose: object) -> RunnerProcess | None:
        for entry in self.idle:
            if entry[0] == purpose and entry[1].is_alive():
                self.idle.remove(entry)
                return entry[1]
        return None

    def _start(self, job: Job, sharing: Sharing) -> RunnerProcess:
        """A runner that has used the GPU would keep some of its memory, so with a GPU the others end first."""
        self.close(keeping=0 if job.needs.gpus else IDLE_RUNNERS - 1)
        assignment = Assignment(job.trainable, sharing, self.scratch, self.ray_address)
        threads = 1 if job.trainable.packable else max(1, int(job.needs.cpus))
        settings = {"OMP_NUM_THREADS": str(threads), "PYTHONUNBUFFERED": "1"}
        if sharing != "shared":  # asked in its usual way whether there is a GPU, PyTorch starts CUDA
            settings["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
        return RunnerProcess(assignment, self.environment | settings, self.output)

    def _note_unforkable(self, trainable: Trainable, obstacle: str) -> Iterator[Notice]:
        if trainable not in self.unforkable:
            self.unforkable.append(trainable)
            if obstacle:
                yield Notice(
                    f"the import of {trainable.module} {obstacle}, so it is imported again for each run. "
                    "If that is slow, see `isolate`."
                )

    def close(self, keeping: int = 0) -> None:
        """Ends the idle runners, but for the latest few. The next task then finds its code newly imported."""
        while len(self.idle) > keeping:
            self.idle.pop(0)[1].close()
        if self.own and not keeping:
            self.own.unload()
