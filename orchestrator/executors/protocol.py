"""What a launch asks of an executor, and what it hears back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from ...analysis.store import Storage
from ...trainables.events import Notice
from ...trainables.trainable import Trainable
from ..plan.devices import Devices
from ..plan.jobs import Job
from ..worker.messages import JobEvent, Trouble
from ..worker.news import News

TICK_SECONDS = 0.25

#: "leave" asks a job to save its state and end where that loses no work, and "stop" to do so within seconds.
#: "kill" ends it at once.
Order = Literal["leave", "stop", "kill"]


class LaunchError(RuntimeError):
    """A launch that had started can't go on."""


@dataclass(frozen=True)
class Placed:
    """A job has its process. If that crashes, its last words are in `fault_file`, on the node with Ray's `node_id`."""

    node: str
    gpu: str = ""
    node_id: str = ""
    fault_file: str = ""


@dataclass(frozen=True)
class JobEnded:
    """A job's last event. `loss` says why its process is gone, if it is."""

    loss: Trouble | None = None


class JobReport(NamedTuple):
    number: int
    event: Placed | JobEvent | JobEnded


Message = Devices | Notice | JobReport


class Executor(Protocol):
    """Runs jobs. It has no queue and no rules of its own: the launch submits a job once there is room for it."""

    def likely_devices(self) -> Devices:
        """What a dry run plans for. Nothing is started."""

    def start(self, launch: str, storage: Storage, trainables: Sequence[Trainable], checks_gpus: bool = False) -> str:
        """Gets ready for jobs, also after `close`. It returns a line that tells the user where they will run.

        With `checks_gpus`, this machine's GPUs are tried first. On a cluster, the workers try theirs for each job that
        needs it, and a job that is given an unfit one ends with the cause "gpu".
        """

    def submit(self, job: Job) -> None: ...

    def order(self, number: int, order: Order) -> None: ...

    def receive(self, tick: Callable[[], None]) -> Message:
        """Waits for the next message. The first but for notices is `Devices`, which come again whenever they change.

        `tick` is called every `TICK_SECONDS` meanwhile, and once more for the message. It may give orders, and what
        it raises comes out of this call. So does an `InputError`, if the cluster can't be used.
        """

    def output(self) -> bytes:
        """What has been printed for the log since the last call."""

    def news(self) -> list[News]:
        """What runs have measured and printed since the last call, also after `close`.

        A run's evaluations come after its `Began`, and all of its news comes before its end is received.
        """

    def close(self) -> None:
        """Ends the jobs that still run, and all that `start` began, even if that failed."""
