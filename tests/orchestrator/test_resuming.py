"""Going on after a stop, on both back ends, with everything real but Ray."""

import io
import signal
import threading
import time
from pathlib import Path

import pandas as pd
import pytest
from packs import Toy, members, train
from ray import tune  # noqa: F401  the stand-in cluster has a Tune session only once this is imported

from catsweep.analysis import load, load_artifacts
from catsweep.orchestrator import launch, load_model
from catsweep.orchestrator.devices import Node
from catsweep.orchestrator.messages import Completed
from catsweep.trainables.engine import pack
from catsweep.trainables.events import Advanced, Checkpointed, Member
from catsweep.trainables.limits import Limits

TUNED = """
    import os, pathlib, tempfile
    from ray import tune
    def train(config):
        step = 0
        if (checkpoint := tune.get_checkpoint()) and not config.get("forgetful"):
            step = int(pathlib.Path(checkpoint.path, "step").read_text())
        while step < 9:
            step += 1
            print(config["x"], step, file=open(os.environ["STEPS"], "a"), flush=True)
            if step == int(os.environ.get("BREAK_AT", 0)):
                raise KeyboardInterrupt
            with tempfile.TemporaryDirectory() as folder:
                pathlib.Path(folder, "step").write_text(str(step))
                metrics = {"loss": config["x"] + abs(step - 2), "curve": [step, step]}
                metrics |= {"epoch": step} if config.get("forgetful") else {}
                tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(folder) if step % 2 else None)
"""


@pytest.fixture
def steps(write, monkeypatch, cluster):
    write("f.py", TUNED)
    monkeypatch.setenv("STEPS", str(path := write("steps", "")))
    return lambda x: [int(step) for own, step in map(str.split, path.open()) if own == str(x)]


def history(place, sweep="s"):
    return pd.read_parquet(io.BytesIO(place.files()[f"{sweep}/default/history.parquet"]))


@pytest.mark.parametrize(("forgetful", "again"), [(False, [4, 5, 6]), (True, [1, 2, 3, 4, 5, 6])])
def test_a_function_resumes_with_its_history_its_selected_epoch_and_its_patience(
    steps, write, monkeypatch, place, forgetful, again
):
    rules = "select: {minimize: loss}\nstop: {minimize: loss, patience: 4}"
    write("s.yaml", f"trainable: f.py:train\nparams: {{x: 0, forgetful: {str(forgetful).lower()}}}\n{rules}")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("BREAK_AT", "5")
        launch("s.yaml", storage=place.location)
    launch("s.yaml", storage=place.location)
    assert steps(0) == [1, 2, 3, 4, 5, *again]
    assert history(place)[["epoch", "metrics_loss"]].values.tolist() == [[n, abs(n - 2)] for n in range(1, 7)]
    ((run_id, epoch),) = load(place.location, "s")[["run_id", "epoch"]].values
    assert (epoch, load_artifacts(place.location, run_id)["curve"].tolist()) == (2, [2, 2])
    assert Path(load_model(place.location, run_id).path, "step").read_text() == "1"


def test_a_function_that_survives_a_rung_goes_on_from_its_checkpoint(steps, write, place):
    search = "{space: {x: [0, 1, 2]}, minimize: loss, trials: 3, pruner: {kind: halving, min_epochs: 3, factor: 3}}"
    launch(write("s.yaml", f"trainable: f.py:train\nparams: {{epochs: 9}}\nsearch: {search}"), storage=place.location)
    assert [steps(x) for x in range(3)] == [[*range(1, 10)], [1, 2, 3], [1, 2, 3]]
    assert not [name for name in place.files() if name.startswith("_checkpoints/")]


def test_a_functions_folder_is_stored_while_it_runs_whether_or_not_it_reports(cluster, write, place, monkeypatch):
    code = """
        import builtins, os
        def train(config):
            if os.path.exists("state"):
                return 1
            open("state", "w").close()
            builtins.until_stored()
            raise KeyboardInterrupt
    """

    def until_stored():
        for _ in range(600):
            if any(name.endswith("/state") for name in place.files()):
                return
            time.sleep(0.1)

    monkeypatch.setattr("builtins.until_stored", until_stored, raising=False)
    write("f.py", code), write("s.yaml", "trainable: f.py:train\ncheckpoint_every: 0.1s")
    with pytest.raises(KeyboardInterrupt):
        launch("s.yaml", storage=place.location)
    assert launch("s.yaml", storage=place.location).trained == 1


def test_the_last_pack_is_resumed_whole_unless_there_are_now_more_devices(cluster, write):
    write("m.py", "from packs import Toy")
    write("s.yaml", "trainable: m.py:Toy\nseeds: 8\ncheckpoint_every: 0.000001s")
    ended = []

    def interrupt(message):
        ended.extend([message] * isinstance(message, Completed))
        if ended and isinstance(message, Advanced):
            raise KeyboardInterrupt

    cluster.spy = interrupt
    with pytest.raises(KeyboardInterrupt):
        launch("s.yaml")
    for cores, sizes in [(2, [4]), (4, [1] * 4)]:
        cluster.nodes, cluster.jobs[:] = [Node(cores)], []
        with pytest.raises(KeyboardInterrupt):
            launch("s.yaml")
        assert [len(job.tasks) for job in cluster.jobs] == sizes


def test_a_signal_is_put_off_until_the_pack_is_saved_and_then_reaches_the_callers_handler(cluster, write):
    write("m.py", "from packs import Toy")
    write("s.yaml", "trainable: m.py:Toy\nseeds: 4")
    heard = []
    cluster.spy = lambda message: isinstance(message, Advanced) and signal.raise_signal(signal.SIGTERM)
    before = signal.signal(signal.SIGTERM, lambda *_: heard.append(len(list(Path("results/_checkpoints").iterdir()))))
    try:
        with pytest.raises(KeyboardInterrupt):
            launch("s.yaml")
    finally:
        signal.signal(signal.SIGTERM, before)
    assert heard == [2]


def test_a_launch_works_from_any_thread(cluster, write):
    write("f.py", "def train(config): return 1")
    (thread := threading.Thread(target=launch, args=[write("s.yaml", "trainable: f.py:train")])).start()
    thread.join()
    assert load("results", "s")["status"].tolist() == ["done"]


def test_a_stop_in_a_long_epoch_saves_the_one_before_at_once(monkeypatch):
    monkeypatch.setattr(pack, "LONG_EPOCH_SECONDS", 0)
    runs, steps, step = members({}, (0, {}), (1, {})), [], pack.Step.__call__
    monkeypatch.setattr(pack.Step, "__call__", lambda *call: steps.append(step(*call)))
    events = train(Toy, runs, limits=Limits(order=lambda: "stop" if len(steps) >= 7 else None))[1]
    saved = [event for event in events if isinstance(event, Checkpointed)]
    assert (len(steps), [event.epoch for event in saved]) == (7, [2, 2])
    resumed = train(Toy, [Member(m.run_id, m.params, m.seed, e.dump()) for m, e in zip(runs, saved, strict=True)])[0]
    assert resumed["1"].history == train(Toy, runs)[0]["1"].history
