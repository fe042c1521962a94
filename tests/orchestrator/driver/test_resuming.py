"""Going on after a stop, on both back ends, with everything real but Ray."""

import contextlib
import io
import signal
import threading
import time
from pathlib import Path

import pandas as pd
import pytest
import torch
from packs import Toy, members, train

from catsweep.analysis import StorageError, load, load_artifacts
from catsweep.analysis.store import Storage
from catsweep.analysis.store.checkpoints import Checkpoints
from catsweep.orchestrator import launch, load_model
from catsweep.orchestrator.plan.devices import Machine
from catsweep.orchestrator.worker import function_call
from catsweep.orchestrator.worker.messages import Completed
from catsweep.trainables.engine import epochs
from catsweep.trainables.engine.packed.pack import Pack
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


@pytest.mark.slow
@pytest.mark.parametrize(("forgetful", "again"), [(False, [4, 5, 6]), (True, [1, 2, 3, 4, 5, 6, 7])])
def test_a_function_resumes_with_its_history_its_selected_epoch_and_its_patience(
    steps, write, monkeypatch, place, forgetful, again
):
    rules = "select: {minimize: loss}\nstop: {minimize: loss, patience: 4}\nisolate: false"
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
    write("f.py", code), write("s.yaml", "trainable: f.py:train\ncheckpoint_every: 0.1s\nisolate: false")
    with pytest.raises(KeyboardInterrupt):
        launch("s.yaml", storage=place.location)
    assert launch("s.yaml", storage=place.location).trained == 1


OWN_FILES = """
    import os, pathlib
    def train(config):
        state = pathlib.Path("state")
        for epoch in range(int(state.read_text()) + 1 if state.exists() else 1, 10):
            print(0, epoch, file=open(os.environ["STEPS"], "a"), flush=True)
            if epoch == int(os.environ.get("BREAK_AT", 0)):
                raise OSError("broken off")
            state.write_text(str(epoch))
            yield {"loss": abs(epoch - 2)} | ({"epoch": epoch} if config["numbered"] else {})
"""


def test_a_function_that_resumes_from_its_own_files_keeps_its_history(steps, write, monkeypatch, place):
    rules = "select: {minimize: loss}\nstop: {minimize: loss, patience: 5}"
    write("f.py", OWN_FILES), write("s.yaml", f"trainable: f.py:train\nparams: {{numbered: true}}\n{rules}")
    with monkeypatch.context() as patch:
        patch.setenv("BREAK_AT", "6")
        assert launch("s.yaml", storage=place.location).failed == 1
    launch("s.yaml", storage=place.location)
    assert steps(0) == [1, 2, 3, 4, 5, 6, 6, 7, 8]
    assert history(place)["epoch"].tolist() == [*range(1, 8)]
    assert load(place.location, "s")["epoch"].tolist() == [2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "last", "trained"),
    [
        ("params: {numbered: true}", 9, 9),
        ("params: {numbered: true}\nstop: {minimize: loss, patience: 2}", 4, 6),
        ("params: {numbered: false}", 9, 18),
    ],
)
def test_a_function_that_had_ended_in_its_folder_when_a_kill_took_its_record(steps, write, place, keys, last, trained):
    write("f.py", OWN_FILES), write("s.yaml", f"trainable: f.py:train\n{keys}")
    launch("s.yaml", storage=place.location)
    files = Storage(place.location).files
    files.each(files.delete, files.names("_records"))
    assert launch("s.yaml", storage=place.location).trained == 1
    assert history(place)[["epoch", "metrics_loss"]].values.tolist() == [[n, abs(n - 2)] for n in range(1, last + 1)]
    assert len(steps(0)) == trained


def test_a_long_history_is_not_written_at_every_checkpoint_but_at_a_failure(cluster, write, monkeypatch):
    monkeypatch.setattr(function_call, "LONG_HISTORY", 2), monkeypatch.setattr(function_call, "WRITING_SHARE", 1e-9)
    monkeypatch.setenv("STEPS", "/dev/null"), monkeypatch.setenv("BREAK_AT", "8")
    written, add = [], Checkpoints.add
    monkeypatch.setattr(Checkpoints, "add", lambda *call: written.append(call[2]) or add(*call))
    write("f.py", TUNED.replace("KeyboardInterrupt", "OSError"))
    launch(write("s.yaml", "trainable: f.py:train\nparams: {x: 0}\nisolate: false"))
    assert written == [1, 7]


@pytest.mark.parametrize("errors", [1, 99])
def test_a_workers_storage_error_is_tried_again_once_and_then_ends_the_launch(cluster, write, monkeypatch, errors):
    left, add = [*range(errors)], Storage.add_weights

    def flaky(*call):
        if left and left.pop() >= 0:
            raise StorageError("can't write")
        return add(*call)

    monkeypatch.setattr(Storage, "add_weights", flaky)
    write("m.py", "from packs import Toy"), write("s.yaml", "trainable: m.py:Toy")
    with pytest.raises(RuntimeError, match=r"on node \S+: can't write") if errors > 1 else contextlib.nullcontext():
        launch("s.yaml")
    assert (load("results", "s")["status"][0], len(cluster.jobs)) == ("done" if errors == 1 else "pending", 2)


def test_checkpoints_of_other_layers_are_passed_over():
    class Wider(Toy):
        def __init__(self, config):
            super().__init__(config)
            self.unused = torch.nn.Parameter(torch.ones(3))

    saved = next(e for e in train(Toy, members({}, (0, {})), checkpoint_seconds=0)[1] if isinstance(e, Checkpointed))
    assert (
        train(Wider, [Member("0", {}, 0, saved.dump())])[0]["0"].history
        == train(Wider, members({}, (0, {})))[0]["0"].history
    )


def test_a_model_with_no_checkpoints_ends_its_run_before_it_is_handed_back():
    class Counting(Toy):
        def loss(self, batch, numbers):
            self.steps = getattr(self, "steps", 0) + 1
            steps.append(1)
            return super().loss(batch, numbers)

    steps = []  # a global and an attribute have this name too, which must not hide it from the engine
    finished = train(Counting, members({}, (0, {})), limits=Limits(order=lambda: "leave" if len(steps) > 5 else None))[
        0
    ]
    assert finished["0"].epoch == 6


def test_the_last_pack_is_resumed_whole_unless_there_are_now_more_devices(cluster, write):
    write("m.py", "from packs import Toy")
    write("s.yaml", "trainable: m.py:Toy\nseeds: 8\ncheckpoint_every: 0.000001s")
    ended = []

    def interrupt(message):
        if isinstance(message, Completed):
            ended.append(message)
        if ended and isinstance(message, Advanced):
            raise KeyboardInterrupt

    cluster.spy = interrupt
    with pytest.raises(KeyboardInterrupt):
        launch("s.yaml")
    for cores, sizes in [(2, [4]), (4, [1] * 4)]:
        cluster.nodes, cluster.jobs[:] = [Machine(cores)], []
        with pytest.raises(KeyboardInterrupt):
            launch("s.yaml")
        assert [len(job.runs) for job in cluster.jobs] == sizes


def test_a_signal_is_put_off_until_the_pack_is_saved_and_then_reaches_the_callers_handler(cluster, write):
    write("m.py", "from packs import Toy")
    write("s.yaml", "trainable: m.py:Toy\nseeds: 4")
    heard = []
    cluster.spy = lambda message: isinstance(message, Advanced) and signal.raise_signal(signal.SIGTERM)
    before = signal.signal(signal.SIGTERM, lambda *_: heard.append(len(list(Path("results").glob("*/*/*.ckpt")))))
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
    monkeypatch.setattr(epochs, "LONG_EPOCH_SECONDS", 0)
    runs, steps, step = members({}, (0, {}), (1, {})), [], Pack.take_step
    whole, _ = train(Toy, runs)  # the first pack is also checked, which takes steps
    monkeypatch.setattr(Pack, "take_step", lambda *call: steps.append(step(*call)))
    events = train(Toy, runs, limits=Limits(order=lambda: "stop" if len(steps) >= 7 else None))[1]
    saved = [event for event in events if isinstance(event, Checkpointed)]
    assert (len(steps), [event.epoch for event in saved]) == (7, [2, 2])
    resumed = train(Toy, [Member(m.run_id, m.params, m.seed, e.dump()) for m, e in zip(runs, saved, strict=True)])[0]
    assert resumed["1"].history == whole["1"].history
