"""Functions that state their epochs, from the launch to the tables."""

import math

import pandas as pd
import pytest
from ray import tune  # noqa: F401  the stand-in cluster has a Tune session only once this is imported

from catsweep.analysis import load, load_table
from catsweep.analysis.store import History, Storage
from catsweep.orchestrator import launch

pytestmark = pytest.mark.usefixtures("cluster")

QUARTERS = """
    def train(config):
        for step in range(1, 15):
            yield {"epoch": step / config["per_epoch"], "score": min(step, 10) / 10}
"""
REACHED = "trainable: f.py:train\nseeds: 2\ntables: [{reached: {solved: {score: {min: 1}}}}]\n"


def history(sweep="s"):
    return pd.read_parquet(f"results/{sweep}/default/history.parquet")


def test_fractions_reach_the_exports_and_tables_and_whole_epochs_beside_them_stay_integers(write, cli):
    write("f.py", QUARTERS)
    write("whole.yaml", REACHED + "params: {per_epoch: 1}"), write("s.yaml", REACHED + "grid: {per_epoch: [4, 1]}")
    launch("s.yaml")
    assert launch("whole.yaml").trained == 0
    assert load("results", "s")["epoch"].tolist() == [3.5, 3.5, 14, 14]
    assert history()["epoch"].tolist()[:14] == [step / 4 for step in range(1, 15)]
    assert sorted(load_table("results", "s")["mean"]) == [2.5, 10]
    assert "**2.5 ± 0**" in cli("report", "results", "--sweep", "s").stdout
    assert load("results", "whole")["epoch"].dtype == history("whole")["epoch"].dtype == "int64"


@pytest.mark.parametrize("resumes", [False, True])
def test_a_search_compares_whole_evaluations_and_a_survivor_has_a_grids_history(write, resumes):
    code = f"""
        import os
        def train(config):
            for half in range(len(os.listdir()) + 1, 13):
                yield {{"epoch": half / 2, "val": -config["x"]}}  # early in the epoch, the order is the opposite
                yield {{"epoch": half / 2, "val": config["x"] + 1 / half}}
                if {resumes}:
                    open(str(half), "w").close()
                yield {{"epoch": half / 2, "train": half}}
    """
    search = "{space: {x: [1, 2, 3, 4]}, minimize: val, trials: 4, pruner: {min_epochs: 2, factor: 2}}"
    write("f.py", code)
    launch(write("s.yaml", f"trainable: f.py:train\nparams: {{epochs: 6}}\nsearch: {search}"))
    runs = load("results", "s").query("phase == 'search'").sort_values("params_x")
    expected = [[6, 1 + 1 / 12, 12], [4, 2 + 1 / 8, 8], [2, 3.25, 4], [2, 4.25, 4]]
    assert runs[["epoch", "metrics_val", "metrics_train"]].values.tolist() == expected
    own = history().query(f"run_id == '{runs['run_id'].iloc[0]}'")
    assert own[["epoch", "metrics_val", "metrics_train"]].values.tolist() == [
        [half / 2, 1 + 1 / half, half] for half in range(1, 13)
    ]


def test_runs_that_were_counted_by_reports_are_kept_named_and_timed_as_they_stated(write, cli):
    write("f.py", QUARTERS), write("s.yaml", REACHED.replace("seeds: 2", "seeds: 3") + "params: {per_epoch: 4}")
    assert "earlier catsweep" not in cli("launch", "s.yaml").stderr + cli("launch", "s.yaml").stderr
    storage, run_ids = Storage("results", histories=True), load("results", "s")["run_id"].tolist()
    counted, misjudged, _ = map(storage.records(run_ids).get, run_ids)
    by_reports = History.of((n, metrics) for n, (_, metrics) in enumerate(counted.history, 1))
    no_loss = History.of([(1, {"score": 1, "glossary_f1": math.nan})])
    storage.add_records(
        [
            counted._replace(generation=1, epoch=14, history=by_reports),
            misjudged._replace(generation=1, status="diverged", epoch=1, history=no_loss, metrics=no_loss.at(1)),
        ]
    )
    warned = cli("launch", "s.yaml").stderr
    assert f"counted each report of 1 stored run ({counted.run_id})" in warned and "--only s --rerun" in warned
    assert f"marked 1 stored run ({misjudged.run_id}) as diverged" in warned
    assert load("results", "s")["epoch"].tolist() == [14, 1, 3.5]
    assert load_table("results", "s")["mean"].tolist() == [2.5]


SAVES = {
    "a checkpoint": """
        import os, pathlib, tempfile
        from ray import tune
        def train(config):
            saved = tune.get_checkpoint()
            for epoch in range(int(os.listdir(saved.path)[0]) + 1 if saved else 1, 5):
                with tempfile.TemporaryDirectory() as folder:
                    pathlib.Path(folder, str(epoch)).touch()
                    for step in range(2):
                        checkpoint = tune.Checkpoint(folder) if step else None
                        tune.report({"epoch": epoch, "train": step}, checkpoint=checkpoint)
                tune.report({"epoch": epoch, "val": abs(epoch - 3) / (epoch != int(os.environ["BREAK_AT"]))})
    """,
    "its own files": """
        import os
        def train(config):
            for epoch in range(len(os.listdir()) + 1, 5):
                open(str(epoch), "w").close()
                yield {"epoch": epoch, "train": 1}
                yield {"epoch": epoch, "val": abs(epoch - 3) / (epoch != int(os.environ["BREAK_AT"]))}
    """,
}


@pytest.mark.parametrize("saves", SAVES)
@pytest.mark.parametrize("epoch", ["1", "3"])
def test_a_function_that_resumes_past_a_validation_that_it_never_reported_starts_over(write, monkeypatch, saves, epoch):
    write("f.py", SAVES[saves]), write("s.yaml", "trainable: f.py:train\nselect: {minimize: val}")
    monkeypatch.setenv("BREAK_AT", epoch)
    assert launch("s.yaml").failed == 1
    monkeypatch.setenv("BREAK_AT", "0")
    launch("s.yaml")
    assert (history()["metrics_val"].tolist(), load("results", "s")["epoch"].tolist()) == ([2, 1, 0, 1], [3])
