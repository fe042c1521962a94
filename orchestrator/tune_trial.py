"""The Ray Tune trainable that runs a job."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ray import tune

from ..trainables.functions import FunctionRun
from .ray_process import USER_HOME, print_to_log
from .spool import Spool
from .trial import run_job

_running: list[tuple[FunctionRun, Path]] = []


def train(config: dict[str, Any]) -> None:
    print_to_log()  # in case Ray has not imported `worker_start`
    os.environ["HOME"] = os.environ[USER_HOME]
    # A user's function reports to its run, so that Tune's own keys and stopping rules never touch its metrics.
    # This precedes the function's import, which may bind the name.
    tune.report = _report_to_run
    Spool(config["spool"]).write(run_job(config["job"], _session))


@contextmanager
def _session(run: FunctionRun, folder: Path) -> Iterator[None]:
    _running.append((run, folder))
    try:
        yield
    finally:
        _running.pop()


def _report_to_run(metrics: dict[str, Any], *, checkpoint: tune.Checkpoint | None = None) -> None:
    run, folder = _running[-1]
    run.report(metrics)
    if checkpoint is not None:
        copy = checkpoint.to_directory(str(folder / ".checkpoint"))  # aside, since the source may be the target
        shutil.rmtree(folder / "checkpoint", ignore_errors=True)
        os.rename(copy, folder / "checkpoint")
