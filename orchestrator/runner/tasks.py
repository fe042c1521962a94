"""What a worker and its runner say to each other."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ...trainables.events import Checkpointed, Evaluation, Event, Member
from ...trainables.limits import Limits
from ...trainables.trainable import Trainable

#: How a runner's tasks share its process. With "shared", they follow each other in it. With "forked", each gets a
#: fork made after the import. With "reimported", each gets a fork that has the libraries alone, and does the import.
Sharing = Literal["shared", "forked", "reimported"]


@dataclass(frozen=True)
class Assignment:
    """The first message to a runner."""

    trainable: Trainable
    sharing: Sharing
    scratch: Path
    #: The Ray that the worker belongs to.
    ray_address: str | None


@dataclass(frozen=True)
class PackTask:
    trainable: Trainable
    members: tuple[Member, ...]
    limits: Limits
    gpu: bool
    timeout: float | None
    cores: int
    checkpoint_seconds: float
    #: Each parameter that is a folder of data, with its path and its hash at launch.
    folders: frozenset[tuple[str, Path, str]]


@dataclass(frozen=True)
class CallTask:
    """One call of a function, in the working folder `folder`."""

    trainable: Trainable
    member: Member
    limits: Limits
    timeout: float | None
    cpus: float
    gpus: float
    folder: Path
    #: Where a group shares the storage, the permissions that it has there, as the bits of a mode.
    group_bits: int | None


Task = PackTask | CallTask


@dataclass(frozen=True)
class CallProgress:
    """A function has reported. Its history is now the first `unchanged` entries of the one before, and then `news`."""

    unchanged: int
    news: tuple[Evaluation, ...]
    checkpoint: Checkpointed | None


#: Stores a function's progress, and returns once the run could resume from there.
Keep = Callable[[CallProgress], None]


@dataclass(frozen=True)
class CallEnded:
    """A function's last event. It `was_silent` if it gave no metric, and a paused one `resumes` from its own state."""

    was_silent: bool
    paused: bool
    resumes: bool


@dataclass(frozen=True)
class Unusable:
    """The code can't be imported, or its data have changed, so all of a job's runs fail."""

    error: str
    traceback: str


TaskEvent = Event | CallEnded | Unusable


@dataclass(frozen=True)
class OrderWanted:
    """Asks for the job's order. `CallProgress` is answered with it too."""


@dataclass(frozen=True)
class TimeIsUp:
    """Where the task stands at its `timeout`."""

    stack: str


@dataclass(frozen=True)
class Unforkable:
    """The runner ends after this task, since a fork would not be a whole copy of it. The `obstacle` says why."""

    obstacle: str


@dataclass(frozen=True)
class Broke:
    """An error has ended the task, and the process with it."""

    error: str
    traceback: str


@dataclass(frozen=True)
class TaskDone:
    pass
