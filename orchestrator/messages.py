"""What passes between a launch and the processes that train for it."""

from dataclasses import dataclass
from typing import Any, Self

from ..analysis.store import Attempt
from ..trainables.events import Advanced, Evaluation, Failed, Finished, Notice
from ..trainables.limits import Limits
from ..trainables.registry import Trainable


class LaunchError(RuntimeError):
    """A launch that had started can't go on."""


@dataclass(frozen=True)
class Devices:
    cpus: int
    gpus: int
    torch_has_cuda: bool = True

    def __str__(self) -> str:
        gpus = f" and {count(self.gpus, 'GPU')}" + ("" if self.torch_has_cuda else ", which this torch can't use")
        return count(self.cpus, "CPU core") + (gpus if self.gpus else "")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@dataclass(frozen=True)
class Task:
    """A run as a worker needs it. Each data file in `params` is a path."""

    attempt: Attempt
    params: dict[str, Any]
    seed: int
    #: For a function: the search that prunes it, and what it reported before its last rung there.
    log: str | None = None
    history: tuple[Evaluation, ...] = ()


@dataclass(frozen=True, repr=False)  # Tune would put the repr in its trial's name
class Job:
    """One pack, and so one Ray Tune trial."""

    number: int
    storage: str
    trainable: Trainable
    tasks: tuple[Task, ...]
    gpu: bool
    limits: Limits
    #: More than one where the launch has fewer packs than cores.
    cores: int = 1

    def __deepcopy__(self, memo: object) -> Self:
        """Tune copies a trial's config many times over, and nothing changes a job."""
        return self


@dataclass(frozen=True)
class Completed:
    """A run has ended or paused. Its artifacts are in the storage, under the name `artifacts`."""

    result: Finished
    artifacts: str | None


@dataclass(frozen=True)
class JobEnded:
    """`error` is set if the job's process died, or the trial raised."""

    number: int
    error: str | None = None


Message = Advanced | Completed | Failed | Notice | JobEnded
