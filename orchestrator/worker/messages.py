"""What a worker says of its job, beside the events of training itself."""

import itertools
import os
import sys
import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self

from ...trainables.events import Advanced, Began, Failed, Finished, Notice

#: Why a job ends without its runs. A "mishap" is what runs seldom cause: a lost node, or a process that never started.
Cause = Literal["mishap", "crash", "memory", "timeout", "storage"]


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

    @classmethod
    def of_time(cls, thread: int) -> Self:
        """Says where the thread that trains stands, as its time is up."""
        frames = own_frames(reversed(traceback.format_stack(sys._current_frames()[thread])))
        return cls("timeout", "", "Stack when the time was up (most recent call last):\n" + "".join(reversed(frames)))


JobEvent = Began | Advanced | Completed | Delayed | Failed | Notice | Trouble


def own_frames(frames: Iterable[str]) -> list[str]:
    """Of a stack, from the latest call: those of the run, without the worker around it."""
    return list(itertools.takewhile(lambda frame: f"{os.sep}orchestrator{os.sep}" not in frame, frames))
