"""Measures what it costs to store each run's state for training longer, beside its weights.

    python benchmarks/states.py [--rounds 5]

Launches without Ray take turns with `keep: weights` and `keep: all`. Both models use Adam, whose
moments are part of the state. The time's ratio is the median over the rounds.
"""

import argparse
import io
import logging
import statistics
import tempfile
import time
from contextlib import redirect_stdout
from importlib.resources import files
from pathlib import Path
from typing import Any

from catsweep.orchestrator import launch

SWEEPS: dict[str, dict[str, Any]] = {
    "the starter, 30 runs": {
        "seeds": 10,
        "grid": {"lr": [1e-3, 3e-3, 1e-2]},
        "params": {"epochs": 40, "eval_every": 5},
    },
    "CatLPN's networks at the paper's size, 8 short runs": {
        "trainable": "catlpn",
        "seeds": 8,
        "params": {"epochs": 3, "train_examples": 5000, "eval_examples": 100},
    },
}


def measure(sweep: dict[str, Any], keep: str) -> tuple[float, int, int]:
    """Returns the seconds of a launch, and the bytes of its weights and of its states."""
    with tempfile.TemporaryDirectory() as storage, redirect_stdout(io.StringIO()):
        start = time.perf_counter()
        assert not launch(sweep | {"keep": keep}, storage=storage, no_ray=True).failed
        seconds = time.perf_counter() - start
        weights, states = (sum(p.stat().st_size for p in Path(storage).glob(f"{f}/*")) for f in ("_weights", "_states"))
    return seconds, weights, states


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    logging.getLogger("catsweep").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.py")
        model.write_text(files("catsweep.orchestrator.cli").joinpath("starter/model.py.in").read_text())
        for name, keys in SWEEPS.items():
            sweep = {"trainable": f"{model}:Model", **keys}
            _, weights, states = measure(sweep, "all")  # the first launch pays for the imports
            ratios = [measure(sweep, "all")[0] / measure(sweep, "weights")[0] for _ in range(rounds)]
            times = f"{statistics.median(ratios):.2f}× the time ({min(ratios):.2f} to {max(ratios):.2f})"
            print(
                f"{name}: weights {weights / 1e6:.2f} MB, states {states / weights:.1f}× as much, {times}", flush=True
            )


if __name__ == "__main__":
    main()
