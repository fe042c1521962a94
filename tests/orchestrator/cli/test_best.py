"""`catsweep best`, and `--time-limit`."""

import logging
import types

import pandas as pd
import pytest

from catsweep.analysis import load
from catsweep.orchestrator import launch
from catsweep.trainables.events import Advanced, Began

pytestmark = pytest.mark.usefixtures("cluster")


def test_the_winner_launches_from_anywhere_as_the_same_runs(cli, write):
    write("code/f.py", "def train(c):\n    yield {'loss': c['x'] + len(open(c['data']).read())}")
    write("d.txt", "abc")
    sweep = """
        trainable: code/f.py:train
        seeds: [3, 5]
        select: {minimize: loss}
        stop: {minimize: loss, patience: 2, min_delta: 1e-5}
        params:
          data: {file: d.txt}
          texts: ["1e-5", "1", "null", "true", "off", "0,5", "a: b", "#x", "", " β\\n", "1_000", "1, 2", ".inf", "a:"]
          more: ["None", "1/3", "no", "“x”", "(1", "2024-01-01"]
          nested: {"1.10": [1.0, 1, null, true, 1e22], "<<": {}}
        search: {space: {x: {low: 1e-7, high: 1e-5, log: true}}, minimize: loss, trials: 3}
    """
    launch(write("s.yaml", sweep))
    best = cli("best", "results")
    assert (best.exit_code, best.stderr) == (0, "")
    write("d.txt", "edited")
    outcome = launch(write("elsewhere/best.yaml", best.stdout), storage="results")
    assert (outcome.wanted, outcome.stored) == (2, 2)
    assert set(load("results", "best")["params_x"]) == {load("results", "s")["params_x"].min()}


@pytest.fixture
def grid(write):
    code = "def train(c): return {'loss': float('nan') if c['x'] + c['seed'] == 5 else 0, 'up': c['x'], 'test_up': 1}"
    write("f.py", code)
    launch(write("s.yaml", "trainable: f.py:train\nseeds: 2\ngrid: {x: [1, 2, 3, 4], y: [a]}"))


def test_the_best_of_a_grid_has_every_seed_done(cli, grid, write):
    assert "x: 3\n" in cli("best", "results", "--maximize", "up").stdout
    assert "x: 1\n" in cli("best", "results", "--sweep", "s", "--minimize", "up").stdout
    assert "a test metric" in cli("best", "results", "--maximize", "test_up").stderr


def test_several_objectives_give_a_variant_for_each_config_of_the_front(cli, write):
    write("f.py", "def train(c): return {'gain': c['x'] - c['y'], 'cost': c['x']}")
    launch(write("s.yaml", "trainable: f.py:train\ngrid: {x: [1, 2], y: [0, 1]}"))
    front = cli("best", "results", "--maximize", "gain", "--minimize", "cost").stdout
    assert launch(write("front.yaml", front)).trained == 0
    assert load("results", "front")[["params_x", "params_y"]].values.tolist() == [[2, 0], [1, 0]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("best results", "is a grid. Name the metric to rank by, with --maximize"),
        ("best results --maximize upp", "Reported: loss, up, test_up"),
        ("best results --maximize up --minimize up", "both maximized and minimized"),
        ("best results --maximize up --variant x", "has variant = x"),
        ("best results --sweep x", "Stored: s (default)"),
        ("best nowhere", "is not a catsweep storage"),
        *((f"launch s.yaml --time-limit {time}", "such as 4h") for time in ["90", "0s", "-1h", "4x", "1:30", "h"]),
    ],
)
def test_bad_arguments_get_a_message_and_status_2(cli, grid, arguments, message):
    result = cli(*arguments.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_warnings_can_be_quietened_through_logging(cli, write):
    write("f.py", "def train(config): return {'test_acc': 1}")
    launch(write("s.yaml", "trainable: f.py:train"))
    loud = cli("best", "results", "--maximize", "test_acc")
    logging.getLogger("catsweep").setLevel(logging.ERROR)
    try:
        quiet = cli("best", "results", "--maximize", "test_acc")
    finally:
        logging.getLogger("catsweep").setLevel(logging.NOTSET)
    assert loud.stderr.startswith("warning: this selects on test_acc")
    assert (quiet.stdout, quiet.stderr) == (loud.stdout, "")


@pytest.fixture
def clock(monkeypatch):
    """The clock of time limits, which moves only when a test moves it."""
    clock = types.SimpleNamespace(now=1000.0)
    monkeypatch.setattr("time.monotonic", lambda: clock.now)
    return clock


@pytest.mark.parametrize(
    ("limit", "seconds"), [("90s", 90), ("1h30m", 5400), ("1.5 h", 5400), ("2d", 172_800), ("3min", 180), (7, 7)]
)
def test_a_time_limit_has_units(cluster, clock, write, limit, seconds):
    write("f.py", "def train(c): return 1")
    launch(write("s.yaml", "trainable: f.py:train"), time_limit=limit)
    assert cluster.jobs[0].limits.deadline == 1000 + seconds


def test_a_time_limit_ends_a_search_cleanly_and_the_next_launch_finishes_it(search, cluster, clock, cli):
    run = search("return {'loss': c['x']}", "space: {x: {low: 0.0, high: 1.0}}, minimize: loss, trials: 9")
    cluster.spy = lambda message: setattr(clock, "now", clock.now + isinstance(message, Began))
    result = cli("launch", "s.yaml", "--time-limit", "5s")
    assert (result.exit_code, "time limit was reached" in result.stderr) == (0, True)
    assert "has not finished" in result.stdout and "best so far" in cli("best", "results").stderr
    assert (load("results", "s")["status"] == "done").sum() == 5
    outcome = launch("s.yaml", time_limit=6)
    assert (outcome.wanted, outcome.stored, outcome.trained, outcome.pending) == (18, 5, 6, 7)
    assert run()["status"].tolist() == ["done"] * 9


@pytest.mark.slow
def test_a_pack_that_runs_out_of_time_goes_on_from_a_fresh_checkpoint(cluster, clock, write, capsys):
    write("m.py", "from packs import Toy")
    write("s.yaml", "trainable: m.py:Toy\nseeds: 4")
    launch("s.yaml", storage="undisturbed")
    cluster.spy = lambda message: setattr(clock, "now", clock.now + isinstance(message, Advanced))
    assert launch("s.yaml", time_limit=1).pending == 4
    launch("s.yaml")
    assert "4 to train, 2 of them from checkpoints" in capsys.readouterr().err
    histories = [pd.read_parquet(f"{storage}/s/default/history.parquet") for storage in ("undisturbed", "results")]
    pd.testing.assert_frame_equal(*histories, check_exact=True)
