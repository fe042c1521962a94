"""What passes between a launch and the processes that train for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from ...analysis.store import Attempt
from ...search_spaces.cluster import Cluster
from ...trainables.events import Advanced, Began, Evaluation, Failed, Finished, Notice
from ...trainables.limits import Limits
from ...trainables.registry import Trainable
from ..plan.devices import Devices, Needs


class LaunchError(RuntimeError):
    """A launch that had started can't go on."""


@dataclass(frozen=True, repr=False)
class Setup:
    """What all of a launch's jobs share. `storage` has credentials, so this stays out of what Tune writes down."""

    launch: str
    storage: str
    cluster: Cluster
    #: The Python files beside each user's trainable, by its roots, for nodes that don't have them.
    neighbours: Mapping[tuple[Path, ...], Mapping[Path, bytes]] = field(default_factory=dict)


# To the cluster


@dataclass(frozen=True)
class Task:
    """A run as a worker needs it."""

    attempt: Attempt
    params: dict[str, Any]
    seed: int
    #: For a function: the search that prunes it, and what it reported before its last rung there.
    log: str | None = None
    history: tuple[Evaluation, ...] = ()


@dataclass(frozen=True, repr=False)  # Tune would put the repr in its trial's name
class Job:
    """One pack, and so one Ray Tune trial. `keep`, `checkpoint_seconds` and `timeout` are its sweep's."""

    number: int
    trainable: Trainable
    tasks: tuple[Task, ...]
    needs: Needs
    limits: Limits
    keep: str
    checkpoint_seconds: float
    timeout: float | None
    #: The threads that it may use.
    cores: int = 1

    def __deepcopy__(self, memo: object) -> Self:
        """Tune copies a trial's config many times over, and nothing changes a job."""
        return self


@dataclass(frozen=True)
class Recall:
    """The job is to save its state and end, where that loses no work."""

    number: int


@dataclass(frozen=True)
class Kill:
    number: int


@dataclass(frozen=True)
class Stop:
    """Every job is to save its state and end, within seconds."""


Command = Job | Recall | Kill | Stop


# From the cluster


@dataclass(frozen=True)
class Refused:
    """The cluster can't be used, and nothing has been trained."""

    text: str


@dataclass(frozen=True)
class Placed:
    """A job has its process. If that crashes, its last words are in `fault_file`, on the node with Ray's `node_id`."""

    number: int
    node: str
    gpu: str = ""
    node_id: str = ""
    fault_file: str = ""


@dataclass(frozen=True)
class Completed:
    """A run has ended or paused. Its artifacts and weights are in the storage, under these names."""

    result: Finished
    artifacts: str | None
    weights: str | None


@dataclass(frozen=True)
class Trouble:
    """Why a job's process is about to end: it broke, or its time is up."""

    number: int
    error: str
    traceback: str


@dataclass(frozen=True)
class StorageLost:
    number: int
    text: str


@dataclass(frozen=True)
class JobEnded:
    """With a `loss`, its process is gone: it crashed, was killed for lack of memory, or went with its node."""

    number: int
    loss: Literal["crash", "memory", "node"] | None = None
    error: str = ""
    traceback: str = ""


Message = Devices | Refused | Placed | Began | Advanced | Completed | Failed | Notice | Trouble | StorageLost | JobEnded
