"""The sweeps in examples/, by the installed command."""

import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from commands import catsweep

from catsweep.analysis import load, load_table

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(
        shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("results"))
    )
    result = catsweep("launch", "cluster.yaml", "--no-ray")
    assert result.returncode == 0, result.stderr
    digits = load("results", "digits").groupby(["params_C", "params_gamma"])["metrics_test_accuracy"].mean()
    assert digits.idxmax() == (10, 0.1) and digits.max() > 0.95
    assert load("results", "modular_addition")["mode"].str.startswith("packed").all()
    history = pd.read_parquet("results/modular_addition/default/history.parquet")
    assert set(history["metrics_step"]) == set(range(50, 1201, 50))
    decayed = history[
        history["run_id"].isin(load("results", "modular_addition").query("params_weight_decay == 1").run_id)
    ]
    firsts = decayed.query("metrics_test_accuracy >= 0.99").groupby("run_id")["metrics_step"].min()
    table = (
        load_table("results", "modular_addition").query("metric == 'generalizes at'").set_index("params_weight_decay")
    )
    assert len(firsts) > 1 and table["mean"][1] == firsts.mean() and table["never"][1] == 4 - len(firsts)
    assert re.search(r"\| 0\.0 .* never \(seeds 0, 1, 2, 3\) \|", result.stdout)
    spirals = load("results", "spirals").groupby("params_lr")["metrics_test_accuracy"].mean()
    assert spirals.max() > 0.95
