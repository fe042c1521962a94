"""What a worker and its runner say to each other."""

from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from ...trainables.events import Member
from ...trainables.function.calling import Ending
from ...trainables.limits import Limits
from ...trainables.outputs import Outputs
from ...trainables.trainable import Trainable

#: How a runner's tasks share its process. With "shared", they follow each other in it. With "forked", each gets a
#: fork made after the import. With "reimported", each gets a fork that has the libraries alone, and does the import.
Sharing = Literal["shared", "forked", "reimported"]


class Assignment(NamedTuple):
    """The first message to a runner. After it, a `Trainable` asks for its import, and a task for its training."""

    trainable: Trainable
    sharing: Sharing
    scratch: Path
    #: The Ray that the worker belongs to.
    ray_address: str | None


class Unusable(NamedTuple):
    """The code can't be imported, or its data have changed, so all of a job's runs fail."""

    error: str
    traceback: str


class Ready(NamedTuple):
    """Answers an `Assignment` or an import. With an `obstacle` to forks, the runner takes just one task."""

    unusable: Unusable | None
    obstacle: str | None = None


class PackTask(NamedTuple):
    """It is answered with the pack's events, and then `PackEnded`."""

    members: tuple[Member, ...]
    limits: Limits
    timeout: float | None
    #: As in `resources`. The pack trains on one GPU, or on its share of one.
    gpus: float
    cores: int
    checkpoint_seconds: float
    #: Each parameter that is a folder of data, with its path and its hash at launch.
    folders: frozenset[tuple[str, Path, str]]


class PackEnded(NamedTuple):
    #: Whether its process can take no other task.
    is_spent: bool


class CallTask(NamedTuple):
    """One call of a function, in the working folder `folder`. It is answered with `CallEnded`."""

    run_id: str
    config: dict[str, Any]
    folder: str
    timeout: float | None
    cpus: float
    gpus: float
    #: Where a group shares the storage, the permissions that it has there, as the bits of a mode.
    group_bits: int | None


class CallEnded(NamedTuple):
    ending: Ending
    #: Whether its process can take no other task.
    is_spent: bool
    #: Whether that process now waits for what the function has left, and then sends None.
    lingers: bool


class Listener(Protocol):
    """A function's run, as the function sees it. Both methods may raise `Enough`."""

    def report(self, outputs: Outputs, checkpoint: bytes | None = None, is_last: bool = False) -> None: ...

    def resume(self) -> bytes | None: ...


class Question(NamedTuple):
    """Calls a method of the task's `Listener`, or of its `Limits`. The answer is the result, and what was raised."""

    method: Literal["report", "resume", "order"]
    arguments: tuple[Any, ...] = ()


class TimeIsUp(NamedTuple):
    """Where the task stands at its `timeout`."""

    stack: str


class Broke(NamedTuple):
    """An error has ended the task, and the process with it."""

    error: str
    traceback: str
