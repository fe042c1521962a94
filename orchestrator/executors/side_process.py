"""Runs a function of catsweep's in a new Python, which takes along whatever that starts or breaks."""

import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

#: A process that is stuck in a driver may outlast even SIGKILL.
EXIT_SECONDS = 2.0


class SideProcess:
    """Starts the generator function `task`, given as MODULE:NAME. Its arguments and what it yields pass as JSON."""

    def __init__(self, task: str, *arguments: object, seconds: int, environment: Mapping[str, str]) -> None:
        self.seconds, self.deadline = seconds, time.monotonic() + seconds
        self.yielded, self.printed = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
        call = f"serve({task!a}, {json.dumps(arguments)!a}, {self.yielded.fileno()}, {seconds})"
        code = f"import sys; sys.path[:] = {list(map(str, sys.path))!a}; from {__name__} import serve; {call}"
        self.process = subprocess.Popen(
            [sys.executable, "-c", code],
            stdin=subprocess.DEVNULL,
            stdout=self.printed,
            stderr=self.printed,
            env={**os.environ, "OMP_NUM_THREADS": "1", **environment},
            pass_fds=[self.yielded.fileno()],
            start_new_session=True,  # or Ctrl-C would look like a failure of its task
        )

    def wait(self, seconds: float) -> bool:
        """Waits up to so long, and returns whether the process has ended or its time is up."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(max(0.0, min(seconds, self.deadline - time.monotonic())))
        return self.process.returncode is not None or time.monotonic() >= self.deadline

    def result(self) -> tuple[list[Any], str | None]:
        """Waits for the end. It returns what the task has yielded, and why that was cut short, if it was."""
        self.wait(self.seconds)
        status = self.process.returncode
        for file in (self.yielded, self.printed):
            file.seek(0)
        values = [json.loads(line) for line in self.yielded if line.endswith(b"\n")]
        last_words = self.printed.read().decode(errors="replace").strip().splitlines()[-1:]
        self.close()
        if status is None or status == -signal.SIGALRM:
            return values, f"didn't end in {self.seconds} s"
        how = f"got the signal {-status} ({signal.strsignal(-status)})" if status < 0 else "failed"
        return values, ": ".join([how, *last_words]) if status else None

    def close(self) -> None:
        """Ends the process, and all that it has started."""
        if self.yielded.closed:
            return
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(EXIT_SECONDS)
        self.yielded.close()
        self.printed.close()


def serve(task: str, arguments: str, descriptor: int, seconds: int) -> None:
    """The new process's side. The alarm ends it even if its parent has been killed."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.alarm(seconds)
    module, _, name = task.partition(":")
    with open(descriptor, "w") as yielded:
        for value in getattr(importlib.import_module(module), name)(*json.loads(arguments)):
            print(json.dumps(value), file=yielded, flush=True)
    os._exit(0)  # unloading torch takes a while
