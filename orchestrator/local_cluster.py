"""Ray Tune on this machine."""

import os
import sys
from collections import deque
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from .messages import Devices, Job, LaunchError, Message
from .ray_process import RayProcess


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


class LocalCluster:
    """Ray runs while this is entered. If the launch is killed, the socket closes, and Ray stops by itself."""

    def __init__(self, log: Path) -> None:
        self.log = log
        self.arrived: deque[Message] = deque()

    def __enter__(self) -> Self:
        self.process = RayProcess(self.log)
        self.link = self.process.link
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
        self.process.stop()
