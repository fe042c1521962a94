"""Ends a runner's processes when its worker is gone, however that ended."""

import fcntl
import os
import signal


class Lifeline:
    """A socket whose other end only the worker has. When that closes, the kernel signals a group.

    So it needs no thread, which a fork would lose, and which a run that holds the GIL would block.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        if hasattr(fcntl, "F_SETSIG"):
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGKILL)
        else:  # macOS can only send this one, and ignores it by default
            signal.signal(signal.SIGIO, lambda *_: os.killpg(0, signal.SIGKILL))
        self.tie(os.getpgrp())
        fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_ASYNC)

    def tie(self, group: int) -> None:
        """Makes this the group of processes that will be killed, in place of the one before."""
        fcntl.fcntl(self.descriptor, fcntl.F_SETOWN, -group)
