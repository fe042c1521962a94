"""A function that returns a large array, and the measure of a worker's memory, for `memory.py`."""

import os
import time
from pathlib import Path
from typing import Any

import numpy as np
from measuring import bytes_used, family


def worker_memory() -> dict[str, float]:
    """The memory of the launch's one busy Ray worker and of its runner. A pack's runner doesn't descend from it."""
    launch = own = os.getpid()
    while b"memory.py" not in _command(launch):
        launch = int(Path(f"/proc/{launch}/stat").read_text().rpartition(")")[2].split()[1])
    worker = next(process for process in family(launch) if _command(process).startswith(b"ray::ImplicitFunc"))
    return {"bytes": bytes_used(worker) + (0 if own in family(worker) else bytes_used(own)), "time": time.monotonic()}


def _command(process: int) -> bytes:
    return Path(f"/proc/{process}/cmdline").read_bytes()


def train(config: dict[str, Any]) -> dict[str, Any]:
    return worker_memory() | {"array": np.ones(50_000_000, np.uint8)}
