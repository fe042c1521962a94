"""Searches by the installed command, on real Ray."""

import os
import subprocess
import time
from pathlib import Path

import pandas as pd
import pytest
from commands import CATSWEEP

from catsweep.analysis import load

pytestmark = pytest.mark.ray


def catsweep(*arguments):
    result = subprocess.run([CATSWEEP, *arguments], capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.slow
@pytest.mark.thorough
def test_a_search_that_is_killed_and_launched_again_ends_with_exactly_its_trials(write, tmp_path):
    model = """
        import os, time
        from packs import Toy
        class Model(Toy):
            def evaluate(self, data, config):
                time.sleep(float(os.environ.get("DAWDLE", 0)))
                return super().evaluate(data, config)
    """
    write("m.py", model), write("packs.py", (Path(__file__).parents[2] / "packs.py").read_text())
    sweep = """
        trainable: m.py:Model
        seeds: 2
        params: {epochs: 9}
        search:
          space: {lr: {low: 1e-4, high: 1e-1, log: true}}
          minimize: error
          trials: 12
          pruner: {min_epochs: 1}
          confirm: {top: 1, seeds: 2}
    """
    write("s.yaml", sweep)
    with subprocess.Popen(["env", "DAWDLE=0.3", CATSWEEP, "launch", "s.yaml"], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(tmp_path.glob("results/_searches/*/rungs/3/*.parquet")):
            time.sleep(0.05)
        process.kill()
    before = load("results", "s")
    assert "pending" in set(before["status"])
    assert "12 proposed so far" in catsweep("launch", "s.yaml").stderr
    history = pd.read_parquet("results/s/default/search.parquet")
    assert (len(history), history["params_lr"].nunique(), history["best"].sum()) == (12, 12, 1)
    assert history["pruned_at"].fillna(9).value_counts().to_dict() == {1: 8, 3: 2, 9: 2}
    assert set(before["config_id"]) <= set(history["config_id"])


@pytest.mark.slow
def test_functions_are_pruned_waited_for_and_cut_off(write, tmp_path):
    tuned = """
        from ray import tune
        def train(config):
            for epoch in range(4):
                tune.report({"loss": config["x"]})
    """
    space = "space: {x: {low: 0.0, high: 1.0}}, minimize: loss"
    write("tuned.py", tuned)
    write("tuned.yaml", f"trainable: tuned.py:train\nsearch: {{{space}, trials: 6, pruner: {{min_epochs: 2}}}}")
    write("f.py", "import time\ndef train(c):\n    time.sleep(c['x'])\n    return {'loss': 0}")
    write("rounds.yaml", f"trainable: f.py:train\nsearch: {{{space}, trials: 12, repeatable: true, batch: 2}}")
    write("cluster.yaml", "sweeps: [tuned.yaml, rounds.yaml]")
    catsweep("launch", "cluster.yaml")
    assert load("results", "tuned").groupby(["status", "epoch"]).size().to_dict() == {("done", 4): 2, ("pruned", 2): 4}
    assert load("results", "rounds")["status"].tolist() == ["done"] * 12

    write("slow.yaml", "trainable: f.py:train\ngrid: {x: [10000, 20000]}")
    assert "time limit was reached" in catsweep("launch", "slow.yaml", "--time-limit", "12s").stderr
    assert pd.read_parquet("results/slow/default/runs.parquet")["status"].tolist() == ["pending"] * 2


@pytest.mark.slow
@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")
def test_workers_outlast_the_waits_between_rounds(write, monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 2}')
    # A run's parent is the runner of its worker, and ends with that worker.
    write("f.py", "import os, time\ndef train(c):\n    time.sleep(c['x'])\n    return {'loss': 0, 'pid': os.getppid()}")
    search = "space: {x: {low: 0.1, high: 0.5}}, minimize: loss, trials: 10, repeatable: true, batch: 2"
    write("s.yaml", f"trainable: f.py:train\nseeds: 1\nsearch: {{{search}}}")
    catsweep("launch", "s.yaml")
    assert load("results", "s")["metrics_pid"].nunique() == 2
