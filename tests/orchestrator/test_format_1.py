"""A storage of format 1, which every later version must open whole. Never write tests/data/format1 anew."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from ray import tune  # noqa: F401  the stand-in cluster has a Tune session only once this is imported

from catsweep.analysis import load, load_artifacts
from catsweep.orchestrator import launch, load_model
from catsweep.orchestrator.plan.devices import Machine
from catsweep.trainables.engine.epochs import Epochs

FIXTURE = Path(__file__).parents[1] / "data/format1"


@pytest.fixture
def stored(place, tmp_path, monkeypatch):
    """The storage, copied to each back end, with its sweeps in the working folder."""
    for path in (FIXTURE / "storage").rglob("*"):
        if path.is_file():
            place.put(path.relative_to(FIXTURE / "storage").as_posix(), path.read_bytes())
    monkeypatch.chdir(shutil.copytree(FIXTURE, tmp_path / "project", ignore=shutil.ignore_patterns("storage")))
    return place.location


@pytest.mark.slow
def test_its_runs_tables_and_failures_open(stored, cli, monkeypatch):
    monkeypatch.setattr("catsweep.analysis.status.SILENT_SECONDS", 0)
    for sweep in ("plain/grid", "search", "line", "tuned", "catlpn"):
        exported = pd.read_parquet(FIXTURE / "storage" / sweep / "default/runs.parquet")
        pd.testing.assert_frame_equal(load(stored, sweep)[exported.columns], exported)
    grid = load(stored, "plain/grid")
    assert grid["status"].tolist() == ["done"] * 2 + ["diverged"] * 2 + ["failed"] * 2 + ["done"] * 2
    assert grid["metrics_loss"].dropna().tolist() == [103, 104, 101.5, 102.5]
    searched = load(stored, "search").query("phase == 'search'").sort_values("params_x")
    assert searched[["status", "metrics_loss"]].values.tolist() == [["pruned", 102], ["pruned", 101.5], ["done", 100.5]]

    report, status = cli("report", stored), cli("status", stored)
    assert (report.stderr, status.stderr) == ("", "")
    assert "β one" in report.stdout and "103.5 ± 6.4" in report.stdout
    assert "2 runs failed: ZeroDivisionError" in status.stdout and "was last heard from" in status.stdout
    assert "x: 6" in cli("best", stored, "--sweep", "search").stdout


def test_its_weights_and_arrays_load(stored):
    winner = load(stored, "line")["run_id"][0]
    assert load_model(stored, winner).slope.item() == 1 - 0.5**4
    assert load_artifacts(stored, winner)["pair"].tolist() == [1 - 0.5**4, 0.5**4 - 1]
    assert Path(load_model(stored, load(stored, "tuned")["run_id"][0]).path, "step").read_text() == "3"
    run = load(stored, "catlpn")["run_id"][0]
    weights = torch.load(next(FIXTURE.glob(f"storage/_weights/{run}.*")))
    assert all(torch.equal(tensor, weights[name]) for name, tensor in load_model(stored, run).named_parameters())


@pytest.mark.slow
@pytest.mark.parametrize("place", ["folder", pytest.param("s3", marks=pytest.mark.thorough)], indirect=True)
def test_its_runs_are_reused_and_its_checkpoints_resumed(stored, cluster, monkeypatch):
    assert [launch(f"{name}.yaml", storage=stored).trained for name in ("grid", "search", "line")] == [0, 0, 0]
    assert launch("tuned.yaml", storage=stored).trained == 1
    assert load(stored, "tuned")["metrics_start"].tolist() == [0, 2]

    epochs, train_epoch = [], Epochs._train_epoch
    monkeypatch.setattr(Epochs, "_train_epoch", lambda loop, epoch: epochs.append(epoch) or train_epoch(loop, epoch))
    cluster.nodes = [Machine(1)]
    launch("stopped.yaml", storage=stored)
    assert epochs == [3, 4, 5, 6]
    assert load(stored, "stopped")["metrics_slope"].tolist() == [1 - 0.5**6, 1 - 0.75**6]
