"""What a worker says of its job, beside the events of training itself."""

import re
from dataclasses import dataclass
from typing import Literal

from ...trainables.events import Advanced, Began, Failed, Finished, Notice
from ..runner.stacks import own_frames

#: Why a job ends without its runs. A "mishap" is what runs seldom cause: a lost node, or a process that never started.
#: With "gpu", its worker was given an unfit GPU, and began nothing.
Cause = Literal["mishap", "crash", "memory", "timeout", "storage", "gpu"]


@dataclass(frozen=True)
class Completed:
    """A run has ended or paused. Its artifacts and weights are in the storage, under these names."""

    result: Finished
    artifacts: str | None
    weights: str | None


@dataclass(frozen=True)
class Delayed:
    """The storage has held the worker up for so many more seconds. `cause` is its error, if it has given one."""

    seconds: float
    cause: str


@dataclass(frozen=True)
class Trouble:
    """Why a job can't go on."""

    cause: Cause
    error: str = ""
    traceback: str = ""


JobEvent = Began | Advanced | Completed | Delayed | Failed | Notice | Trouble


def fatal_error(words: str) -> Trouble | None:
    """Reads what Python's fault handler has written as a process crashed."""
    if not (signal := re.match(r"Fatal Python error: (.*)", words)):
        return None
    stack = re.search(r"^Current thread.*?(?=^$|\Z)", words, re.MULTILINE | re.DOTALL)
    lines = (stack[0] if stack else words).splitlines()
    return Trouble("crash", f"its process crashed: {signal[1]}", "\n".join(own_frames(lines)))
