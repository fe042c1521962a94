"""Shows where the user's code stands, without catsweep's frames around it."""

import itertools
import os
import sys
import traceback
from collections.abc import Iterable


def own_frames(frames: Iterable[str]) -> list[str]:
    """Of a stack, from the latest call: those of the run, without the worker around it."""
    return list(itertools.takewhile(lambda frame: f"{os.sep}orchestrator{os.sep}" not in frame, frames))


def stack_at_timeout(thread: int) -> str:
    frames = own_frames(reversed(traceback.format_stack(sys._current_frames()[thread])))
    if any(os.path.join("trainables", "command", "running.py") in frame for frame in frames):
        return ""  # a command's program is another process, whose stack this doesn't show
    return "Stack when the time was up (most recent call last):\n" + "".join(reversed(frames))
