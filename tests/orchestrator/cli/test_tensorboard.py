"""`--tensorboard`, as TensorBoard's own reader sees it. The storage's exports say what it should find."""

import math
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import wait_until
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.plugins.hparams import metadata

from catsweep.analysis import load
from catsweep.analysis.board import Board
from catsweep.analysis.store import History, Storage
from catsweep.orchestrator import launch
from catsweep.orchestrator.driver import board_feed, loop
from catsweep.orchestrator.worker import training
from catsweep.trainables.events import Advanced

pytestmark = pytest.mark.usefixtures("cluster")
TOY = "trainable: m.py:Toy\nseeds: 2\nparams: {epochs: 4, eval_every: 1}\nresources: {gpus: 0}\n"


@pytest.fixture(autouse=True)
def eager(monkeypatch):
    for module, name in [(loop, "PROGRESS_SECONDS"), (loop, "FLUSH_SECONDS"), (board_feed, "FEED_SECONDS")]:
        monkeypatch.setattr(module, name, 0)
    monkeypatch.setattr(training, "PROGRESS_SECONDS", 0)
    attend = board_feed.BoardFeed.attend
    monkeypatch.setattr(board_feed.BoardFeed, "attend", lambda feed: (attend(feed), feed.writing.result()))


def points(folder):
    """Every point in every file, with none dropped as a duplicate."""
    events = (event for file in sorted(folder.glob("*tfevents*")) for event in LegacyEventFileLoader(str(file)).Load())
    values = ((event.step, value) for event in events for value in event.summary.value)
    return sorted(
        (value.tag, step, str(value.simple_value)) for step, value in values if value.HasField("simple_value")
    )


def board(sweep="s", root="board"):
    folders = list(Path(root, sweep, "default").glob("*"))
    assert len({folder.name[-16:] for folder in folders}) == len(folders)
    return {folder.name[-16:]: points(folder) for folder in folders}


def stored(sweep="s"):
    history = pd.read_parquet(f"results/{sweep}/default/history.parquet").filter(regex="^(run_id|epoch|metrics_.*)$")
    rows = history.melt(["run_id", "epoch"]).dropna()
    return {
        run_id: sorted((tag[8:], epoch, str(float(np.float32(value)))) for _, epoch, tag, value in own.values)
        for run_id, own in rows.groupby("run_id")
    }


def parameters(folder):
    (reader := EventAccumulator(str(folder))).Reload()
    content = reader.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    values = metadata.parse_session_start_info_plugin_data(content).hparams
    return {name: getattr(value, value.WhichOneof("kind")) for name, value in values.items()}


def contents(root="board"):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path(root).rglob("*") if path.is_file()}


def test_a_pack_shows_as_it_trains_and_has_each_point_once_after_resuming_and_rerunning(write, cluster):
    write("m.py", "from packs import Toy"), write("s.yaml", TOY + "grid: {lr: [0.01, 0.1]}")
    cluster.nodes[:] = [type(cluster.nodes[0])(1)]
    cluster.spy = lambda event: isinstance(event, Advanced) and event.fraction == 0.5 and signal.raise_signal(2)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            launch("s.yaml", tensorboard="board")
    finally:
        signal.signal(signal.SIGINT, before)
    early = board()
    assert len(early) == 4 and all({1, 2} <= {step for _, step, _ in own} <= {1, 2, 3} for own in early.values())
    folder = min(Path("board/s/default").iterdir())
    (watcher := EventAccumulator(str(folder))).Reload()

    cluster.spy = lambda event: None
    launch("s.yaml", tensorboard="board")
    assert board() == stored() and all(set(own) < set(stored()[run_id]) for run_id, own in early.items())
    assert [event.step for event in watcher.Reload().Scalars("train_loss")] == [1, 2, 3, 4]
    assert folder.name == f"lr=0.01,seed=0,{load('results', 's')['run_id'][0]}"
    assert parameters(folder).items() >= {"lr": 0.01, "epochs": 4, "seed": 0, "sweep": "s"}.items()

    untouched = contents()
    launch("s.yaml", tensorboard="board")
    assert contents() == untouched
    launch("s.yaml", tensorboard="board", rerun=True)
    assert board() == stored()


def test_a_functions_fractions_parts_and_nans(write):
    code = """
        def train(config):
            if config["kind"] == "fractions":
                for epoch in (1, 1.5, 1.5001, 2):
                    yield {"epoch": epoch, "a": 1e300 if epoch == 1 else -epoch}
                return
            for epoch in (0, 1):
                yield {"epoch": epoch, "a": 1}
                yield {"epoch": epoch, "b": float("nan") if epoch == 0 else 3}
                if config["kind"] == "revised":
                    yield {"epoch": epoch, "a": 2}
    """
    write("f.py", code)
    write("s.yaml", "trainable: f.py:train\nisolate: false\ngrid: {kind: [fractions, parts, revised]}")
    launch("s.yaml", tensorboard="board")
    fractions, parts, revised = ([p for p in board()[run] if p[0] != "epoch"] for run in load("results", "s")["run_id"])
    assert [(step, float(value)) for _, step, value in fractions] == [
        (1000, math.inf),
        (1500, -1.5),
        (1501, pytest.approx(-1.5001)),
        (2000, -2),
    ]
    assert parts == [("a", 0, "1.0"), ("a", 1, "1.0"), ("b", 0, "nan"), ("b", 1, "3.0")]
    assert revised == [("a", 0, "2.0"), ("a", 1, "2.0"), ("b", 0, "nan"), ("b", 1, "3.0")]
    assert len(list(Path("board").glob("*/*/kind=parts*/*tfevents*"))) == 1


def test_a_running_tensorboard_follows_a_history_that_is_revised_at_every_step(write):
    write("f.py", "def train(config): return 1")
    launch(write("s.yaml", "trainable: f.py:train\nisolate: false"))
    manifest = (storage := Storage("results")).manifest("s", "default")
    (record,) = storage.records(manifest.run_ids()).values()
    writer, watcher, whole = Board(Path("board")), None, []
    for epoch in range(1, 6):
        for step in range(3):
            history = History.of([*whole, (epoch, {"loss": epoch + step / 4})])
            writer.show(manifest, {record.run_id: record._replace(status="pending", history=history)})
            watcher = (watcher or EventAccumulator(str(*Path("board/s/default").iterdir()))).Reload()
        whole.append((epoch, {"loss": epoch + 0.5}))
    writer.show(manifest, {record.run_id: record._replace(history=History.of(whole))})
    assert [(event.step, event.value) for event in watcher.Reload().Scalars("loss")] == [(e, e + 0.5) for e, _ in whole]
    assert len(list(Path("board").rglob("*tfevents*"))) == 2


def test_a_search_with_rungs_between_evaluations_and_sweeps_that_share_runs(write):
    search = "{space: {lr: {low: 0.001, high: 0.1}}, minimize: train_loss, trials: 4, pruner: {min_epochs: 1}}"
    write("m.py", "from packs import Toy"), write("s.yaml", f"{TOY.replace('every: 1', 'every: 2')}search: {search}")
    write("a.yaml", TOY + "grid: {lr: [0.01, 0.1]}"), write("b.yaml", TOY + "grid: {lr: [0.1]}")
    launch(write("cluster.yaml", "tensorboard: board\nsweeps: [a.yaml, b.yaml, s.yaml]"))
    assert {"pruned", "done"} == set(load("results", "s")["status"])
    assert [board(sweep) for sweep in "abs"] == [stored(sweep) for sweep in "abs"]
    assert board("b").keys() < board("a").keys() and list(Path("board/s/default").glob("trial=1,lr=0.*,seed=1,*"))


def test_any_text_is_a_safe_name_and_a_new_axis_renames_a_folder(write):
    write("f.py", "def train(config): return {'a/b é': 1.5}")
    texts = ["../../up", "a/b", "a_b", "x" * 300, "x" * 301, "é\n\x00 tfevents"]
    params = "params: {net: {depth: 2, sizes: [1, 2]}, fast: true, none: null, huge: 12345678901234567890}"
    write("s.yaml", f"trainable: f.py:train\nisolate: false\n{params}\ngrid:\n  text: {texts}".replace("'", '"'))
    launch("s.yaml", tensorboard="deep/board")
    assert board(root="deep/board") == stored() and len(stored()) == 6
    assert {len(path.parts) for path in Path("deep").rglob("*") if path.is_file()} == {6}
    found = [parameters(folder) for folder in Path("deep/board/s/default").iterdir()]
    assert sorted(own["text"] for own in found) == sorted(texts)
    flat = {"net.depth": 2, "net.sizes": "[1,2]", "fast": True, "none": "null", "huge": "12345678901234567890"}
    assert found[0].items() >= flat.items()
    launch("s.yaml", tensorboard="deep/board", overrides="grid.fast=[true, false]")
    assert board(root="deep/board") == stored() and len(list(Path("deep").glob("*/*/*/*fast=*"))) == 12


def test_a_finished_storage_fills_a_folder_with_no_torch_or_ray_and_a_cut_file_is_repaired(write, cli):
    write("f.py", "def train(config):\n    yield from ({'loss': config['seed'] + i} for i in range(200))")
    for name in "st":
        launch(write(f"{name}.yaml", "trainable: f.py:train\nseeds: 2\nisolate: false"))
    launch("s.yaml", tensorboard="by launch")
    script = "import sys; sys.modules.update(torch=None, ray=None); from catsweep.orchestrator.cli import main; main()"
    command = [sys.executable, "-c", script, "report", "results", "--tensorboard", "board", "--sweep", "s"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout, "curves of 2 runs" in result.stderr) == (0, "", True), result.stderr
    assert board() == board(root="by launch") == stored() and not Path("board/t").exists()
    file = next(Path("board").rglob("*tfevents*"))
    file.write_bytes(file.read_bytes()[:-30])
    assert cli("report", "results", "--tensorboard", "board").exit_code == 0
    assert board() == board("t") == stored()
    for flags in (["--list"], ["--where", "seed=0"], ["--sweep", "u"]):
        assert cli("report", "results", "--tensorboard", "board", *flags).exit_code == 2


def test_a_folder_that_cant_be_written_is_an_error_before_training_and_a_note_later(write, cluster, cli):
    write("m.py", "from packs import Toy"), write("s.yaml", TOY), write("taken", "")
    refused = cli("launch", "s.yaml", "--tensorboard", "taken/board")
    assert (refused.exit_code, cluster.starts) == (2, 0) and "taken/board: a file is in the way" in refused.stderr

    def spoil(event):
        if isinstance(event, Advanced) and Path("board").is_dir():
            wait_until(lambda: shutil.rmtree("board", ignore_errors=True) or not Path("board").exists())
            write("board", "")

    cluster.spy = spoil
    result = cli("launch", "s.yaml", "--tensorboard", "board")
    assert (result.exit_code, result.stderr.count("note: can't write TensorBoard's files")) == (0, 1)
    assert set(load("results", "s")["status"]) == {"done"}
