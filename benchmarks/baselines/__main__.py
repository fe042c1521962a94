"""Trains the runs of a JSON file under one baseline, and writes their losses and times to another."""

import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import instant


def evaluations(job: dict[str, Any], run: dict[str, Any]) -> Iterator[dict[str, float]]:
    if job["trainable"] == "instant":
        yield instant.train(run["params"] | {"seed": run["seed"]}) | {"epoch": 1, "seconds": 0.0}
        return

    import torch

    from catsweep.trainables.engine.device import claim_device, cpu_settings

    from .training import Run

    torch.set_flush_denormal(True)
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    device, threads = torch.device("cuda" if job["gpu"] else "cpu"), torch.get_num_threads()
    tuned_cpu, bf16 = job["tuned"] and not job["gpu"], job["tuned"] and job["gpu"]
    if tuned_cpu:
        claim_device(gpu=False)
    with cpu_settings(threads, onednn=tuned_cpu):
        training = Run(job["trainable"], run["params"], run["seed"], device, job["graph"], bf16)
        if job["start_line"]:
            training.evaluate()  # a sample is scaled up, so it must hold nothing that happens only once
            wait_for_all(Path(job["start_line"]), job["at_once"])
        yield from training.evaluations(job["epochs"])


def wait_for_all(folder: Path, count: int) -> None:
    """Short samples share the device only if they start together."""
    (folder / str(os.getpid())).touch()
    deadline = time.monotonic() + 600
    while len(list(folder.iterdir())) < count:
        if time.monotonic() > deadline:
            raise TimeoutError(f"{count} trials could not all start")
        time.sleep(0.01)


def under_tune(job: dict[str, Any], runs: list[dict[str, Any]], scratch: str) -> list[dict[str, float]]:
    # The first three keep Ray from contacting anything; the others spare Tune work that a sweep can do without.
    Path(scratch, "ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ.update(HOME=scratch, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    os.environ.update(TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1", TUNE_GLOBAL_CHECKPOINT_S="1000000")
    import ray
    from ray import tune

    def trial(config: dict[str, Any]) -> None:
        for metrics in evaluations(job, config["run"]):
            tune.report(metrics)

    ray.init(num_cpus=job["at_once"], include_dashboard=False, object_store_memory=200 * 2**20, _temp_dir=scratch)
    resources = {
        "cpu": max(1, job["at_once"] // len(runs)),
        "gpu": int(1000 / job["at_once"]) / 1000 if job["gpu"] else 0,
    }
    results = tune.Tuner(
        tune.with_resources(trial, resources),
        param_space={"run": tune.grid_search(runs)},
        tune_config=tune.TuneConfig(reuse_actors=True, trial_dirname_creator=lambda trial: trial.trial_id),
        run_config=tune.RunConfig(storage_path=scratch, verbose=0),
    ).fit()
    if results.errors:
        raise results.errors[0]
    by_run = {json.dumps(result.config["run"], sort_keys=True): result.metrics for result in results}
    ray.shutdown()
    return [by_run[json.dumps(run, sort_keys=True)] for run in runs]


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_text())
    runs = job.pop("runs")
    if job["tune"]:
        with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch:
            last = under_tune(job, runs, scratch)
    else:
        last = [list(evaluations(job, run))[-1] for run in runs]
    Path(sys.argv[2]).write_text(json.dumps([[metrics["train_loss"], metrics["seconds"]] for metrics in last]))


if __name__ == "__main__":
    main()
