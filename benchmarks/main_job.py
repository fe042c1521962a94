"""Times `catsweep launch cluster.yaml` into an empty storage, then again, and measures its memory. Needs Linux.

    python benchmarks/main_job.py

The second launch finds every run stored, so it trains nothing and starts no Ray. Memory is the peak proportional set
size of all of the first launch's processes. It and the time to the first table are sampled once a second.
"""

import os
import sys
import tempfile
from pathlib import Path

from measuring import Measured, measure


def launch(storage: str) -> tuple[Measured, float]:
    """With the seconds to its first table."""
    command = [Path(sys.executable).with_name("catsweep"), "launch", Path(__file__).parents[1] / "cluster.yaml"]
    tables, printed_by = Path(storage, "tables.md"), []

    def look(seconds: float) -> None:
        if tables.stat().st_size:
            printed_by.append(seconds)

    with tables.open("w") as output:
        return measure([*command, "--storage", storage], output, on_sample=look), printed_by[0]


def main() -> None:
    with tempfile.TemporaryDirectory() as storage:
        (first, table), (second, _) = launch(storage), launch(storage)
        print(Path(storage, "tables.md").read_text(encoding="utf-8"))
    print(f"{len(os.sched_getaffinity(0))} cores")
    print(f"first launch   {first.seconds:.1f} s, first table after {table:.1f} s, {first.bytes / 1e9:.2f} GB")
    print(f"second launch  {second.seconds:.1f} s, {first.seconds / second.seconds:.0f}× faster")


if __name__ == "__main__":
    main()
