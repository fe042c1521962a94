"""Runs a workload as one whole command, under catsweep or a baseline."""

import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from measuring import Measured, measure
from workloads import Workload

from catsweep.orchestrator.lookup import find
from catsweep.search_spaces.cluster import read_request
from catsweep.search_spaces.identity import run_id


@dataclass(frozen=True)
class Baseline:
    name: str
    at_once: int = 1
    tune: bool = True
    graph: bool = False
    #: With the engine's malloc settings and oneDNN on a CPU, and its bfloat16 on a GPU.
    tuned: bool = False


@dataclass(frozen=True)
class Timing:
    command: Measured
    #: For the whole workload. Steady time has steps and evaluations; whole time also has start-up, set-up and exit.
    steady: float
    whole: float
    #: Whether those two are scaled up from a part of the workload.
    scaled: bool
    #: By run id, at the last epoch that every contender trains.
    losses: dict[str, float]


class Race:
    """A workload, written as a sweep file into `folder`."""

    def __init__(self, workload: Workload, folder: Path, gpu: bool) -> None:
        self.workload, self.folder, self.gpu = workload, folder, gpu
        self.file = folder / "speed.yaml"
        self.file.write_text(json.dumps(workload.sweep | {"name": "speed"}))
        sweep = read_request(str(self.file), find).sweeps[0]
        self.profile = sweep.profile
        self.runs = {run_id(p.config_id, s): {"params": p.params, "seed": s} for p in sweep.points for s in sweep.seeds}
        params = sweep.points[0].params
        self.epochs = params.get("epochs", 1)
        examples = params.get("train_examples") or params.get("train_scenes", 0)
        self.steps = len(self.runs) * self.epochs * math.ceil(examples / params.get("batch_size", 1))

    def baseline(self, baseline: Baseline) -> Timing:
        sampled = self.workload.sampled_epochs
        count = baseline.at_once if sampled else None if baseline.tune else self.workload.plain_runs
        names, epochs = list(self.runs)[:count], sampled or self.epochs
        job, results = self.folder / "job.json", self.folder / "results.json"
        work = {"trainable": self.workload.trainable, "runs": [self.runs[name] for name in names], "epochs": epochs}
        start_line = tempfile.mkdtemp(dir=self.folder) if sampled else None
        job.write_text(json.dumps(vars(baseline) | work | {"gpu": self.gpu, "start_line": start_line}))
        path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
        command = self._measure([sys.executable, "-m", "baselines", job, results], PYTHONPATH=path)
        losses, seconds = zip(*json.loads(results.read_text()), strict=True)
        steady = sum(seconds) / min(baseline.at_once, len(names))
        scale = len(self.runs) * self.epochs / (len(names) * epochs)
        whole = command.seconds + steady * (scale - 1)
        return Timing(command, steady * scale, whole, scale > 1, dict(zip(names, losses, strict=True)))

    def catsweep(self, turn: int, cores: int, isolate: bool = True) -> Timing:
        """Into an empty storage, and with nothing compiled yet."""
        storage = self.folder / f"storage{turn}{isolate}"
        launch = [sys.executable, "-c", "from catsweep.orchestrator.cli import main; main()", "launch", self.file]
        empty = dict.fromkeys(["XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR"], str(self.folder / f"cache{turn}{isolate}"))
        command = self._measure([*launch, "--storage", storage, "--set", f"isolate={json.dumps(isolate)}"], **empty)
        runs, history = (
            pd.read_parquet(storage / "speed" / self.profile / f"{n}.parquet") for n in ("runs", "history")
        )
        steady = (runs.seconds - runs.setup_seconds).sum() / (1 if self.gpu else min(cores, len(runs)))
        last = history[history.epoch == (self.workload.sampled_epochs or self.epochs)]
        self.modes = sorted({*runs["mode"], *runs["precision"].dropna()})
        losses = dict(zip(last.run_id, last.metrics_train_loss, strict=True))
        return Timing(command, steady, command.seconds, False, losses)

    def _measure(self, command: Sequence[str | Path], **variables: str) -> Measured:
        first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        environment = os.environ | variables | {"CUDA_VISIBLE_DEVICES": first_gpu if self.gpu else ""}
        with (self.folder / "log").open("w+") as log:
            try:
                return measure(command, log, log, environment=environment, gpu=self.gpu)
            except subprocess.CalledProcessError as error:
                log.seek(0)
                raise SystemExit(f"{log.read()}\n{error}") from None
