"""Order and age, on machines whose clocks are fast, slow or jumping."""

import itertools
import os
import random
import shutil
import time
from datetime import datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from catsweep.analysis import load, load_table, status
from catsweep.analysis.store import Attempt, Heartbeat, Pace, Storage, names, resume_points
from catsweep.orchestrator import launch
from catsweep.orchestrator.driver import loop
from catsweep.orchestrator.executors.tune import relay

pytestmark = pytest.mark.usefixtures("cluster")
FORMAT_1 = Path(__file__).parents[1] / "data/format1"
HOUR = 3600
SWEEP = "trainable: f.py:train\nisolate: false\n"
CURVES = "for epoch in range(1, 5):\n    yield {'loss': (c['x'] - 0.3) ** 2 + 1 / epoch}"
PRUNED = "space: {x: {low: 0.0, high: 1.0}}, minimize: loss, repeatable: true, batch: 2, trials: 6, "
PRUNED += "pruner: {min_epochs: 1, factor: 2}"


@pytest.fixture
def clock(monkeypatch):
    """The wall clock as catsweep reads it, which is `ahead()` seconds fast. The storage's own stays right."""
    clock, real = SimpleNamespace(ahead=lambda: 0), time.time
    wrong = SimpleNamespace(now=lambda zone: datetime.now(zone) + timedelta(seconds=clock.ahead()))
    monkeypatch.setattr(names, "datetime", wrong)
    monkeypatch.setattr(time, "time", lambda: real() + clock.ahead())
    clock.set = lambda seconds: setattr(clock, "ahead", lambda: seconds)
    return clock


@pytest.mark.parametrize(("place", "errors"), [("folder", (HOUR, 0)), ("s3", (0, -HOUR))], indirect=["place"])
def test_every_reader_shows_the_launch_that_came_last(write, clock, cli, place, errors):
    write("f.py", "def train(c): return {'loss': c['x']}")
    write("s.yaml", SWEEP + "profiles: {a: {}, b: {}}")
    for error, x, profile in zip((errors[0], *errors), (1, 2, 3), "aba", strict=True):
        clock.set(error)
        launch("s.yaml", storage=place.location, profile=profile, overrides=f"grid.x=[{x}]")
    assert load(place.location, "s")["metrics_loss"].tolist() == [3]
    assert load_table(place.location, "s")["mean"].tolist() == [3]
    assert "x: 3" in cli("best", place.location, "--minimize", "loss").stdout
    assert "|    3 |" in cli("report", place.location, "--profile", "a").stdout
    listed = cli("report", place.location, "--list").stdout.splitlines()
    assert [line.partition("grid.x=[")[2][0] for line in listed] == ["1", "2", "3"]


def test_a_search_under_jumping_clocks_replays_as_it_went(search, clock, cluster):
    run, columns = search(CURVES, PRUNED, "isolate: false"), ["trial", "params_x", "status", "pruned_at"]
    run(storage="steady")
    expected = run("search.trials=10", storage="steady")[columns]
    rng = random.Random(0)
    clock.ahead = lambda: rng.uniform(-HOUR, HOUR)
    run()
    pd.testing.assert_frame_equal(run("search.trials=10")[columns], expected)
    starts = cluster.starts
    pd.testing.assert_frame_equal(run("search.trials=10")[columns], expected)
    assert cluster.starts == starts and "pruned" in set(expected["status"])


def test_a_log_that_an_earlier_release_left_out_of_order_keeps_its_promotions(search, cluster):
    run, columns = search(CURVES, PRUNED, "isolate: false"), ["params_x", "status", "pruned_at"]
    expected = run()[columns]
    promotions = [
        path for path in sorted(Path("results").glob("_searches/*/decisions/*")) if "epoch" in path.read_text()
    ]
    for year, path in enumerate(reversed(promotions), 2000):
        path.rename(path.with_name(f"{year}{path.name[4:]}"))
    log = sorted(Path("results").glob("_searches/*/decisions/*"))
    pd.testing.assert_frame_equal(run()[columns], expected)
    assert len(promotions) > 1 and sorted(Path("results").glob("_searches/*/decisions/*")) == log


def test_a_storage_that_an_earlier_release_dated_in_the_future_is_extended(clock, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FORMAT_1, tmp_path / "project"))
    before = Storage("storage").launches()
    clock.set(datetime(2020, 1, 1).timestamp() - time.time())
    assert launch("grid.yaml", storage="storage", overrides="seeds=3").trained == 3
    assert len(load("storage", "plain/grid")) == 12
    after = Storage("storage").launches()
    assert list(after)[-1] == ("plain/grid", "default")
    assert {key: own[: len(before[key])] for key, own in after.items()} == before


def test_a_stored_record_keeps_its_place_before_that_of_a_rival_with_a_slow_clock(write, clock, cluster, monkeypatch):
    """The rival has seen the first launch's segment by the time that it ends its second run."""
    monkeypatch.setattr(loop, "PROGRESS_SECONDS", 0), monkeypatch.setattr(loop, "FLUSH_SECONDS", 0)
    write("f.py", "import os\ndef train(c): return {'rival': int(os.path.exists(c['mark']))}")
    write("s.yaml", f"{SWEEP}seeds: 2\nparams: {{mark: {Path('mark').absolute()}}}")
    launch("s.yaml", storage="first")
    clock.set(-HOUR), write("mark", "")
    cluster.spy = lambda event: shutil.copytree("first/_records", "results/_records", dirs_exist_ok=True)
    assert launch("s.yaml").trained == 2
    assert load("results", "s")["metrics_rival"][1] == 0


def test_the_latest_checkpoint_and_the_order_of_a_log_survive_a_clock_that_runs_backwards(clock, place):
    ticks, run = itertools.count(), Attempt("abc", 0)
    clock.ahead = lambda: -next(ticks)
    (storage := Storage(place.location)).create()
    for epoch in (1, 2, 3):
        storage.add_to_log("launch", b"%d" % epoch)
        node = Storage(place.location).checkpoints
        node.listed([run]), node.add(run, epoch, "pack", b"")
    assert resume_points(storage.checkpoints.listed())[run].epoch == 3
    assert b"".join(text for name, text in sorted(place.files().items()) if name.startswith("_logs/")) == b"123"


def test_leftovers_are_aged_by_the_storage_and_not_by_the_launch(write, clock):
    write("f.py", "def train(c): return 1"), write("s.yaml", SWEEP)
    launch("s.yaml")
    fresh, old = write("results/_records/.a.partial", ""), write("results/_records/.b.partial", "")
    os.utime(old, (time.time() - 25 * HOUR,) * 2)
    for error, seeds in ((-48 * HOUR, 2), (48 * HOUR, 3)):
        clock.set(error)
        launch("s.yaml", overrides=f"seeds={seeds}")
        assert (fresh.exists(), old.exists()) == (True, False)


@pytest.mark.parametrize("error", [HOUR, -HOUR])
def test_a_launch_with_a_wrong_clock_is_seen_to_run(write, monkeypatch, capsys, error):
    write("f.py", "def train(c): return 1")
    launch(write("s.yaml", SWEEP), time_limit=1e-9)
    storage, pace = Storage("results"), Pace(sweep="s", profile="default", text="", training=0)
    name = storage.manifest("s", "default").launch

    def beat(seconds=0):
        storage.beat(Heartbeat(launch=name, host="far", pid=1, time=time.time() + error, devices="", sweeps=[pace]))

    beat()
    with monkeypatch.context() as patch:
        patch.setattr(status, "WATCH_SECONDS", 0.05)
        assert "was last heard from" in status.make_status("results").text
        patch.setattr(time, "sleep", beat)
        assert ": running" in status.make_status("results").text
    launch("s.yaml")
    assert "another launch, on far" in capsys.readouterr().err
    os.utime(f"results/_launches/{name}.json", (time.time() - 600,) * 2)
    launch("s.yaml", overrides="seeds=2")
    assert "another launch" not in capsys.readouterr().err


def test_a_clock_that_jumps_does_not_use_up_the_time_limit(write, clock, cluster):
    write("f.py", "def train(c): return 1")
    cluster.spy = lambda event: clock.set(2 * HOUR)
    assert launch(write("s.yaml", SWEEP + "seeds: 4"), time_limit="1h").trained == 4


def test_a_node_has_the_time_that_the_launch_has_left(monkeypatch):
    post = relay.Relay.__new__(relay.Relay)
    post.mailbox = SimpleNamespace(clock=SimpleNamespace(remote=lambda: 5000.0))
    monkeypatch.setattr(relay, "ray", SimpleNamespace(get=lambda answer: answer))
    monkeypatch.setattr(relay, "time", SimpleNamespace(monotonic=lambda: 70.0))
    assert post.own_time(5030.0) == 100.0
