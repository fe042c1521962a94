"""Runs a command, and measures its time and the peak memory of all its processes. Needs Linux."""

import contextlib
import re
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

SAMPLE_SECONDS = 1.0


@dataclass(frozen=True)
class Measured:
    seconds: float
    #: The proportional set sizes of the command and its descendants, and what is in use on the first GPU.
    bytes: int
    gpu_bytes: int


def family(pid: int) -> list[int]:
    children: list[int] = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            children += map(int, listing.read_text().split())
    return [pid, *(member for child in children for member in family(child))]


def bytes_used(root: int) -> int:
    total = 0
    with contextlib.suppress(OSError):  # a process may end at any moment
        for pid in family(root):
            with contextlib.suppress(OSError):
                sizes = re.findall(r"^Pss:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)
                total += 1024 * sum(map(int, sizes))
    return total


def gpu_bytes_used() -> int:
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return 2**20 * int(subprocess.check_output(query, text=True).split()[0])


def measure(
    command: Sequence[str | Path],
    output: IO[str],
    errors: IO[str] | None = None,
    *,
    environment: Mapping[str, str] | None = None,
    gpu: bool = False,
    on_sample: Callable[[float], None] = lambda seconds: None,
) -> Measured:
    start, peak, gpu_peak = time.perf_counter(), 0, 0
    with subprocess.Popen(command, stdout=output, stderr=errors, env=environment) as process:
        while process.returncode is None:
            peak = max(peak, bytes_used(process.pid))
            gpu_peak = max(gpu_peak, gpu_bytes_used()) if gpu else 0
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(SAMPLE_SECONDS)
            on_sample(time.perf_counter() - start)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Measured(time.perf_counter() - start, peak, gpu_peak)
