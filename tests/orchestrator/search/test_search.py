"""Searches, with everything real but Ray."""

import csv
import io
import itertools
import json
import random

import pandas as pd
import pytest

from catsweep.analysis import load
from catsweep.orchestrator import Outcome, launch
from catsweep.orchestrator.plan.devices import Machine
from catsweep.orchestrator.worker.messages import Completed
from catsweep.search_spaces import InputError
from catsweep.search_spaces.keys import SAMPLERS

pytestmark = pytest.mark.usefixtures("cluster")
BOWL = "return {'loss': (c['x'] - 0.3) ** 2 + c['seed'] % 2}"
X = "space: {x: {low: 0.0, high: 1.0}}, minimize: loss"


def trained(cluster):
    runs = [run.run_id for job in cluster.jobs for run in job.runs]
    cluster.jobs.clear()
    return runs


def interrupt_after(cluster, results):
    seen = itertools.count(1)

    def spy(message):
        if isinstance(message, Completed) and next(seen) == results:
            raise KeyboardInterrupt

    cluster.spy = spy


@pytest.mark.slow
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_8_trials_and_8_more_are_16_configs_and_no_run_trains_twice(search, cluster, sampler):
    run = search(BOWL, f"{X}, trials: 8, sampler: {sampler}")
    first, both = run(), run("search.trials=16")
    assert both["params_x"][:8].tolist() == first["params_x"].tolist()
    assert (both["params_x"].nunique(), both["trial"].tolist()) == (16, list(range(1, 17)))
    runs = trained(cluster)
    assert len(runs) == len(set(runs)) == 32
    assert both["score_loss"].tolist() == pytest.approx(((both["params_x"] - 0.3) ** 2 + 0.5).tolist())
    assert both["so_far_loss"].tolist() == both["score_loss"].cummin().tolist()
    assert run()["params_x"].tolist() == first["params_x"].tolist()
    assert (cluster.starts, trained(cluster)) == (2, [])


@pytest.mark.slow
@pytest.mark.parametrize("pruner", ["null", "{min_epochs: 1}"])
def test_a_search_interrupted_again_and_again_ends_with_exactly_its_trials(search, cluster, pruner):
    body = "for epoch in range(9):\n    yield {'loss': (c['x'] - 0.3) ** 2 + c['seed'] % 2}"
    run = search(
        body, f"{X}, trials: 13, pruner: {pruner}, confirm: {{top: 2, seeds: 2}}", "seeds: 2\nparams: {epochs: 9}"
    )
    rng, interruptions = random.Random(0), 0
    cluster.pick = lambda jobs: rng.randrange(len(jobs))
    while True:
        interrupt_after(cluster, rng.randint(2, 7))
        try:
            history = run()
            break
        except KeyboardInterrupt:
            interruptions += 1
            assert len(load("results", "s")) <= 30
    assert interruptions > 3
    assert (len(history), history["config_id"].nunique()) == (13, 13)
    assert history.loc[history["best"], "params_x"].item() == min(history["params_x"], key=lambda x: abs(x - 0.3))
    assert set(load("results", "s")["status"]) == ({"done"} if pruner == "null" else {"done", "pruned"})


@pytest.mark.slow
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_steps_are_exact_decimals_with_both_ends_and_a_space_that_runs_out_ends(search, cluster, capsys, sampler):
    keys = f"space: {{x: {{low: 0.1, high: 0.7, step: 0.1}}, n: {{low: 0, high: 5, step: 5}}}}, sampler: {sampler}"
    run = search(BOWL, f"{keys}, minimize: loss, trials: 30", "seeds: 1")
    wanted = [f'{{"n":{n},"x":0.{tenths}}}' for n in (0, 5) for tenths in range(1, 8)]
    assert sorted(run()["config"]) == wanted
    assert "14 of 30 trials" in (out := capsys.readouterr().out) and "no more configs" in out
    assert (len(run()), cluster.starts) == (14, 1)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_choices_that_python_takes_for_equal_stay_apart(search, sampler, cli):
    body = "return {'loss': ['1', \"'1'\", 'True', 'None'].index(repr(c['x']))}"
    history = search(body, f'space: {{x: [1, "1", true, null]}}, maximize: loss, trials: 9, sampler: {sampler}')()
    assert history.sort_values("score_loss")["params_x"].tolist() == ["1", '"1"', "true", "null"]
    rows = cli("report", "results").stdout.splitlines()[4:8]
    assert [row.split("|")[1].strip() for row in rows] == ["null", "true", '"1"', "1"]


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["tpe", "gp", "nsga2"])
def test_a_sampler_learns_from_the_mean_over_seeds(search, sampler):
    """Seed 0 alone is best at 0 and seed 1 at 1. Their mean is best at 0.75."""
    body = "return {'loss': c['x'] ** 2 if c['seed'] == 0 else 3 * (c['x'] - 1) ** 2}"
    trials = 12 if sampler == "gp" else 48
    distance = (search(body, f"{X}, trials: {trials}, sampler: {sampler}, batch: 2")()["params_x"] - 0.75).abs()
    assert distance[trials // 2 :].median() < 0.12  # 0.25 for uniform draws


def test_qmc_goes_on_with_its_sequence_in_a_later_launch(search):
    run = search(BOWL, f"{X}, trials: 5, sampler: qmc", "seeds: 1")
    run()
    assert sorted(int(x * 16) for x in run("search.trials=16")["params_x"]) == list(range(16))


def test_devices_go_on_while_one_pack_is_slow_unless_the_order_must_be_repeatable(search, cluster):
    run = search(BOWL, f"{X}, trials: 12, batch: 2")
    passed = []

    def starve_the_first(jobs):
        passed.append(len(cluster.jobs) if jobs[0].number == 0 else 0)
        return len(jobs) - 1

    cluster.pick = starve_the_first
    run()
    assert max(passed) == 6
    passed.clear(), cluster.jobs.clear()
    run("search.repeatable=true", storage="repeatable")
    assert max(passed) == 2


@pytest.mark.slow
@pytest.mark.parametrize("pruner", ["null", "{min_epochs: 1, factor: 2}"])
def test_a_repeatable_search_is_the_same_whatever_the_machine_the_timing_or_the_interruptions(search, cluster, pruner):
    body = "for epoch in range(4):\n    yield {'loss': math.sin(9 * c['x'] + epoch / 3)}"
    run = search(body, f"{X}, trials: 24, repeatable: true, batch: 4, pruner: {pruner}")
    columns, rng = ["config", "status", "pruned_at", "score_loss"], random.Random(0)
    undisturbed = run(storage="undisturbed")[columns]
    cluster.nodes, cluster.pick = [Machine(5)], lambda jobs: rng.randrange(len(jobs))
    for results in (11, 6, 17):
        interrupt_after(cluster, results)
        with pytest.raises(KeyboardInterrupt):
            run()
    pd.testing.assert_frame_equal(run()[columns], undisturbed)
    assert run("search.seed=1", storage="other")["config"].tolist() != undisturbed["config"].tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sampler", "trials", "sizes"), [("tpe", 60, [30] * 6), ("tpe", 12, [6] * 6), ("random", 20, [30, 30])]
)
def test_the_sampler_is_asked_for_enough_to_fill_packs_and_still_learn(cluster, write, sampler, trials, sizes):
    write("m.py", "from packs import Toy")
    search = f"{{space: {{penalty: {{low: 0, high: 1}}}}, minimize: error, trials: {trials}, sampler: {sampler}}}"
    launch(write("s.yaml", f"trainable: m.py:Toy\nseeds: 3\nparams: {{epochs: 2}}\nsearch: {search}"))
    assert [len(job.runs) for job in cluster.jobs] == sizes
    assert set(load("results", "s")["mode"]) == {"packed eager+replay"}


def test_stored_configs_of_the_space_join_the_search_and_use_up_no_trial(search, cluster, write):
    run = search(BOWL, f"{X}, trials: 3", "seeds: 2\nparams: {k: 1}")
    launch(write("grid.yaml", "trainable: f.py:train\nseeds: 3\ngrid: {x: [0.3, 0.9, 1.5], k: [1, 2]}"))
    launch(write("few.yaml", "trainable: f.py:train\nseeds: 1\nparams: {x: 0.31, k: 1}"))
    trained(cluster)
    history = run()
    assert sorted(history.loc[history["trial"].isna(), "params_x"]) == [0.3, 0.9]
    assert (history["trial"].count(), len(trained(cluster))) == (3, 6)
    assert history.loc[history["best"], "params_x"].item() == 0.3
    launch("few.yaml", overrides="seeds=2")
    assert len(run()) == 5  # a search that has ended stays as it is
    assert len(run("search.trials=4")) == 7


def test_a_wider_space_is_a_new_search_that_starts_from_the_old_ones_results(search, capsys):
    run = search(BOWL, f"{X}, trials: 4")
    before, after = run(), run("search.space.x.high=2.0")
    assert set(after.loc[after["trial"].isna(), "params_x"]) == set(before["params_x"])
    assert after["trial"].count() == 4
    assert "the search has changed" in capsys.readouterr().err


def test_more_seeds_extend_the_same_configs_and_a_stored_seed_is_reused(search, cluster, write):
    run = search(BOWL, "space: {x: [0.1, 0.2, 0.5]}, minimize: loss, trials: 3")
    launch(write("grid.yaml", "trainable: f.py:train\ngrid: {x: [0.1, 0.2]}"))
    trained(cluster)
    before = run()
    assert len(trained(cluster)) == 4
    assert run("seeds=3")["config"].tolist() == before["config"].tolist()
    assert len(trained(cluster)) == 3


def test_a_search_and_a_grid_of_one_launch_share_their_runs(search, cluster, write, tmp_path):
    search(BOWL, "space: {x: [0.1, 0.2, 0.5]}, minimize: loss, trials: 3")
    write("grid.yaml", "trainable: f.py:train\nseeds: 2\ngrid: {x: [0.1, 0.7]}")
    for i, order in enumerate(["s.yaml, grid.yaml", "grid.yaml, s.yaml"]):
        outcome = launch(write("cluster.yaml", f"storage: r{i}\nsweeps: [{order}]"))
        assert outcome == Outcome(str(tmp_path / f"r{i}"), wanted=8, stored=0, trained=8, failed=0)
        assert len(trained(cluster)) == 8
        assert set(load(f"r{i}", "s")["status"]) == {"done"}


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_config_with_a_diverged_or_failed_seed_is_never_best(search, sampler):
    body = """
        if c['seed'] == 1 and c['x'] > 0.5:
            return {'loss': 1 / 0 if c['x'] > 0.8 else math.nan, 'gain': 99}
        return {'loss': 0, 'gain': c['x'] if c['x'] > 0.1 else math.nan}
    """
    history = search(
        body, f"space: {{x: {{low: 0, high: 1, step: 0.1}}}}, maximize: gain, trials: 11, sampler: {sampler}"
    )()
    by_x = history.set_index("params_x").sort_index()
    assert by_x["status"].tolist() == ["unscored"] * 2 + ["done"] * 4 + ["diverged"] * 3 + ["failed"] * 2
    assert by_x.index[by_x["best"]].tolist() == [0.5]


def test_the_sampler_steers_away_from_where_runs_diverge(search):
    history = search("return {'loss': math.nan if c['x'] > 0.25 else 1 + c['x']}", f"{X}, trials: 40, batch: 2")()
    assert (history["status"][20:] == "diverged").mean() < 0.4  # 0.75 for uniform draws


def test_a_conditional_parameter_is_set_only_where_its_condition_holds(search, capsys):
    space = "w: {low: 1, high: 2, when: {gap: true}}, gap: [true, false, 1], v: {choices: [a, b], when: {w: 2}}"
    history = search("return {'loss': 0}", f"space: {{{space}}}, minimize: loss, trials: 9", "params: {v: plain}")()
    assert sorted(history["config"]) == [
        '{"gap":1,"v":"plain"}',
        '{"gap":false,"v":"plain"}',
        '{"gap":true,"v":"a","w":2}',
        '{"gap":true,"v":"b","w":2}',
        '{"gap":true,"v":"plain","w":1}',
    ]
    assert "plain" not in capsys.readouterr().out


def test_configs_that_the_trainable_refuses_are_passed_over(write, capsys):
    model = """
        import pydantic
        from packs import Toy, ToyConfig
        class Config(ToyConfig):
            @pydantic.model_validator(mode="after")
            def check(self):
                if self.penalty > self.slope:
                    raise ValueError("too steep")
                return self
        class Model(Toy):
            config_class = Config
    """
    write("m.py", model)
    search = "{space: {penalty: [0, 1, 1.0, 2], slope: [0, 1]}, minimize: error, trials: 9}"
    launch(write("s.yaml", f"trainable: m.py:Model\nparams: {{epochs: 1}}\nsearch: {search}"))
    assert sorted(load("results", "s")[["params_penalty", "params_slope"]].values.tolist()) == [[0, 0], [0, 1], [1, 1]]
    assert "rejects about 50% of the space" in (err := capsys.readouterr().err) and "too steep" in err


def test_each_variant_has_a_search_of_its_own_and_their_winners_are_compared(search, cli):
    sweep = "seeds: 2\nvariants: {A: {at: 0.2}, B: {at: 0.8}}\ntables: [{name: t, baseline: A}]"
    keys = "space: {x: [0.2, 0.5, 0.8]}, minimize: loss, trials: 3, confirm: {top: 1, seeds: 3}"
    history = search("return {'loss': abs(c['x'] - c['at']) + c['at'] + c['seed'] % 2}", keys, sweep)()
    assert history.loc[history["best"], ["variant", "params_x"]].values.tolist() == [["A", 0.2], ["B", 0.8]]
    rows = csv.DictReader(io.StringIO(cli("report", "results", "--format", "csv").stdout))
    assert [(r["variant"], r["phase"], round(float(r["diff"]), 9)) for r in rows if r["diff"]] == [
        ("B", "confirm", 0.6)
    ]
    assert "x: 0.2" in cli("best", "results").stdout and "x: 0.8" in cli("best", "results", "--variant", "B").stdout


def test_confirmation_is_on_fresh_seeds_and_decides_the_winner(search, cli):
    """On the search's seeds 4 is the best, by luck."""
    body = "return {'gain': c['x'] if c['seed'] < 2 else 5 - abs(c['x'] - 3) + c['seed'] % 2, 'other': 7}"
    keys = "space: {x: [1, 2, 3, 4]}, maximize: gain, trials: 4, confirm: {top: 2, seeds: 4}"
    history = search(body, keys, "seeds: 2\ntables: [{name: t, metrics: [other]}]")().set_index("params_x")
    assert history["confirmed_gain"].dropna().to_dict() == {4: 4.5, 3: 5.5}
    runs = load("results", "s")
    assert set(runs.loc[runs["phase"] == "confirm", "seed"]) == set(range(1_000_000, 1_000_004))
    lines = cli("report", "results").stdout.splitlines()
    header, _, first, second, third = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:7])
    assert header[2:] == [
        "verdict",
        "n, search",
        "gain ↑, search",
        "n, confirmed",
        "gain ↑, confirmed",
        "other, confirmed",
    ]
    assert [first[0], *first[2:]] == ["4", "", "2", "4 ± 0", "4", "4.50 ± 0.92", "7 ± 0"]
    assert [second[0], *second[2:]] == ["3", "best", "2", "3 ± 0", "4", "5.50 ± 0.92", "7 ± 0"]
    assert [third[0], *third[2:]] == ["2", "", "2", "2 ± 0", "", "", ""]


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["tpe", "gp", "nsga2"])
def test_several_objectives_give_their_pareto_front(search, cli, sampler):
    body = "return {'gain': c['x'] - c['waste'], 'cost': c['x'] ** 2}"
    keys = "space: {x: {low: 0.0, high: 1.0}, waste: [0, 0.3]}, maximize: gain, minimize: cost, confirm: {top: 2}"
    history = search(body, f"{keys}, trials: 10, sampler: {sampler}", "seeds: 1")()
    points = list(zip(history["score_gain"], history["score_cost"], strict=True))
    front = [not any(g >= gain and c <= cost and (g, c) != (gain, cost) for g, c in points) for gain, cost in points]
    assert history["pareto"].tolist() == front and 2 < sum(front) < 10
    ends = history.loc[front, "score_gain"]
    assert set(history.dropna(subset="confirmed_gain").index) == {ends.idxmin(), ends.idxmax()}
    rows = csv.DictReader(io.StringIO(cli("report", "results", "--format", "csv").stdout))
    assert {int(row["trial"]) for row in rows if row["trial"]} == set(history.loc[front, "trial"])


@pytest.mark.parametrize(
    ("require", "thinnest"), [("min: 0.6", 0.5), ("min: 0.6, over: worst_seed", 0.6), ("min: 2", None)]
)
def test_the_best_is_feasible_or_there_is_none(search, cli, require, thinnest):
    body = "return {'width': c['x'], 'r2': c['x'] + 0.25 * (c['seed'] % 2)}"
    keys = f"space: {{x: {{low: 0, high: 1, step: 0.1}}}}, minimize: width, require: {{r2: {{{require}}}}}"
    history = search(body, f"{keys}, trials: 11, confirm: {{top: 1, seeds: 2}}")()
    best = cli("best", "results")
    if thinnest is None:
        assert (best.exit_code, best.stdout, history["best"].any()) == (1, "", False)
        assert "No config meets the requirements" in best.stderr and "r2 ≥ 2" in best.stderr
        assert "misses r2" in cli("report", "results").stdout
    else:
        assert history.loc[history["best"], "params_x"].item() == thinnest
        assert f"x: {thinnest}\n" in best.stdout


def test_the_sampler_is_told_of_requirements(search):
    keys = "space: {x: {low: 0.0, high: 1.0}}, minimize: width, require: {width: {min: 0.7}}, trials: 40, batch: 2"
    assert (search("return {'width': c['x']}", keys)()["params_x"][20:] - 0.7).abs().median() < 0.12


def test_a_config_that_fails_a_requirement_on_fresh_seeds_does_not_win(search, cli):
    body = "return {'width': c['x'], 'r2': c['x'] - (c['seed'] > 9)}"
    run = search(body, "space: {x: [1, 2, 3]}, minimize: width, require: {r2: {min: 1}}, trials: 3, confirm: {top: 1}")
    run()
    assert "held up on fresh seeds" in cli("best", "results").stderr
    run("search.confirm.top=2")
    assert "x: 2\n" in cli("best", "results").stdout
    assert "misses r2 by 1 on fresh seeds" in cli("report", "results").stdout


@pytest.mark.parametrize(("select", "best", "epoch"), [("null", 1, 6), ("{minimize: loss}", 3, 2)])
def test_an_objective_that_overfits_is_ranked_by_its_last_epoch_or_the_selected_one(search, select, best, epoch):
    body = "for e in range(1, 7):\n    yield {'loss': c['x'] * ((e - 2) ** 2 - 1)}"
    history = search(body, "space: {x: [1, 2, 3]}, minimize: loss, trials: 3", f"select: {select}")()
    assert history.loc[history["best"], "params_x"].item() == best
    assert set(load("results", "s")["epoch"]) == {epoch}


def test_importances_tell_the_parameter_that_matters(search, cli):
    space = "space: {idle: {low: 0.0, high: 1.0}, x: {low: 0.0, high: 1.0}, slight: [0, 0.001]}"
    search("return {'loss': (c['x'] - 0.3) ** 2 + c['slight']}", f"{space}, minimize: loss, trials: 60", "seeds: 1")()
    shares = pd.read_parquet("results/s/default/importances.parquet").set_index("parameter")["importance"]
    assert shares["x"] > 0.5 and shares.sum() == pytest.approx(1)
    assert f"| x         | {shares['x']:.2f} |" in cli("report", "results").stdout


def test_a_metric_that_is_not_reported_stops_the_search_at_its_first_result(search, cli, cluster, write):
    search("return {'val_loss': 1, 'acc': 2}", "space: {x: {low: 0, high: 99}}, minimize: loss, trials: 50")
    result = cli("launch", "s.yaml")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "s.yaml:3: search.minimize: f:train doesn't report loss. It reports: val_loss, acc." in result.stderr
    assert (load("results", "s")["status"] == "done").sum() == 1
    write("grid.yaml", "trainable: f.py:train\ngrid: {x: [-1, -2]}")
    with pytest.raises(InputError, match="doesn't report loss"):
        launch(write("cluster.yaml", "sweeps: [s.yaml, grid.yaml]"))
    assert load("results", "grid")["status"].tolist() == ["done"] * 2
    assert (load("results", "s")["status"] == "done").sum() == 1


def test_a_config_that_lacks_a_metric_that_others_report_is_just_bad(search, write):
    run = search("return {'loss': c['x'] or None, 'n': 1}", "space: {x: [0, 1, 2]}, minimize: loss, trials: 3")
    launch(write("grid.yaml", "trainable: f.py:train\nseeds: 2\ngrid: {x: [0, 1, 2]}"))
    assert run().sort_values("params_x")["status"].tolist() == ["unscored", "done", "done"]


def test_selecting_on_a_test_metric_gets_a_warning_that_stays_with_the_table(search, cli):
    search("return {'test_acc': c['x']}", "space: {x: [1, 2]}, maximize: test_acc, trials: 2")
    for result, stream in [(cli("launch", "s.yaml"), "stderr"), (cli("report", "results"), "stdout")]:
        assert "selects on test_acc, a test metric" in getattr(result, stream)
    assert "a test metric" in cli("best", "results").stderr


def test_a_rerun_trains_the_same_configs_again_and_confirms_the_new_best(search, monkeypatch, capsys):
    body = "return {'loss': abs(c['x'] - float(os.environ['AT']))}"
    run = search(body, "space: {x: [1, 2, 3]}, minimize: loss, trials: 3, confirm: {top: 1, seeds: 2}")
    for at in (1, 3):
        monkeypatch.setenv("AT", str(at))
        history = run(rerun=True)
        assert history.dropna(subset="confirmed_loss")[["params_x", "confirmed_loss"]].values.tolist() == [[at, 0]]
    assert "didn't finish" not in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("after", [None, 1, 3, 5, 6, 7, 8])
def test_no_confirmation_from_before_a_rerun_is_shown_after_it(search, cluster, monkeypatch, after):
    body = "at = float(os.environ['AT'])\nreturn {'loss': abs(c['x'] - at) + 100 * at}"
    run = search(body, "space: {x: [1, 2, 3]}, minimize: loss, trials: 3, confirm: {top: 3, seeds: 2}")
    monkeypatch.setenv("AT", "1")
    run()
    monkeypatch.setenv("AT", "3")
    trained(cluster)
    if after:
        interrupt_after(cluster, after)
        with pytest.raises(KeyboardInterrupt):
            run("search.confirm.top=1", rerun=True)
        assert not (load("results", "s").query("phase == 'confirm'")["metrics_loss"] < 300).any()
    assert launch("s.yaml", overrides="search.confirm.top=1", rerun=True).trained == 8 - (after or 1) + 1
    history = run()
    assert history["confirmed_loss"].tolist() == history["score_loss"].tolist()
    assert sorted(history["score_loss"]) == [300, 301, 302]


def test_two_sweeps_of_one_search_share_its_proposals(search, cluster, write):
    search(BOWL, f"{X}, trials: 12, confirm: {{top: 1}}")
    write("t.yaml", "extends: s.yaml\nseeds: 3\nsearch: {trials: 8}")
    cluster.nodes = [Machine(8)]
    launch(write("cluster.yaml", "sweeps: [t.yaml, s.yaml]"))
    longer, shorter = (pd.read_parquet(f"results/{name}/default/search.parquet")["config"].tolist() for name in "st")
    assert (len(longer), longer[:8]) == (12, shorter)
    assert launch("cluster.yaml").trained == 0


def test_data_files_among_the_choices_reach_runs_as_they_were_at_launch(search, cluster, write):
    write("a", "1"), write("b", "2"), write("c", "3")
    cluster.nodes, cluster.spy = [Machine(1)], lambda message: [write(name, "9") for name in "abc"]
    keys = "space: {data: [{file: a}, {file: b}, {file: c}]}, minimize: loss, trials: 3"
    assert sorted(search("return {'loss': int(open(c['data']).read())}", keys)()["score_loss"]) == [1, 2, 3]


def test_a_grid_earlier_in_the_launch_counts_as_stored(search, cluster, write):
    run = search(BOWL, f"{X}, trials: 3")
    write("grid.yaml", "trainable: f.py:train\nseeds: 2\ngrid: {x: [0.3, 7]}")
    assert launch(write("cluster.yaml", "sweeps: [grid.yaml, s.yaml]")).trained == len(trained(cluster)) == 10
    history = run()
    assert history.loc[history["trial"].isna(), ["params_x", "best"]].values.tolist() == [[0.3, True]]
    assert (len(history), trained(cluster)) == (4, [])


def test_a_dot_reaches_into_a_parameter_that_is_a_mapping(search, cli, write):
    body = "return {'loss': c['opt']['lr'] + c['opt']['decay'] + c['a.b']}"
    keys = "space: {opt.lr: {low: 0.1, high: 0.3, step: 0.1}, a.b: [0]}, minimize: loss, trials: 2"
    run = search(body, keys, "params: {opt: {lr: 9, decay: 1}}")
    launch(write("grid.yaml", "trainable: f.py:train\nparams: {opt: {lr: 0.2, decay: 1}, a.b: 0}"))
    assert sorted(run()["score_loss"]) == [1.1, 1.2, 1.3]
    assert "| 0.2    | 0   | stored |" in cli("report", "results", "--sweep", "s").stdout


def test_a_search_whose_runs_all_fail_alike_gives_up_and_shows_them(search, cli):
    search("return c['missing']", f"{X}, trials: 50")
    result = cli("launch", "s.yaml")
    assert (result.exit_code, "same error" in result.stderr, "time limit" in result.stderr) == (1, True, False)
    assert 16 <= len(load("results", "s")) <= 20 and "0 (2 failed)" in result.stdout


def test_a_confirmation_that_fails_and_a_space_with_no_effect_are_named(search, cli):
    search("return {'loss': 1 / (c['seed'] < 9)}", f"{X}, trials: 2, confirm: {{top: 1}}")
    out = cli("launch", "s.yaml").stdout
    assert "Runs on the fresh seeds failed" in out and "may have no effect" in out


def test_a_dry_run_describes_the_search_and_writes_nothing(search, cli, tmp_path):
    search(BOWL, "space: {x: {low: 0, high: 1}, y: [a]}, minimize: loss, trials: 9, confirm: {top: 1, seeds: 3}")
    result = cli("launch", "s.yaml", "--dry-run")
    assert "for the lowest loss" in (out := result.stdout) and "x will be just 0 or 1" in result.stderr
    assert "at most 7 runs to train" in out and "x: whole numbers from 0 to 1" in out
    assert not (tmp_path / "results").exists()


def test_the_log_keeps_its_format(search, tmp_path):
    """Users' searches go on from these files, under this name."""
    search(BOWL, "space: {x: [0.5]}, minimize: loss, trials: 1", "version: 1")()
    (file,) = tmp_path.glob("results/_searches/*/decisions/*")
    proposal = {"config_id": load("results", "s")["config_id"][0], "position": {"x": 0}, "stored": False}
    assert json.loads(file.read_text()) == {"format": 1, "proposals": [proposal], "promotions": []}
    assert file.parts[-3] == "d32a5d454fcdcc6c"


def test_one_variant_is_searched_and_the_others_are_confirmed_beside_it(search, cli):
    keys = "space: {x: {low: 0.0, high: 1.0, when: {variant: tuned}}}, maximize: y, trials: 6, confirm: {seeds: 2}"
    sweep = (
        "seeds: 2\nparams: {x: 0.0, b: 0}\nvariants: {fixed: {}, other: {b: 1}, tuned: {}}\ntables: {baseline: fixed}"
    )
    found = search("return {'y': c['x'] + c['b']}", keys, sweep)()
    assert found.groupby("variant")["params_x"].nunique().to_dict() == {"fixed": 1, "other": 1, "tuned": 6}
    runs = pd.read_parquet("results/s/default/runs.parquet")
    confirmed = runs[runs["phase"] == "confirm"].groupby("variant")["metrics_y"].mean().to_dict()
    assert confirmed == {"fixed": 0, "other": 1, "tuned": found["params_x"].max()}
    shown = cli("report", "results").stdout
    assert "tuned: 6 of 6 trials" in shown and "1 of 6" not in shown and "no more configs" not in shown
