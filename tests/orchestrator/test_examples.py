"""The sweeps in examples/, by the installed command."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import catsweep
from programs import typeset
from scipy import stats

from catsweep.analysis import load, load_table

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def examples(tmp_path, monkeypatch):
    copy = shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("results"))
    monkeypatch.chdir(copy)


@pytest.mark.slow
def test_the_examples():
    others = (word for name in ("modular_addition", "digits", "spirals") for word in ("--only", name))
    result = catsweep("launch", "cluster.yaml", "--no-ray", *others)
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


def grid_searches():
    """scikit-learn's own search for each cell of methods.yaml, over the folds of all its seeds."""
    from sklearn import datasets, linear_model, model_selection, neighbors, pipeline, preprocessing, svm, tree

    methods = {
        "SVM": (svm.SVC(), "C", "C", [0.1, 3, 100]),
        "k-NN": (neighbors.KNeighborsClassifier(), "k", "n_neighbors", [1, 5, 25]),
        "Ridge": (linear_model.RidgeClassifier(), "alpha", "alpha", [0.01, 3, 1000]),
        "Tree": (tree.DecisionTreeClassifier(random_state=0), "depth", "max_depth", [2, 4, 16]),
    }
    for dataset in ("iris", "wine", "cancer", "digits"):
        x, y = getattr(datasets, f"load_{dataset.replace('cancer', 'breast_cancer')}")(return_X_y=True)
        folds, tests = [], []
        for seed in range(4):
            rest, test = next(model_selection.StratifiedShuffleSplit(1, test_size=0.3, random_state=seed).split(x, y))
            thirds = model_selection.StratifiedKFold(3, shuffle=True, random_state=seed)
            for fit, held_out in thirds.split(rest, y[rest]):
                folds.append((rest[fit], rest[held_out]))
                tests.append((rest[fit], test))
        for variant, (model, ours, theirs, values) in methods.items():
            steps = pipeline.Pipeline([("scale", preprocessing.StandardScaler()), ("model", model)])
            search = model_selection.GridSearchCV(steps, {f"model__{theirs}": values}, cv=folds, refit=False).fit(x, y)
            scores = model_selection.cross_val_score(steps.set_params(**search.best_params_), x, y, cv=tests)
            yield variant, dataset, ours, values[search.best_index_], search.best_score_, scores.reshape(4, 3).mean(1)


@pytest.mark.slow
@pytest.mark.thorough
def test_methods_by_data_sets_equal_scikit_learns_grid_search_and_end_in_latex():
    result = catsweep("launch", "methods.yaml", "--no-ray")
    assert result.returncode == 0 and "Warning" not in result.stdout, result.stderr
    with pytest.warns(UserWarning, match="val_acc, which the table shows"):
        table = load_table("results", "methods", "accuracy", metrics=["val_acc", "test_acc"])
    table, by_seed = table.set_index(["variant", "params_dataset", "metric"]), {}
    for variant, dataset, parameter, value, validation, test in grid_searches():
        ours = table.loc[variant, dataset, "test_acc"]
        assert table["mean"][variant, dataset, "val_acc"] == pytest.approx(validation, abs=1e-12)
        assert (ours[f"params_{parameter}"], ours["n"]) == (value, 4)
        assert (ours["mean"], ours["ci95"]) == pytest.approx((test.mean(), stats.t.ppf(0.975, 3) * stats.sem(test)))
        by_seed.setdefault(variant, []).append(test)
    scores, rows = np.array(list(by_seed.values())), table.xs(("iris", "test_acc"), level=(1, 2))
    assert rows["mean_rank"].tolist() == stats.rankdata(-scores.mean(2).round(12), axis=0).mean(1).tolist()
    assert rows["average"].tolist() == pytest.approx(scores.mean((1, 2)))
    assert rows["average_ci95"].tolist() == pytest.approx(stats.t.ppf(0.975, 3) * stats.sem(scores.mean(1), axis=1))

    text, log = typeset(Path(), catsweep("report", "results", "--format", "latex").stdout, "booktabs,graphicx")
    assert re.search(r"method +n +iris +wine +cancer +digits +Average +mean rank", text) and "Overfull" not in log
    assert re.search(r"k-NN +k( +\d+( \(edge\))?){4}", text) and text.count("±") == 4 * 5 + 1
