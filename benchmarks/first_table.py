"""Times `catsweep launch` of the starter, up to its first table, against a plain script that trains the same 30 runs.

    python benchmarks/first_table.py [--rounds 3]

Each contender is a whole command with an empty storage, and they take turns. A first round, which doesn't count, fills
a cache of Python's bytecode, as an install does, and catsweep's cache of compiled code. One contender lacks the second,
as a machine's very first launch does. The plain script runs with PyTorch's default threads and with one thread, and
the ratio is to the faster of the two in each round. The table has the medians over the rounds. The plain script is
plain_starter.py.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

CATSWEEP = str(Path(sys.executable).with_name("catsweep"))
PLAIN = sys.executable, str(Path(__file__).with_name("plain_starter.py").absolute())
CONTENDERS: dict[str, tuple[Sequence[str], dict[str, str]]] = {
    "plain script": (PLAIN, {}),
    "plain script, one thread": (PLAIN, {"OMP_NUM_THREADS": "1"}),
    "catsweep launch": ((CATSWEEP, "launch", "cluster.yaml"), {}),
    "the same, with no compiled code cached": ((CATSWEEP, "launch", "cluster.yaml"), {"XDG_CACHE_HOME": "{}/empty"}),
    "catsweep launch --no-ray": ((CATSWEEP, "launch", "cluster.yaml", "--no-ray"), {}),
}


def seconds_to_table(command: Sequence[str], folder: Path, settings: dict[str, str]) -> tuple[float, float]:
    """Returns the times until the first row of a table, and until the command's end."""
    for name in ("results", "empty"):
        shutil.rmtree(folder / name, ignore_errors=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    environment |= {"PYTHONPYCACHEPREFIX": str(folder / "bytecode"), "PYTHONUNBUFFERED": "1"}
    environment |= {name: value.format(folder) for name, value in ({"XDG_CACHE_HOME": "{}/cache"} | settings).items()}
    start = time.perf_counter()
    with subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        lines = [(time.perf_counter() - start, line) for line in process.stdout or ()]
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{''.join(line for _, line in lines)}")
    return next(seconds for seconds, line in lines if line.startswith("|")), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in CONTENDERS}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        subprocess.run([CATSWEEP, "init"], cwd=folder, check=True, capture_output=True)
        seconds_to_table(CONTENDERS["catsweep launch"][0], folder, {})  # it imports all that the others do
        for _ in range(rounds):
            for name, (command, settings) in CONTENDERS.items():
                times[name].append(seconds_to_table(command, folder, settings))
    plain = [min(pair)[0] for pair in zip(times["plain script"], times["plain script, one thread"], strict=True)]
    print("| contender | first table | as a share of the faster plain script's | whole command |\n|---|--:|--:|--:|")
    for name, measured in times.items():
        tables, ends = zip(*measured, strict=True)
        shares = [ours / theirs for ours, theirs in zip(tables, plain, strict=True)]
        share = f"{statistics.median(shares):.2f} ({min(shares):.2f}–{max(shares):.2f})"
        print(f"| {name} | {statistics.median(tables):.1f} s | {share} | {statistics.median(ends):.1f} s |")


if __name__ == "__main__":
    main()
