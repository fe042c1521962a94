"""A function that returns a large array, and the measure of a worker's memory, for `memory.py`."""

import os
import time
from pathlib import Path
from typing import Any

import numpy as np
from measuring import bytes_used


def worker_memory() -> dict[str, float]:
    """The memory of the Ray worker that this process is or descends from, with all of its descendants."""
    process = os.getpid()
    while not Path(f"/proc/{process}/cmdline").read_bytes().startswith(b"ray::"):
        process = int(Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[1])
    return {"bytes": bytes_used(process), "time": time.monotonic()}


def train(config: dict[str, Any]) -> dict[str, Any]:
    return worker_memory() | {"array": np.ones(50_000_000, np.uint8)}
