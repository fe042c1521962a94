"""`catsweep clean` on storages that launches have made."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from catsweep.analysis import StorageError, load, load_artifacts
from catsweep.analysis.store import Storage
from catsweep.analysis.store.files import Files
from catsweep.orchestrator import launch, load_model
from catsweep.orchestrator.plan.devices import Machine
from catsweep.orchestrator.worker.messages import Completed
from catsweep.trainables.engine.epochs import Epochs

FORMAT_1 = Path(__file__).parents[2] / "data/format1"
SWEEPS = ("plain/grid", "search", "line", "tuned", "catlpn", "stopped")


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A copy of the storage of format 1, as old as its names say, with its sweeps in the working folder."""
    monkeypatch.chdir(shutil.copytree(FORMAT_1, tmp_path / "project"))
    for path in Path("storage").rglob("*"):
        os.utime(path, (1e9, 1e9))


def files(root="storage"):
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in Path(root).rglob("*") if path.is_file()}


@pytest.mark.usefixtures("project")
def test_a_listing_changes_nothing_and_imports_neither_torch_nor_ray():
    code = "from catsweep.orchestrator.cli import main; import sys; main(standalone_mode=False); print(*sys.modules)"
    before, times = files(), [path.stat().st_mtime for path in Path("storage").rglob("*")]
    command = [sys.executable, "-c", code, "clean", "storage", "--sweep", "line"]
    *lines, modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines[-1] == "Nothing was removed. Add --yes to remove them."
    assert "2 finished runs would be removed" in lines[-2]
    assert not {"torch", "ray"} & set(modules.split())
    assert (files(), [path.stat().st_mtime for path in Path("storage").rglob("*")]) == (before, times)


@pytest.mark.usefixtures("project")
def test_bad_input_is_named(cli):
    unknown, nowhere = cli("clean", "storage", "--sweep", "plain", "--yes"), cli("clean", ".", "--yes")
    assert (unknown.exit_code, nowhere.exit_code) == (2, 2)
    assert "no sweep 'plain'" in unknown.stderr and "Did you mean 'plain/grid'?" in unknown.stderr
    assert "is not a catsweep storage" in nowhere.stderr
    assert cli("clean", "storage", "--sweep", "", "--yes").exit_code == 2
    assert files() == files(FORMAT_1 / "storage")


@pytest.mark.slow
@pytest.mark.usefixtures("project")
def test_format_1_loses_only_a_dead_heartbeat_and_still_resumes(cli, cluster, monkeypatch):
    before = files()
    assert cli("clean", "storage", "--yes").stdout.endswith("Removed 204 B.\n")
    assert files() == {name: content for name, content in before.items() if not name.startswith("_launches/")}

    cli("clean", "storage", "--sweep", "line", "--yes")
    epochs, train_epoch = [], Epochs._train_epoch
    monkeypatch.setattr(Epochs, "_train_epoch", lambda loop, epoch: epochs.append(epoch) or train_epoch(loop, epoch))
    cluster.nodes = [Machine(1)]
    launch("stopped.yaml", storage="storage")
    assert epochs == [3, 4, 5, 6]
    assert load("storage", "stopped")["metrics_slope"].tolist() == [1 - 0.5**6, 1 - 0.75**6]
    assert launch("line.yaml", storage="storage").trained == 2


@pytest.mark.slow
@pytest.mark.usefixtures("project")
def test_format_1s_sweeps_go_one_by_one_with_a_kill_after_every_delete(cli, monkeypatch):
    expected, delete = {sweep: load("storage", sweep) for sweep in SWEEPS}, Files.delete

    def dying(self, name):
        was_there = self.size(name) is not None
        delete(self, name)
        if was_there and not name.startswith("_launches/."):
            raise KeyboardInterrupt

    monkeypatch.setattr(Files, "delete", dying)
    for sweep in SWEEPS:
        del expected[sweep]
        while (result := cli("clean", "storage", "--sweep", sweep, "--yes")).exit_code == 130:
            for name, frame in list(expected.items())[:2]:
                pd.testing.assert_frame_equal(load("storage", name), frame)
            if (sweep, "default") in Storage("storage").launched():
                assert cli("report", "storage", "--sweep", sweep).exit_code == 0
        assert f"no sweep {sweep!r}" in result.stderr
        assert {name for name, _ in Storage("storage").launched()} == expected.keys()
    assert set(files()) == {"catsweep.json", "_runs/.lock"}


@pytest.mark.slow
def test_an_earlier_launch_still_reports_and_is_not_trained_again(place, cluster, write, cli):
    write("line.py", (FORMAT_1 / "line.py").read_bytes())
    write("s.yaml", "trainable: line.py:Line\nparams: {optimizer: sgd, epochs: 2}\ngrid: {lr: [0.5, 0.25]}")
    launch("s.yaml", storage=place.location)
    first, (old,) = load(place.location, "s"), Storage(place.location).launches()["s", "default"]
    kept, dropped = first["run_id"]
    launch("s.yaml", storage=place.location, overrides="grid.lr=[0.5]", rerun=True)

    result = cli("clean", place.location, "--yes")
    assert "1 finished run that no sweep's latest launch uses will lose its weights" in result.stdout
    assert {name.split("/")[1][:18] for name in place.files() if name.startswith(("_w", "_a", "_st"))} == {f"{kept}.1"}
    assert load_model(place.location, kept).slope.item() == 1 - 0.5**2
    assert load(place.location, "s", launch=old)["metrics_slope"].tolist() == first["metrics_slope"].tolist()
    assert cli("report", place.location, "--launch", old).exit_code == 0
    for loader in (load_model, load_artifacts):
        with pytest.raises(StorageError, match=dropped):
            loader(place.location, dropped)
    assert launch("s.yaml", storage=place.location).trained == 0


@pytest.mark.slow
def test_cleaning_at_every_event_of_a_search_changes_nothing(search, cluster, cli):
    body = """
        start = int(open("done").read()) if os.path.exists("done") else 0
        for epoch in range(start + 1, c["epochs"] + 1):
            open("done", "w").write(str(epoch))
            yield {"epoch": epoch, "loss": c["x"] + 1 / epoch, "start": start}
    """
    keys = "space: {x: [1, 2, 3]}, minimize: loss, trials: 3, pruner: {kind: halving, min_epochs: 1, factor: 3}"
    run, outputs = search(body, keys, "params: {epochs: 3}\nisolate: false"), []

    def spy(event):
        if isinstance(event, Completed):
            before = files("results")
            outputs.append(cli("clean", "results", "--yes").stdout)
            assert before.keys() <= files("results").keys()

    cluster.spy = spy
    found = run()
    assert len(outputs) >= 4 and all("What it may need is kept" in output for output in outputs)
    assert load("results", "s").query("status == 'done'")[["params_x", "metrics_start"]].values.tolist() == [[1, 1]]

    cluster.spy = lambda event: None
    assert cli("clean", "results", "--sweep", "s", "--yes").exit_code == 0
    assert set(files("results")) == {"catsweep.json", "_runs/.lock"}
    assert run().drop(columns="seconds", errors="ignore").equals(found.drop(columns="seconds", errors="ignore"))


@pytest.mark.slow
@pytest.mark.usefixtures("project", "cluster")
def test_a_half_removed_search_gives_the_same_numbers_if_it_is_launched_again(cli, monkeypatch):
    columns = ["run_id", "phase", "status", "epoch", "metrics_loss"]
    expected, delete, copies = load("storage", "search")[columns], Files.delete, []

    def copying(self, name):
        delete(self, name)
        if name.startswith(("_records/", "_searches/")):
            copies.append(shutil.copytree("storage", f"killed{len(copies)}"))

    with monkeypatch.context() as patch:
        patch.setattr(Files, "delete", copying)
        cli("clean", "storage", "--sweep", "search", "--yes")
    assert len(copies) > 5
    for copy in copies:
        launch("search.yaml", storage=copy, overrides="isolate=false")
        found = load(copy, "search")[columns]
        assert sorted(found.values.tolist()) == sorted(expected.values.tolist())
