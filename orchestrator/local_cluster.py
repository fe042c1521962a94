"""Starts Ray Tune on this machine, in a process of its own.

There its environment can be set before Ray is imported, all that it prints can go to a log, and the launch keeps its
own signals and terminal. A notebook's own Ray is left alone too.
"""

import multiprocessing
import os
import shutil
import signal
import site
import subprocess
import sys
import tempfile
from collections import deque
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from .messages import Devices, Job, LaunchError, Message

USER_HOME = "CATSWEEP_USER_HOME"
STOP_SECONDS = 10


def usable_devices(cpus: int, gpus: int) -> Devices:
    """Ray counts every core of the machine, even under taskset or Slurm, and counts an Apple chip as a GPU."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else cpus
    gpus = 0 if sys.platform == "darwin" else gpus
    return Devices(max(1, min(cpus, allowed)), gpus, torch_has_cuda=not version("torch").endswith("+cpu"))


def likely_devices() -> Devices:
    """What Ray would find, without starting it."""
    gpus = len(list(Path("/dev").glob("nvidia[0-9]*")))
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        gpus = min(gpus, len([name for name in visible.split(",") if name.strip() not in ("", "-1")]))
    return usable_devices(os.cpu_count() or 1, gpus)


def _environment(scratch: Path) -> dict[str, str]:
    # Ray asks cloud metadata servers about the machine unless HOME holds this file. Trials get the real HOME back.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
    python_path = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return {
        **os.environ,
        USER_HOME: str(Path.home()),
        "HOME": str(scratch),
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, python_path)),
        "PYTHONUNBUFFERED": "1",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # listen on loopback only
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_DEDUP_LOGS": "0",
        "RAY_COLOR_PREFIX": "0",
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
        "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    }


class LocalCluster:
    """Ray runs while this is entered. If the launch is killed, the socket closes, and Ray stops by itself."""

    def __init__(self, log: Path) -> None:
        self.log = log
        self.arrived: deque[Message] = deque()

    def __enter__(self) -> Self:
        # Ray's sockets lie below this folder, and a socket's path must stay near 100 bytes.
        base = tempfile.gettempdir()
        self.scratch = Path(tempfile.mkdtemp(prefix="catsweep-", dir=base if len(os.fsencode(base)) <= 16 else "/tmp"))
        self.link, theirs = multiprocessing.Pipe()
        with theirs, self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.tune_process", str(theirs.fileno()), str(self.scratch)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.scratch,
                env=_environment(self.scratch),
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        return self

    def devices(self) -> Devices:
        """Waits for Ray to start. Call it once, first."""
        return self._receive()

    def submit(self, job: Job) -> None:
        with suppress(ConnectionError):  # `receive` reports a Ray that has gone
            self.link.send(job)

    def receive(self, timeout: float) -> Message | None:
        if not self.arrived and self.link.poll(timeout):
            self.arrived += self._receive()
        return self.arrived.popleft() if self.arrived else None

    def _receive(self) -> Any:
        try:
            return self.link.recv()
        except (EOFError, ConnectionError):
            raise LaunchError(f"Ray stopped unexpectedly. Its last words are in {self.log}") from None

    def __exit__(self, *error: object) -> None:
        self.link.close()
        try:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(STOP_SECONDS)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            shutil.rmtree(self.scratch, ignore_errors=True)
