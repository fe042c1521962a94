"""Times `catsweep launch cluster.yaml` into an empty storage, then again, and measures its memory. Needs Linux.

    python benchmarks/main_job.py

Memory is the peak, sampled twice a second, of the proportional set sizes of the launch and all its descendants.
"""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path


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


def measure(storage: str) -> tuple[float, float, int]:
    """Seconds to the end and to the first table, and peak bytes."""
    command = [Path(sys.executable).with_name("catsweep"), "launch", Path(__file__).parents[1] / "cluster.yaml"]
    start, first_table, peak = time.perf_counter(), 0.0, 0
    tables = Path(storage, "tables.md")
    with tables.open("w") as output, subprocess.Popen([*command, "--storage", storage], stdout=output) as launch:
        while launch.returncode is None:
            peak = max(peak, bytes_used(launch.pid))
            with contextlib.suppress(subprocess.TimeoutExpired):
                launch.wait(0.5)
            if tables.stat().st_size and not first_table:
                first_table = time.perf_counter() - start
    if launch.returncode:
        raise SystemExit(f"the launch ended with status {launch.returncode}")
    return time.perf_counter() - start, first_table, peak


def main() -> None:
    with tempfile.TemporaryDirectory() as storage:
        (first, table, memory), (second, _, _) = measure(storage), measure(storage)
        print(Path(storage, "tables.md").read_text(encoding="utf-8"))
    print(f"{len(os.sched_getaffinity(0))} cores")
    print(f"first launch   {first:.1f} s, first table after {table:.1f} s, {memory / 1e9:.2f} GB")
    print(f"second launch  {second:.1f} s, {first / second:.0f}× faster")


if __name__ == "__main__":
    main()
