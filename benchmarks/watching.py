"""Measures what watching costs a pack: the curves in the storage, and then TensorBoard's files too.

    python benchmarks/watching.py [--models starter catlpn] [--rounds 5] [--scale 1.0]

Each launch trains one pack without Ray, and evaluates it after every epoch. So all of the watching happens in the
process that trains, and its CPU time counts it all, whichever thread does it. The three kinds of launch take turns.
Each ratio is against the launch that passes no evaluations on, and is the median over the rounds. `writer` is the share
of the thread that writes TensorBoard's files, which a busy machine disturbs less than it does a ratio.
"""

import argparse
import io
import logging
import statistics
import tempfile
import time
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any
from unittest.mock import patch

import yaml

from catsweep.analysis import load
from catsweep.analysis.board import Board
from catsweep.orchestrator import launch
from catsweep.orchestrator.worker.news import Outbox

KINDS = ("unwatched", "curves", "curves and TensorBoard")
SWEEPS: dict[str, dict[str, Any]] = {
    "starter": {
        "trainable": "model.py:Model",
        "seeds": 10,
        "grid": {"lr": [1e-3, 3e-3, 1e-2]},
        "params": {"epochs": 400},
    },
    "catlpn": {
        "trainable": "catlpn",
        "seeds": 8,
        "params": {"epochs": 60, "train_examples": 256, "eval_examples": 32, "width": 32},
    },
}


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    writer_seconds: float
    runs: int
    metrics: int


def measure(sweep: Path, kind: str, epochs: int) -> Cost:
    writing, show = [0.0], Board.show

    def timed_show(*arguments: Any) -> set[str]:
        start = time.thread_time()
        shown = show(*arguments)
        writing.append(time.thread_time() - start)
        return shown

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(redirect_stdout(io.StringIO()))
        stack.enter_context(patch.object(Board, "show", timed_show))
        if kind == KINDS[0]:
            stack.enter_context(patch.object(Outbox, "add_evaluations", lambda *_: None))
        overrides = [f"params.epochs={epochs}", "params.eval_every=1", "resources.gpus=0"]
        board = folder / "board" if kind == KINDS[2] else None
        start, cpu_start = time.perf_counter(), time.process_time()
        outcome = launch(sweep, storage=folder / "results", overrides=overrides, no_ray=True, tensorboard=board)
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
        assert not outcome.failed and (board is None or len(list(board.rglob("*tfevents*"))) == outcome.trained)
        metrics = len(load(folder / "results", "sweep").filter(like="metrics_").columns)
    return Cost(seconds, cpu_seconds, sum(writing), outcome.trained, metrics)


def compare(model: str, rounds: int, scale: float, folder: Path) -> None:
    (folder / "model.py").write_text(files("catsweep.orchestrator.cli").joinpath("starter/model.py.in").read_text())
    (sweep := folder / "sweep.yaml").write_text(yaml.safe_dump(SWEEPS[model]))
    epochs = max(2, round(SWEEPS[model]["params"]["epochs"] * scale))
    size = measure(sweep, KINDS[2], 2)  # the first launch pays for the imports
    costs: dict[str, list[Cost]] = {kind: [] for kind in KINDS}
    for turn in range(rounds):
        for kind in (*KINDS[turn % 3 :], *KINDS[: turn % 3]):
            costs[kind].append(measure(sweep, kind, epochs))
    print(f"\n{model}: {size.runs} runs, {size.metrics} metrics at each of {epochs} epochs")
    print(f"{'':24}{'CPU time':>10}{'ratio':>8}{'range':>14}{'wall ratio':>12}{'writer':>8}")
    for kind, own in costs.items():
        pairs = list(zip(own, costs[KINDS[0]], strict=True))
        ratios = [cost.cpu_seconds / base.cpu_seconds for cost, base in pairs]
        wall = statistics.median(cost.seconds / base.seconds for cost, base in pairs)
        writer = statistics.median(cost.writer_seconds / cost.cpu_seconds for cost in own)
        seconds, spread = statistics.median(cost.cpu_seconds for cost in own), f"{min(ratios):.3f}–{max(ratios):.3f}"
        print(
            f"{kind:24}{seconds:8.2f} s{statistics.median(ratios):8.3f}{spread:>14}{wall:12.3f}{writer:8.1%}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=SWEEPS, default=list(SWEEPS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the epochs")
    options = parser.parse_args()
    logging.getLogger("catsweep").setLevel(logging.ERROR)
    for model in options.models:
        with tempfile.TemporaryDirectory() as folder:
            compare(model, options.rounds, options.scale, Path(folder))


if __name__ == "__main__":
    main()
