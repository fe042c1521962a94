"""Successive halving: the rule, and launches that follow it."""

import collections
import math
import random

import pandas as pd
import pytest

from catsweep.analysis import load, load_artifacts
from catsweep.analysis.ranking import Score
from catsweep.orchestrator import launch
from catsweep.orchestrator.plan.devices import Machine
from catsweep.orchestrator.search.halving import survivors
from catsweep.search_spaces import InputError
from catsweep.trainables.events import Advanced

pytestmark = pytest.mark.usefixtures("cluster")
NINE = "space: {x: {low: 1, high: 9}}, minimize: loss, trials: 9, repeatable: true, pruner: {min_epochs: 1}"
EPOCHS = "seeds: 2\nparams: {epochs: 9}"
TOY = """
    trainable: m.py:Toy
    seeds: 2
    params: {epochs: 9, eval_every: 2, lr_schedule: cosine}
"""
RATES = "[1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1]"


def scores(*losses):
    return [None if loss is None else Score((loss,), (loss,), ()) for loss in losses]


def test_one_in_factor_goes_on_and_one_with_no_score_counts_but_never_does():
    rung = scores(5, None, 1, 4, None, 2, 3)
    assert survivors(rung, [], 3, closed=False) == [2, 5]
    assert survivors(rung, [], 3, closed=True) == [2, 5, 6]
    assert survivors(rung, [0], 3, closed=False) == [2]
    assert survivors(scores(None, None), [], 2, closed=True) == []
    assert survivors(scores(2, 1), [0], 3, closed=True) == [1]


def test_deciding_as_configs_arrive_promotes_no_more_than_waiting_and_never_loses_the_best():
    rng = random.Random(0)
    for _ in range(300):
        rung, factor, promoted = scores(*(rng.random() for _ in range(rng.randint(1, 40)))), rng.randint(2, 4), []
        for arrived in sorted(rng.sample(range(len(rung)), rng.randint(0, len(rung)))):
            promoted += survivors(rung[:arrived], promoted, factor, closed=False)
        promoted += survivors(rung, promoted, factor, closed=True)
        assert len(set(promoted)) == len(promoted) == math.ceil(len(rung) / factor)
        assert min(range(len(rung)), key=lambda i: rung[i].losses) in promoted


@pytest.mark.slow
def test_survivors_go_on_from_checkpoints_to_the_result_that_a_grid_gives(cluster, write, tmp_path):
    write("m.py", "from packs import Toy")
    launch(write("grid.yaml", f"{TOY}    grid: {{lr: {RATES}}}"), storage="grid")
    grid = pd.read_parquet("grid/grid/default/history.parquet")
    cluster.jobs.clear()

    first_epochs = {}  # by the size of the pack
    cluster.spy = lambda e: isinstance(e, Advanced) and first_epochs.setdefault(len(e.run_ids), round(9 * e.fraction))
    cluster.nodes = [Machine(1)]
    search = f"{{space: {{lr: {RATES}}}, minimize: error, trials: 9, sampler: random, pruner: {{min_epochs: 1}}}}"
    launch(write("s.yaml", f"{TOY}    search: {search}"))
    assert first_epochs == {18: 1, 6: 2, 2: 4}
    assert [len(job.runs) for job in cluster.jobs] == [18, 6, 2]

    runs, history = load("results", "s"), pd.read_parquet("results/s/default/history.parquet")
    assert runs.groupby(["status", "epoch"]).size().to_dict() == {("done", 9): 2, ("pruned", 1): 12, ("pruned", 3): 4}
    for run_id in runs.loc[runs["status"] == "done", "run_id"]:
        ours, theirs = (table[table["run_id"] == run_id] for table in (history, grid))
        assert ours["epoch"].tolist() == theirs["epoch"].tolist() == [2, 4, 6, 8, 9]
        assert ours["metrics_error"].tolist() == pytest.approx(theirs["metrics_error"].tolist(), rel=1e-3)
    assert not list(tmp_path.glob("results/_checkpoints/*/*"))
    assert launch("grid.yaml").trained == 16  # being pruned is no result


@pytest.mark.parametrize("sweep", [EPOCHS, "seeds: 2"])
def test_a_generator_is_pruned_on_the_mean_and_closed(search, tmp_path, sweep):
    body = f"""
        try:
            for epoch in range(1, 9):
                yield {{'loss': (c['x'] if c['seed'] else -c['x'] / 2) + 1 / epoch}}
        finally:
            open({str(tmp_path / "closed")!r}, 'a').write(f"{{epoch}} ")
    """
    history = search(body, NINE, sweep)().set_index("params_x").sort_index()
    assert history["pruned_at"].fillna(0).tolist() == [0, 3, 3] + [1] * 6
    assert history["score_loss"].tolist() == pytest.approx(
        [1 / 4 + 1 / 8, 2 / 4 + 1 / 3, 3 / 4 + 1 / 3] + [x / 4 + 1 for x in range(4, 10)]
    )
    assert collections.Counter((tmp_path / "closed").read_text().split()) == {"1": 18, "3": 6, "8": 2}


def test_a_generator_that_resumes_from_its_folder_repeats_no_epoch_and_keeps_its_history(search, tmp_path):
    body = f"""
        for epoch in range(len(os.listdir()) + 1, 10):
            open(str(epoch), 'w').close()
            open({str(tmp_path / "spent")!r}, 'a').write('.')
            yield {{'loss': c['x'], 'epoch': epoch}}
    """
    search(body, NINE, EPOCHS)()
    assert len((tmp_path / "spent").read_text()) == 18 + 6 * 2 + 2 * 6
    history = pd.read_parquet("results/s/default/history.parquet")
    assert history.loc[history["metrics_loss"] == 1, "epoch"].tolist() == list(range(1, 10)) * 2


def test_a_generator_that_starts_again_gets_a_clean_folder_and_its_files_are_kept(search, tmp_path):
    history = search("os.mkdir('out')\nyield from [{'loss': c['x']}] * 9", NINE, EPOCHS)()
    assert set(history["status"]) == {"done", "pruned"}
    assert len(list(tmp_path.glob("results/_runs/*/out"))) == 18 + 6 + 2


def test_a_generator_pauses_at_its_first_report_of_the_objective(search):
    body = "for e in range(1, 10):\n    yield {'loss': c['x']} if e % 2 or e == 9 else {'train': 0}"
    search(body, NINE.replace("min_epochs: 1", "min_epochs: 2"), EPOCHS)()
    assert load("results", "s").groupby("epoch").size().to_dict() == {3: 12, 7: 4, 9: 2}


def test_diverged_and_failed_configs_are_pruned_and_hold_nothing_up(search):
    body = """
        for epoch in range(9):
            yield {'loss': math.nan if (c['x'], c['seed']) in [(1, 0), (2, 0), (2, 1)] else c['x'] / (c['x'] != 3)}
    """
    history = search(body, NINE, EPOCHS)().set_index("params_x").sort_index()
    assert history["status"].tolist() == ["diverged"] * 2 + ["failed", "done"] + ["pruned"] * 5
    assert history["pruned_at"][4:].tolist() == [3, 3, 1, 1, 1]


def test_a_pack_member_that_diverges_is_pruned_with_its_config(write):
    write("m.py", "from packs import Toy")
    search = "{space: {lr: [1e30, 1e-3, 1e-2]}, minimize: error, trials: 3, pruner: {min_epochs: 3}}"
    launch(write("s.yaml", f"{TOY}    search: {search}"))
    history = pd.read_parquet("results/s/default/search.parquet").set_index("params_lr")
    assert history["status"].to_dict() == {1e30: "diverged", 1e-3: "pruned", 1e-2: "done"}


def test_a_rung_puts_those_that_meet_the_requirements_first(search):
    run = search("for e in range(9):\n    yield {'loss': c['x']}", NINE + ", require: {loss: {min: 7}}", EPOCHS)
    assert run().query("best")["params_x"].item() == 7


def test_raising_trials_goes_on_halving_and_never_loses_the_best(search, cluster):
    body = "for e in range(9):\n    yield {'loss': c['x']}"
    run = search(body, "space: {x: {low: 0.0, high: 1.0}}, minimize: loss, trials: 4, pruner: {min_epochs: 1}", EPOCHS)
    for trials in (4, 5, 6, 18):
        history = run(f"search.trials={trials}")
        assert history.query("best")["params_x"].item() == history["params_x"].min()
    assert (history["pruned_at"] == 1).sum() == 12


@pytest.mark.parametrize("start", ["", "if c['x'] < 0:\n    import ray\n"])
def test_a_function_that_only_returns_is_refused_a_pruner_at_its_first_result(search, start, capsys):
    with pytest.raises(
        InputError, match=r"search.pruner: f:train can't be pruned, because it reported loss only at its end"
    ):
        search(start + "return {'loss': 1}", NINE)()
    assert sum(load("results", "s")["status"] == "done") == 1
    assert ("seems to report its metrics only when it returns" in capsys.readouterr().err) == (not start)


def test_a_function_that_only_seems_to_return_is_pruned(search, write):
    run = search("", NINE, EPOCHS)
    write("f.py", "def train(c):\n    return ({'loss': c['x']} for _ in range(9))")
    assert run()["status"].value_counts().to_dict() == {"pruned": 8, "done": 1}


def test_a_function_that_returns_a_generator_is_pruned(search, write):
    run = search("", NINE, EPOCHS)
    write("f.py", "def fit(x):\n    yield from [{'loss': x}] * 9\ndef train(c):\n    return fit(c['x'])")
    assert run()["status"].value_counts().to_dict() == {"pruned": 8, "done": 1}


RESUMING = """
    for epoch in range(len(os.listdir()), 10):
        open(str(epoch), 'w').close()
        yield {'loss': c['x'] + abs(epoch - 1), 'epoch': epoch, 'at': [epoch]}
"""


@pytest.mark.parametrize("length", ["{epochs: 10}", "{}"])
def test_a_generator_whose_last_epoch_is_a_rung_still_ends(search, length):
    history = search(RESUMING, NINE, f"params: {length}")()
    assert history.query("best")[["params_x", "score_loss"]].values.tolist() == [[1, 9]]


def test_no_other_sweep_resumes_from_a_pruned_functions_folder(search, write, tmp_path):
    search(RESUMING, NINE, "params: {epochs: 10}\nselect: {minimize: loss}")()
    launch(write("grid.yaml", "extends: s.yaml\nsearch: null\ngrid: {x: [1, 2, 9]}"))
    runs = load("results", "grid")
    assert runs[["metrics_loss", "epoch"]].values.tolist() == [[1, 1], [2, 1], [9, 1]]
    for run_id in runs["run_id"]:
        assert load_artifacts("results", run_id)["at"].tolist() == [1]
        assert len(list(tmp_path.glob(f"results/_runs/{run_id}.0/*"))) == 10


@pytest.mark.parametrize("trouble", ["math.nan", "1 / 0"])
def test_a_survivor_that_turns_out_bad_gives_its_place_to_the_next(search, trouble):
    run = search(
        f"for e in range(9):\n    yield {{'loss': {trouble} if c['x'] < 3 and e > 4 else c['x']}}", NINE, EPOCHS
    )
    first = run()
    assert first.query("best")["params_x"].item() == 3
    assert run()["status"].tolist() == first["status"].tolist()


def test_a_generator_that_gives_its_objective_only_at_the_end_is_refused_a_pruner(search):
    with pytest.raises(InputError, match="reported loss only at its end"):
        search("yield from [{'step': 1}] * 9\nreturn {'loss': c['x']}", NINE, EPOCHS)()
    assert sum(load("results", "s")["status"] == "done") == 1


def test_a_launch_says_if_all_runs_ended_before_the_first_rung(search, capsys):
    history = search("yield from [{'loss': c['x']}] * 2", NINE.replace("min_epochs: 1", "min_epochs: 5"))()
    assert set(history["status"]) == {"done"} and "nothing was pruned" in capsys.readouterr().err


def test_a_config_shorter_than_the_first_rung_just_ends(search):
    keys = "space: {epochs: [1, 2, 9]}, minimize: loss, trials: 3, pruner: {min_epochs: 3}"
    run = search("yield from [{'loss': 1 / c['epochs']}] * c['epochs']", keys)
    for seed in range(4):
        assert set(run(f"search.seed={seed}", storage=f"r{seed}")["status"]) == {"done"}


def test_survivors_that_tie_are_not_taken_for_a_space_with_no_effect(search, capsys):
    body = "for epoch in range(1, 9):\n    yield {'loss': max(c['x'], 5)}"
    search(body, NINE.replace("min_epochs: 1", "min_epochs: 4"), EPOCHS)()
    out = capsys.readouterr().out
    assert "Every config that wasn't pruned has the same score" in out and "no effect" not in out
