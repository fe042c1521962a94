"""Shows how the driver's time grows with the length of a TPE search, whose trials return at once.

    python benchmarks/search_scale.py [--trials 200 2000] [--rounds 3]

The driver's time is the processor time of the launch's own process, which asks the sampler and stores the results. The
runs are in Ray's workers, and don't count. Each launch is a new process. The last column leaves out its imports.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

FUNCTION = """
def train(config):
    return {"loss": (config["x"] - 0.3) ** 2 + (config["y"] - 0.01) ** 2 + (config["kind"] != "b")}
"""
SPACE = "{x: {low: 0.0, high: 1.0}, y: {low: 1.0e-4, high: 1.0, log: true}, kind: [a, b, c]}"
DRIVER = """
import sys, time
sys.modules["sklearn"] = None  # catsweep doesn't need it. Where it is there, Optuna spends seconds on its import.
import pandas, scipy.special, catsweep.orchestrator.api, catsweep.orchestrator.search.work
from catsweep.orchestrator import cli
imported = time.process_time()
try:
    cli.main()
finally:
    print(time.process_time(), time.process_time() - imported)
"""


def driver_seconds(trials: int) -> tuple[float, float]:
    """Returns the time with the imports, and without them."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "f.py").write_text(FUNCTION)
        search = f"{{space: {SPACE}, minimize: loss, trials: {trials}}}"
        Path(folder, "s.yaml").write_text(f"trainable: f.py:train\nsearch: {search}")
        command = [sys.executable, "-c", DRIVER, "launch", "s.yaml"]
        launch = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if launch.returncode or f"trained {trials:,} runs" not in launch.stderr:
        raise SystemExit(launch.stderr)
    whole, rest = launch.stdout.split()[-2:]
    return float(whole), float(rest)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", nargs=2, type=int, default=[200, 2000])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    rounds = [[driver_seconds(trials) for trials in options.trials] for _ in range(options.rounds)]
    print("| trials | the driver's time | without imports |\n|---|--:|--:|")
    for trials, measured in zip(options.trials, zip(*rounds, strict=True), strict=True):
        medians = (statistics.median(seconds) for seconds in zip(*measured, strict=True))
        print(f"| {trials:,} | {' | '.join(f'{median:.1f} s' for median in medians)} |")
    ratios = ([long[i] / short[i] for short, long in rounds] for i in range(2))
    cells = (f"{statistics.median(own):.1f}× ({min(own):.1f}–{max(own):.1f})" for own in ratios)
    print(f"| ratio | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
