"""Lets Ray's process import Ray while the launch imports PyTorch for the user's code. Each takes seconds."""

import sys
from contextlib import suppress

from ....trainables.user_code.source import Source
from .ray_process import RayProcess


class HeadStart:
    """Holds a process for a local Ray. That only imports and waits, since the launch may have nothing to train."""

    def __init__(self) -> None:
        self.process: RayProcess | None = None

    def before_import(self, source: Source) -> None:
        if self.process is None and "torch" in source.libraries and "torch" not in sys.modules:
            with suppress(OSError):  # the executor tries again, and reports it
                self.process = RayProcess(joins=False)

    def take(self) -> RayProcess | None:
        process, self.process = self.process, None
        return process

    def close(self) -> None:
        if process := self.take():
            process.stop()
