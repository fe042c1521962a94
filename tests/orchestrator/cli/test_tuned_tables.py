"""Tables that tune, average, rank and select, from launches to their text. pandas and scipy are the oracles."""

import io
import json
import os
import pty
import re
import subprocess
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from commands import CATSWEEP
from programs import browse
from scipy import stats

from catsweep.analysis import StorageError, load, load_table
from catsweep.orchestrator import launch
from catsweep.search_spaces import InputError

pytestmark = pytest.mark.usefixtures("cluster")
FUNCTION = """
    import random

    def train(c):
        if [c["lr"], c["seed"], c["fold"]] == c.get("breaks"):
            raise ValueError
        noise = random.Random(repr(sorted(c.items())))
        best = {"easy": 1, "hard": 2, "odd": 3}[c["data"]] + c.get("shift", 0)
        for epoch in (1, 2, 3):
            score = c["skill"] - abs(c["lr"] - best) + noise.random() / 2
            diverges = [c["lr"], c["seed"], c["fold"]] == c.get("diverges")
            yield {"val_acc": score, "test_acc": score + noise.random(), "loss": float("nan") if diverges else score}
"""
SWEEP = """
    trainable: f.py:train
    isolate: false
    seeds: 3
    variants: {A: {skill: 5}, B: {skill: 1, shift: -1}}
    grid: {data: [easy, hard], fold: [0, 1], lr: [1, 2, 3]}
    tables:
      - rows: variant
        columns: data
        metrics: test_acc
        tune: {over: lr, maximize: val_acc}
        mean_over: fold
        rank: true
"""
CELL = ["variant", "params_data"]
SEARCH = "search: {space: {lr: [1, 2, 3]}, maximize: val_acc, trials: 3, confirm: {top: 1, seeds: 2}}"


@pytest.fixture(autouse=True)
def sweep(write):
    write("f.py", FUNCTION), write("s.yaml", SWEEP)


@pytest.fixture
def report(cli):
    def report(*arguments):
        result = cli("report", "results", *arguments)
        assert result.exit_code == 0, result.stderr
        return pd.read_csv(io.StringIO(result.stdout)) if "csv" in arguments else result.stdout

    return report


def rows_of(text):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if re.match(r"\| \w", line)]


def tuned_by_pandas(runs, cell=CELL):
    """The chosen lr and each seed's test_acc, for each cell."""
    by_seed = runs.groupby([*cell, "params_lr", "seed"])[["metrics_val_acc", "metrics_test_acc"]].mean()
    chosen = by_seed["metrics_val_acc"].unstack().mean(axis=1).groupby(cell).idxmax()
    return by_seed["metrics_test_acc"].unstack().loc[chosen].reset_index("params_lr")


def assert_equal(table, expected, cell=CELL):
    table, seeds = table.set_index(cell).loc[expected.index], expected.drop(columns="params_lr")
    assert table["params_lr"].tolist() == expected["params_lr"].tolist()
    assert table["mean"].tolist() == pytest.approx(seeds.mean(axis=1).tolist())
    halves = stats.t.ppf(0.975, seeds.shape[1] - 1) * seeds.sem(axis=1)
    assert table["ci95"].tolist() == pytest.approx(halves.tolist())


def test_each_cell_is_at_its_own_best_from_a_file_from_flags_and_from_python(report, cluster):
    launch("s.yaml")
    expected, stored = tuned_by_pandas(load("results", "s")), load_table("results", "s")
    assert expected["params_lr"].tolist() == [1, 2, 1, 1]
    assert_equal(stored, expected)
    flags = ["--metrics", "test_acc", "--columns", "data", "--mean-over", "fold", "--rank", "--format", "csv"]
    for tune in (["--tune", "over=lr", "--tune", "maximize=val_acc"], ["--tune", "{over: [lr], maximize: val_acc}"]):
        assert report(*flags, *tune).drop(columns="table").equals(report("--format", "csv").drop(columns="table"))
    keys = {"tune": {"over": ["lr"], "maximize": "val_acc"}, "mean_over": "fold", "rank": True, "bold": "column"}
    pivot = load_table("results", "s", metrics="test_acc", columns="data", **keys)
    assert pivot["mean"]["test_acc"].values.ravel().tolist() == stored["mean"].tolist()
    assert pivot["params_lr"]["test_acc"].values.tolist() == [[1, 2], [1, 1]]
    assert stored[["bold", "mean_rank"]].values.tolist() == [[True, 1]] * 2 + [[False, 2]] * 2
    assert stored["at_edge"].tolist() == ["lr", "", "lr", "lr"] and cluster.starts == 1

    assert rows_of(report())[-3:] == [
        ["variant", "parameter", "easy", "hard"],
        ["A", "lr", "1 (edge)", "2"],
        ["B", "lr", "1 (edge)", "1 (edge)"],
    ]
    assert rows_of(report("--rows", "variant,data", "--no-rank"))[2][:3] == ["A", "hard", "2"]
    assert len(report("--rows", "lr", "--format", "csv")) == 12


def test_one_config_can_serve_all_data_sets_and_differences_are_between_the_chosen(report):
    launch("s.yaml")
    runs = load("results", "s")
    assert_equal(report("--mean-over", "fold,data", "--format", "csv"), tuned_by_pandas(runs, ["variant"]), ["variant"])
    seeds = tuned_by_pandas(runs).drop(columns="params_lr")
    differences = report("--baseline", "A", "--format", "csv").query("variant == 'B'")
    assert differences["diff"].tolist() == pytest.approx((seeds.loc["B"] - seeds.loc["A"]).mean(axis=1).tolist())
    averages = seeds.groupby("variant").mean()
    heading, _, row = rows_of(report("--baseline", "A"))[:3]
    assert heading[-3:] == ["test_acc ↑, Average", "Δ test_acc, Average", "test_acc, mean rank"]
    assert float(row[-2].split()[0]) == pytest.approx((averages.loc["B"] - averages.loc["A"]).mean(), abs=0.05)
    by_seed = [float(row[-2]) for row in rows_of(report("--per-seed"))[2:5]]
    assert by_seed == pytest.approx(averages.loc["A"].tolist(), abs=0.01)


def test_naming_the_columns_under_mean_over_keeps_them_and_adds_their_average(report):
    launch("s.yaml")
    flags = ["--metrics", "test_acc", "--where", "lr=1", "--columns", "data", "--mean-over", "fold,data"]
    assert rows_of(report(*flags))[0] == ["variant", "n", "test_acc, easy", "test_acc, hard", "test_acc, Average"]
    assert "Average" not in report("--no-average") and "mean rank" not in report("--no-rank", "--average")
    assert [row[1] for row in rows_of(report("--metrics-in", "rows"))[:3]] == ["metric", "test_acc ↑", "test_acc ↑"]


@pytest.mark.parametrize(("fault", "status"), [("breaks", "failed"), ("diverges", "diverged")])
def test_a_config_with_a_bad_run_cannot_win_and_its_seed_has_no_mean(report, fault, status):
    launch("s.yaml", overrides=[f"params.{fault}=[1, 2, 1]"])
    runs = load("results", "s")
    assert_equal(load_table("results", "s"), tuned_by_pandas(runs.query("params_lr != 1")))
    assert f"4 configs couldn't be chosen, because a run {status}." in report()
    untuned = report("--rows", "lr", "--where", "lr=1", "--format", "csv")
    assert set(untuned["n"]) == {2} and set(untuned[status]) == {1}
    whole = runs.query("params_lr == 1 and seed < 2").groupby(CELL)["metrics_test_acc"].mean()
    assert untuned["mean"].tolist() == pytest.approx(whole.tolist())
    assert rows_of(report("--where", "lr=1"))[1] == ["A", "2", *[f"– (1 {status})"] * 3, "–"]


def test_a_row_that_lacks_a_column_has_no_average_or_rank_and_uneven_means_get_a_warning(report):
    launch("s.yaml")
    launch("s.yaml", storage="more", overrides=["variants={A: null, B: null, C: {skill: 9}}", "grid.data=[easy]"])
    assert [row[-1] for row in rows_of(report("more"))[1:4]] == ["1.00", "2.00", "–"]
    assert rows_of(report("more"))[3][-2] == "–"
    assert "aren't all averaged over the same values" in report("more", "--mean-over", "fold,data")
    assert "aren't all" not in report("more")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"tune": {"over": "lr", "maximize": "test_acc"}}, "tune chooses on test_acc, a test metric.* Use val_acc"),
        ({"metrics": "val_acc"}, "tune chooses on val_acc, which the table shows"),
        ({"select": {"maximize": "test_acc"}}, "select chooses on test_acc, a test metric"),
        ({"metrics": "loss"}, "rank needs to know whether higher or lower is better for loss"),
    ],
)
def test_a_choice_that_flatters_gets_a_warning(keys, message, cli, write):
    launch("s.yaml")
    with warnings.catch_warnings(action="error"):
        load_table("results", "s")
    with pytest.warns(UserWarning, match=message):
        load_table("results", "s", "table 1", **keys)
    write("t.yaml", yaml.safe_dump({"tables": [yaml.safe_load(SWEEP)["tables"][0] | keys]}))
    assert re.search(f"Warning: .*{message}", cli("report", "results", "--tables", "t.yaml").stdout)
    assert re.search(message, cli("report", "results", "--tables", "t.yaml", "--format", "csv").stderr)


def test_selecting_the_epoch_afterwards_equals_training_with_it(report, cluster):
    launch("s.yaml", storage="trained", overrides=["select={maximize: val_acc}"]), launch("s.yaml")
    selected = report("--select", "maximize=val_acc", "--format", "csv")
    assert_equal(selected, tuned_by_pandas(load("trained", "s")))
    assert selected["mean"].tolist() != report("--format", "csv")["mean"].tolist()
    last = load_table("trained", "s", select={"minimize": "loss"})
    assert last["mean"].tolist() == load_table("results", "s", select={"minimize": "loss"})["mean"].tolist()
    assert "from its epoch of highest val_acc" in report("--select", "maximize=val_acc")
    assert launch("s.yaml", overrides=["tables=[{select: {maximize: val_acc}}]"]).trained == 0


def test_an_axis_for_one_variant_is_tuned_and_compared_with_a_baseline_that_lacks_it(report):
    axis = ["params.lr=2", "grid.lr={values: [1, 2, 3], when: {variant: B}}"]
    assert launch("s.yaml", overrides=axis).trained == 3 * 4 * (1 + 3)
    assert load_table("results", "s")["params_lr"].fillna(0).tolist() == [0, 0, 1, 1]
    assert [row[0] for row in rows_of(report())[-2:]] == ["variant", "B"]
    untuned = report("--rows", "variant,lr", "--baseline", "A", "--format", "csv")
    assert untuned["diff"].notna().tolist() == [False] * 2 + [True] * 6


def test_a_run_that_lacks_an_axis_can_fail(cli):
    axis = ["variants.A.breaks=[2, 0, 0]", "grid.k={values: [1, 2], when: {variant: B}}", "tables=null"]
    assert launch("s.yaml", overrides=axis).failed == 2 and "ValueError" in cli("status", "results").stdout


def test_variants_keep_their_rows_unless_the_table_lists_what_they_set(report, write):
    text = "trainable: f.py:train\nisolate: false\nparams: {data: easy, skill: 1, lr: 1}\n"
    text += "variants: {Two: {lr: 2}, Three: {lr: 3}, Any: {}}\n"
    launch(write("t.yaml", text + "grid: {fold: [0, 1], shift: [0, 1], lr: {values: [4, 8], when: {variant: Any}}}"))
    tune = "--tune over=lr --tune maximize=val_acc"
    for flags in ("--rows lr --columns fold", "--rows lr --mean-over fold", f"--rows shift --columns fold {tune}"):
        assert set(report(*flags.split(), "--format", "csv")["variant"]) == {"Two", "Three", "Any"}

    text = "trainable: f.py:train\nisolate: false\nparams: {fold: 0, skill: 1}\ngrid: {lr: [1, 2]}\n"
    text += "variants: {E: {data: easy}, H: {data: hard}}\npublished: {source: X, figures: {E: {val_acc: 1}}}"
    launch(write("t.yaml", text))
    averaged, runs = load_table("results", "t", metrics="val_acc", mean_over="data"), load("results", "t")
    assert averaged["mean"].tolist() == pytest.approx(runs.groupby("params_lr")["metrics_val_acc"].mean().tolist())
    assert averaged["variant"].tolist() == ["", ""] and "published" not in averaged
    best = load_table("results", "t", metrics="loss", tune={"over": "data", "maximize": "val_acc"})
    assert best[["params_lr", "variant"]].values.tolist() == [[1, "E"], [2, "H"]]


def test_a_searchs_winner_is_chosen_at_the_selected_epoch_and_one_yet_to_come_is_blank(report, write):
    write("g.py", "def train(c):\n    for acc in [0.9, 0.5] if c['lr'] == 1 else [0.6, 0.7]: yield {'val_acc': acc}")
    search = "search: {space: {lr: [1, 2]}, maximize: val_acc, trials: 2}"
    write("t.yaml", f"trainable: g.py:train\n{search}\ntables: [{{select: {{maximize: val_acc}}, metrics: val_acc}}]")
    launch("t.yaml", time_limit=1e-6)
    assert "has not finished" in report("--per-seed")
    launch("t.yaml")
    assert report("--format", "csv")[["params_lr", "mean"]].values.tolist() == [[1, 0.9]]


def test_a_search_at_each_point_fills_the_same_table(report, cli, write, cluster):
    table = "{columns: data, metrics: test_acc, rank: true}"
    text = SWEEP[: SWEEP.index("    grid")] + f"    params: {{fold: 0}}\n    {SEARCH}\n"
    write("t.yaml", f"{text}    grid: {{data: [easy, hard]}}\n    tables: [{table}, {{name: all, baseline: A}}]")
    assert launch("t.yaml").trained == 4 * (3 * 3 + 2)
    runs = load("results", "t")
    fresh = tuned_by_pandas(runs.query("phase == 'confirm'"))
    assert fresh["params_lr"].tolist() == tuned_by_pandas(runs.query("phase == 'search'"))["params_lr"].tolist()
    assert_equal(load_table("results", "t"), fresh)
    assert load_table("results", "t")["mean_rank"].tolist() == [1, 1, 2, 2]
    assert ["A", "lr", "1 (edge)", "2"] in rows_of(report())
    listed = load_table("results", "t", "all").query("verdict == 'best' and phase == 'confirm'").set_index(CELL)["mean"]
    differences = load_table("results", "t", "all")["diff"].dropna()
    assert differences.tolist() == pytest.approx((listed["B"] - listed["A"]).tolist())
    assert pd.read_parquet("results/t/default/search.parquet").query("best")["params_lr"].tolist() == [1, 2, 1, 1]

    best = yaml.safe_load(cli("best", "results", "--where", "data=hard", "--variant", "A").stdout)
    assert best["params"] == {"fold": 0, "skill": 5, "data": "hard", "lr": 2}
    assert launch("t.yaml", overrides=["grid.data=[odd, hard, easy]"]).trained == 2 * (3 * 3 + 2)
    assert launch(write("one.yaml", text), overrides=["params.data=hard"]).trained == 0


def test_searches_can_be_averaged_over_folds_and_one_with_no_winner_keeps_its_cell(report, write):
    text = SWEEP[: SWEEP.index("    grid")] + f"    {SEARCH}\n    grid: {{data: [easy], fold: [0, 1]}}\n"
    write("t.yaml", f"{text}    tables: [{{columns: data, mean_over: fold, metrics: test_acc}}]")
    launch("t.yaml", overrides=["search.require={val_acc: {min: 3}}"])
    fresh = load("results", "t").query("phase == 'confirm'")
    table = load_table("results", "t")
    assert table["n"].tolist() == [2, 0] and table["mean"][0] == pytest.approx(fresh["metrics_test_acc"].mean())
    assert "B, fold = 0: No config meets the requirements." in report()


def test_best_picks_among_the_configs_that_where_names(cli):
    launch("s.yaml")
    runs = load("results", "s").query("params_data == 'hard' and params_lr != 2 and params_fold == 1")
    _, lr = runs.groupby(["variant", "params_lr"])["metrics_val_acc"].mean().idxmax()
    where = ["--where", "data=hard", "--where", "lr=1", "--where", "lr=3", "--where", "fold=1"]
    best = yaml.safe_load(cli("best", "results", "--maximize", "val_acc", *where).stdout)
    assert best["params"] == {"skill": 5, "data": "hard", "fold": 1, "lr": lr}
    assert "Did you mean 'data'" in cli("best", "results", "--maximize", "val_acc", "--where", "dta=hard").stderr


def test_a_scatter_has_the_front_of_each_column_for_a_grid_or_a_search(report, write):
    launch("s.yaml")
    flags = ["--scatter", "loss,test_acc", "--better", "test_acc=higher", "--format", "csv"]
    assert report(*flags)["pareto"].isna().all() and "higher or lower is better for loss" in report(*flags[:-2])
    write("t.yaml", SWEEP[: SWEEP.index("    grid")] + f"    params: {{fold: 0, data: odd}}\n    {SEARCH}")
    launch("t.yaml")
    for more, size in ((["--sweep", "s", "--columns", "data"], 24), (["--sweep", "t"], 6)):
        table = report(*flags, "--better", "loss=lower", *more)
        points = table.query("metric == 'loss'").assign(up=table.query("metric == 'test_acc'")["mean"].values)
        assert len(points) == size and points["pareto"].sum() > 1
        for _, own in points.groupby("params_data") if "data" in more else [(None, points)]:
            beaten = [((own["mean"] < point["mean"]) & (own["up"] > point["up"])).any() for _, point in own.iterrows()]
            assert own["pareto"].tolist() == np.logical_not(beaten).tolist()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("tune: {over: rl, maximize: val_acc}", "tables.tune: unknown axis 'rl'"),
        ("tune: {over: lr}", "name one metric to maximize or minimize"),
        ("tune: {over: lr, maximize: a, minimize: b}", "name one metric to maximize or minimize"),
        ("tune: {maximize: val_acc}", "say which parameters to tune"),
        ("tune: lr", "name the parameters to tune and the metric"),
        ("rows: lr, tune: {over: lr, maximize: val_acc}", "'lr' is in rows too"),
        ("mean_over: lr, tune: {over: lr, maximize: val_acc}", "'lr' is in mean_over too"),
        ("mean_over: folds", "Did you mean 'fold'"),
        ("mean_over: variant, baseline: A", "none can be the baseline"),
        ("select: val_acc", "name one metric"),
        ("average: true", "Add `columns`"),
        ("bold: columns", "Did you mean 'column'"),
        ("scatter: loss", "name two metrics"),
    ],
)
def test_a_mistake_in_a_file_is_named_before_any_training(table, message, write):
    with pytest.raises(InputError, match=f"t.yaml:2: .*{message}" if "tables." not in message else message):
        launch(write("t.yaml", f"extends: s.yaml\ntables: [{{{table}}}]"), dry_run=True)


def test_a_mistake_in_a_flag_or_an_argument_is_named(cli):
    launch("s.yaml")
    for flags, message in {
        "--tune lr": "write it as in --tune over=lr,width --tune maximize=val_acc",
        "--tune over=lr --tune maximise=val_acc": "name one metric to maximize or minimize",
        "--tune over=lr --tune maximize=val": "unknown metric 'val'",
        "--select val_acc": "write it as in --select minimize=val_loss",
    }.items():
        result = cli("report", "results", *flags.split())
        assert result.exit_code == 2 and message in result.stderr
    for keys, message in [({"bold": "row"}, "bold: .*'column'"), ({"tune": "lr"}, "tune: expected a dict")]:
        with pytest.raises(StorageError, match=message):
            load_table("results", "s", **keys)


def test_a_cell_that_lacks_a_newer_metric_says_how_to_get_it(report, write):
    write("t.yaml", "trainable: f.py:train\nversion: 1\nparams: {skill: 1, fold: 0, data: easy}\ngrid: {lr: [1]}")
    launch("t.yaml")
    write("f.py", FUNCTION.replace('{"val_acc"', '{"f1": score, "val_acc"'))
    launch("t.yaml", overrides=["tables=[{metrics: f1}]"])
    assert "No run reported f1" in report() and "--rerun" in report()
    launch("t.yaml", overrides=["grid.lr=[1, 2]"])
    assert re.search("lack f1, because they were stored before .* They are in lr = 1\\..*--rerun", report())
    launch("t.yaml", overrides=["grid.lr=[1, 2]"], rerun=True)
    assert "--rerun" not in report()


@pytest.mark.slow
def test_a_terminal_gets_drawn_tables_and_the_page_has_the_marks_and_choices(report):
    launch("s.yaml")

    def on_a_terminal(*arguments):
        ours, theirs = pty.openpty()
        environment = os.environ | {"TERM": "xterm", "COLUMNS": "70"}
        with subprocess.Popen([CATSWEEP, *arguments], stdout=theirs, env=environment), open(ours, "rb", 0) as screen:
            os.close(theirs)
            shown = b""
            with suppress(OSError):  # which is how a terminal says that the other side has closed it
                while part := screen.read(4096):
                    shown += part
        return shown.decode().replace("\r", "")

    drawn = on_a_terminal("report", "results")
    assert "───" in drawn and "\x1b[1m" in drawn and not re.search(r"\||\*\*", drawn)
    assert on_a_terminal("launch", "s.yaml").strip() == drawn.strip()
    assert on_a_terminal("report", "results", "--format", "markdown") == report()

    report("--out", "out", "--plot", "none")
    assert "(edge)" in Path("out/tables/s-default-table-1.chosen.bare.tex").read_text()
    rows = browse(Path("out/index.html").absolute())["sections"][0]["rows"]
    assert [cell["bold"] for cell in rows[0]] == [False, False, True, True, True, False]
    assert [cell["text"] for cell in rows[2]] == ["A", "lr", "1 (edge)", "2"]


def test_best_has_no_winner_yet_for_a_variant_whose_search_has_not_begun(cli, write):
    write("t.yaml", SWEEP[: SWEEP.index("    grid")] + f"    params: {{fold: 0, data: odd}}\n    {SEARCH}")
    launch("t.yaml")
    [path] = Path("results/_manifests/t/default").iterdir()
    manifest = json.loads(path.read_text())
    path.write_text(json.dumps(manifest | {"entries": [e for e in manifest["entries"] if e["variant"] == "A"]}))
    assert [cli("best", "results", "--variant", name).exit_code for name in "ABC"] == [0, 1, 2]
