"""`score`: new metrics from stored weights."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lives import model
from packs import CATLPN

from catsweep.analysis import load, load_artifacts, load_table
from catsweep.orchestrator import launch, load_model
from catsweep.search_spaces import InputError

pytestmark = pytest.mark.usefixtures("cluster")
FORMAT_1 = Path(__file__).parents[1] / "data/format1"
SWEEP = "trainable: m.py:Model\nseeds: 2\ngrid: {lr: [0.01, 0.03]}\nisolate: false\n"
PROBE = """
def probe(model, data, config):
    weight = model.net[0].weight
    return {"norm": weight.norm() * FACTOR, "rate": config.lr, "rows": len(data.held_out[0]), "first": weight[0]}
"""


@pytest.fixture(autouse=True)
def files(write):
    write("m.py", model())
    write("metrics.py", PROBE + "FACTOR = 1")


def norms(storage="results"):
    return [load_model(storage, run).net[0].weight.norm().item() for run in load(storage, "s")["run_id"]]


def test_a_score_is_added_to_stored_runs_and_edited_without_training(write, place, cluster, cli):
    def scored():
        cluster.jobs.clear()
        assert launch("s.yaml", storage=place.location).trained == 0
        assert not any(job.trainable.packable for job in cluster.jobs)
        return sum(len(job.runs) for job in cluster.jobs)

    launch(write("s.yaml", SWEEP), storage=place.location)
    before = load(place.location, "s")
    write("s.yaml", SWEEP + "score: metrics.py:probe\ntables: {metrics: [val_loss, norm]}")
    assert scored() == 4
    runs = load(place.location, "s")
    pd.testing.assert_frame_equal(runs[before.columns], before)
    assert runs["metrics_norm"].tolist() == norms(place.location)
    assert runs["metrics_rate"].tolist() == runs["params_lr"].tolist() and set(runs["metrics_rows"]) == {20}
    assert sorted(set(runs.columns) - set(before.columns)) == ["metrics_norm", "metrics_rate", "metrics_rows"]
    arrays = load_artifacts(place.location, runs["run_id"][0])
    assert arrays.keys() == {"outputs", "first"}
    assert arrays["first"].tolist() == load_model(place.location, runs["run_id"][0]).net[0].weight[0].tolist()
    table = load_table(place.location, "s").query("metric == 'norm'")
    assert table["mean"].tolist() == pytest.approx(np.reshape(norms(place.location), (2, 2)).mean(1))
    assert b"metrics_norm" in place.files()["s/default/runs.parquet"]

    write("metrics.py", "# a comment\n" + PROBE + "FACTOR = 1")
    assert scored() == 0
    write("metrics.py", PROBE + "FACTOR = 2")
    assert scored() == 4
    assert load(place.location, "s")["metrics_norm"].tolist() == [2 * norm for norm in norms(place.location)]
    assert "4 runs: 4 done" in cli("status", place.location).stdout


@pytest.mark.slow
def test_each_call_is_isolated_and_may_train_a_probe(write):
    code = """
    import torch
    from m import Model
    CALLS = []
    def fitted(model, data, config):
        CALLS.append(isinstance(model, Model))
        x, y = data.held_out
        features, head = model.net[0](x).detach(), torch.nn.Linear(config.width, 1)
        (head(features) - y).square().mean().backward()
        return {"calls": sum(CALLS), "gradient": head.weight.grad.norm()}
    def arrays(model, data, config):
        return {"nan_loss": float("nan"), "zeros": torch.zeros(2)}
    """
    write("more.py", code)
    launch(write("s.yaml", "trainable: m.py:Model\nseeds: 3\nscore: [more.py:fitted, more.py:arrays]"))
    runs = load("results", "s")
    assert runs["metrics_calls"].tolist() == [1, 1, 1] and (runs["metrics_gradient"] > 0).all()
    assert set(runs["status"]) == {"done"} and "zeros" in load_artifacts("results", runs["run_id"][0])


def test_a_rerun_is_scored_again(write, cluster):
    launch(write("s.yaml", SWEEP + "score: metrics.py:probe"))
    cluster.jobs.clear()
    launch("s.yaml", rerun=True)
    assert sum(len(job.runs) for job in cluster.jobs if not job.trainable.packable) == 4


def test_a_score_that_fails_leaves_the_run_done_and_its_weights_kept(write, cli):
    write("metrics.py", "def probe(model, data, config):\n    return {'inverse': 1 / (config.lr - 0.01)}")
    write("s.yaml", SWEEP + "score: metrics.py:probe\nkeep: none")
    result = cli("launch", "s.yaml")
    assert result.exit_code == 1
    assert re.search(r"the score probe of run \w+ \(s, lr=0.01, seed 0\) failed: ZeroDivisionError", result.stderr)
    assert "The score probe has no result for 2 done runs." in result.stdout
    runs = load("results", "s")
    assert set(runs["status"]) == {"done"} and runs["metrics_inverse"].isna().tolist() == [True, True, False, False]
    assert len(list(Path("results/_weights").iterdir())) == 2
    assert "ZeroDivisionError" in cli("logs", "results", runs["run_id"][0]).stdout
    assert "ZeroDivisionError" in cli("status", "results").stdout

    write("metrics.py", "def probe(model, data, config):\n    return {'inverse': 1}")
    result = cli("launch", "s.yaml")
    assert result.exit_code == 0 and "2 done runs kept no weights and can't be scored" in result.stderr


def test_keep_and_best_may_go_by_a_score(write, cli):
    launch(write("s.yaml", SWEEP + "score: metrics.py:probe\nkeep: {maximize: rate}"))
    kept = {path.name[:16] for path in Path("results/_weights").iterdir()}
    assert kept == set(load("results", "s").query("params_lr == 0.03")["run_id"])
    best = cli("best", "results", "--maximize", "rate").stdout
    assert "lr: 0.03" in best


def test_a_search_scores_the_runs_that_are_done(write):
    search = "search: {space: {lr: [0.01, 0.02, 0.03]}, minimize: val_loss, trials: 3, confirm: {seeds: 2},"
    keys = f"score: metrics.py:probe\n{search} pruner: {{min_epochs: 1}}}}"
    launch(write("s.yaml", f"trainable: m.py:Model\nisolate: false\n{keys}"))
    runs = load("results", "s")
    assert runs["status"].tolist().count("done") == 3
    assert (runs["metrics_rate"].notna() == (runs["status"] == "done")).all()


def test_an_edit_of_evaluate_points_to_a_way_that_trains_nothing(write, capsys):
    launch(write("s.yaml", SWEEP))
    helper = "\nimport statistics\ndef spread(x):\n    return statistics.pstdev(x[:, 0].tolist())\n"
    edited = model().replace('"val_loss": (', '"spread": spread(self.net(x)), "val_loss": 2 * (') + helper
    write("m.py", edited.replace("Dropout(0.1)", "Dropout(0.2)"))
    launch("s.yaml", dry_run=True)
    assert "score" not in capsys.readouterr().err
    write("m.py", edited)
    launch("s.yaml", dry_run=True)
    (version,) = re.findall(
        r'only `evaluate` was edited.*`(version: "\w+")` and `score: evaluate`', capsys.readouterr().err
    )

    launch("s.yaml", storage="anew")
    assert launch(write("s.yaml", f"{SWEEP}{version}\nscore: evaluate")).trained == 0
    assert "The score evaluate gives val_loss, in place of" in capsys.readouterr().out
    pd.testing.assert_frame_equal(*(load(s, "s")[["metrics_spread", "metrics_val_loss"]] for s in ("results", "anew")))


@pytest.mark.slow
def test_catlpns_shipped_scores_give_what_training_with_those_settings_does(write):
    params = CATLPN | {"epochs": 2, "eval_every": 2, "eval_examples": 20}
    sweep = f"trainable: catlpn\nisolate: false\nparams: {params}\n"
    launch(write("s.yaml", sweep), storage="anew", overrides=["params.longest_chain=16", "params.refine_steps=200"])
    keys = "score: [catlpn/long_chains, catlpn/test_time_search]\ntables: {metrics: [test_chain_acc_16]}"
    launch(write("s.yaml", sweep + keys))
    scored, trained = (load(storage, "s").filter(like="metrics_") for storage in ("results", "anew"))
    pd.testing.assert_frame_equal(scored, trained, check_like=True)


def test_it_scores_the_weights_of_format_1(write, tmp_path):
    project = shutil.copytree(FORMAT_1, tmp_path / "old")
    write("old/probe.py", "def probe(model, data, config):\n    return {'twice': 2 * model.slope}")
    keys = ["score=old/probe.py:probe", "isolate=false"]
    assert launch(project / "line.yaml", storage=project / "storage", overrides=keys).trained == 0
    assert load(project / "storage", "line")["metrics_twice"][0] == 2 * (1 - 0.5**4)


def test_a_function_is_scored_by_the_files_that_it_left(write, place):
    write("f.py", "def train(config):\n    open('w.txt', 'w').write(str(config['x']))\n    return {'loss': 1}")
    write("g.py", "def read(folder, data, c):\n    return {'y': float((folder / 'w.txt').read_text()) + c['seed']}")
    launch(
        write("s.yaml", "trainable: f.py:train\nseeds: 2\ngrid: {x: [3, 7]}\nscore: g.py:read"), storage=place.location
    )
    assert load(place.location, "s")["metrics_y"].tolist() == [3, 4, 7, 8]


def test_a_report_on_two_storages_has_the_scores_of_both(write):
    write("s.yaml", SWEEP + "score: metrics.py:probe")
    for seed, storage in enumerate("ab"):
        launch("s.yaml", storage=storage, overrides=f"seeds=[{seed}]")
    table = load_table(["a", "b"], "s", metrics="norm")
    assert table["n"].tolist() == [2, 2]
    assert table["mean"].tolist() == pytest.approx(torch.tensor([norms("a"), norms("b")]).mean(0).tolist())


def test_a_score_in_the_models_own_file_gets_a_warning(write, capsys):
    write("m.py", model() + PROBE)
    launch(write("s.yaml", SWEEP + "score: m.py:probe"), dry_run=True)
    assert "an edit to it trains every run again" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("score", "message"),
    [
        ("metrics.py:prob", "s.yaml:5: score: metrics.py has no 'prob'. It defines: probe"),
        ("probe", "'probe' is not a score. Write FILE.py:NAME"),
        ("one.py:probe", "def probe(model, data, config)"),
        ("catlpn/long_chains", "is a score for catlpn, and this sweep trains m:Model"),
        ("[metrics.py:probe, other/metrics.py:probe]", "two scores are named probe"),
    ],
)
def test_a_mistake_is_found_before_training(write, score, message):
    write("one.py", "def probe(model): ...")
    write("other/metrics.py", PROBE)
    with pytest.raises(InputError, match=re.escape(message)):
        launch(write("s.yaml", f"{SWEEP}score: {score}"))
    assert not Path("results").exists()


def test_a_run_that_awaits_its_score_has_no_old_value_and_decides_nothing(write, monkeypatch, capsys):
    code = """
    import os
    def probe(model, data, config):
        assert config.lr < 0.02 or "MENDED" in os.environ
        return {"val_loss": 10 - config.lr}
    """
    write("metrics.py", code)
    write("s.yaml", SWEEP + "score: metrics.py:probe\nkeep: {minimize: val_loss}")
    outcome = launch(write("next.yaml", "trainable: m.py:Model\nparams: {start: {weights_of: s.yaml}}"))
    assert (outcome.failed, outcome.pending) == (2, 1)
    assert load("results", "s")["metrics_val_loss"].isna().tolist() == [False, False, True, True]
    assert len(list(Path("results/_weights").iterdir())) == 4
    monkeypatch.setenv("MENDED", "1")
    assert launch("next.yaml").trained == 1 and "the best config of s: lr=0.03" in capsys.readouterr().err
