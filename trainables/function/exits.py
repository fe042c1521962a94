"""Tells a script's ordinary `sys.exit(0)` from an exit that cut its training short."""

import signal
import traceback

_REQUESTS_TO_END = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


class ExitError(Exception):
    """A function left by `sys.exit` before it was done."""


def check_exit(leaving: SystemExit) -> None:
    """Raises ExitError unless the status is 0, and no handler of a request to end gave it."""
    if not (leaving.code is None or (isinstance(leaving.code, int) and leaving.code == 0)):
        raise ExitError(f"the function called sys.exit({leaving.code!r})") from leaving
    running = {frame.f_code for frame, _ in traceback.walk_tb(leaving.__traceback__)}
    for request in _REQUESTS_TO_END:
        if getattr(signal.getsignal(request), "__code__", None) in running:
            raise ExitError("the function's signal handler called sys.exit before training had ended") from leaving
