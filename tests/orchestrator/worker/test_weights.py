"""`keep` and `load_model`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from packs import CATLPN, CPU, RENDERER

from catsweep.analysis import StorageError, load
from catsweep.orchestrator import launch, load_model
from catsweep.trainables import registry
from catsweep.trainables.engine import draws
from catsweep.trainables.events import Advanced

pytestmark = pytest.mark.usefixtures("cluster")
FORMAT_1 = Path(__file__).parents[2] / "data/format1/storage"
GRID = "trainable: m.py:Toy\nseeds: 2\ngrid: {penalty: [0, 5, 50]}\n"


@pytest.fixture(autouse=True)
def model(write):
    write("m.py", "from packs import Toy")


def score(module, row, metric):
    """What the plain module gives, with no engine."""
    config = module.config_class.model_validate_json(row["config"])
    with draws.seeded(CPU, "data"):
        data = module.data(config, CPU)
    with torch.no_grad(), draws.seeded(CPU, "evaluation", row["seed"], row["epoch"]):
        return float(module.evaluate(data, config)[metric])


def kept(sweep="s"):
    stored = {path.name.partition(".")[0] for path in Path("results/_weights").glob("*")}
    runs = load("results", sweep)
    return runs[runs["run_id"].isin(stored)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sweep", "metric"),
    [
        (GRID, "error"),
        (f"trainable: catlpn\nseeds: 4\nparams: {CATLPN | {'epochs': 2}}", "test_loss"),
        (f"trainable: renderer\nseeds: 2\nparams: {RENDERER | {'epochs': 1}}", "mse_all"),
    ],
    ids=["own", "catlpn", "renderer"],
)
def test_a_loaded_model_gives_the_stored_metrics(write, sweep, metric, place):
    launch(write("s.yaml", sweep), storage=place.location)
    for _, row in load(place.location, "s").iterrows():
        module = load_model(place.location, row["run_id"])
        assert not module.training and not module._forward_pre_hooks
        assert score(module, row, metric) == pytest.approx(row[f"metrics_{metric}"], rel=1e-5)


@pytest.mark.slow
def test_the_weights_are_those_of_the_selected_epoch_even_across_a_kill(write, cluster):
    write("s.yaml", "trainable: m.py:Toy\nseeds: 4\nselect: {maximize: error}\ncheckpoint_every: 0.000001s")

    def interrupt(message):
        if isinstance(message, Advanced):
            raise KeyboardInterrupt

    cluster.spy = interrupt
    with pytest.raises(KeyboardInterrupt):
        launch("s.yaml")
    cluster.spy = lambda message: None
    launch("s.yaml")
    runs = load("results", "s")
    assert set(runs["epoch"]) == {1}
    for _, row in runs.iterrows():
        assert score(load_model("results", row["run_id"]), row, "error") == pytest.approx(row["metrics_error"])


def test_a_model_loads_as_it_was_after_its_code_changed_and_its_storage_moved(write, cli):
    code = """
        import torch
        from packs import Toy, ToyConfig
        from lib.sizes import WIDTH
        class Settings(ToyConfig):
            table: str
        class Own(Toy):
            config_class = Settings
            def __init__(self, config):
                super().__init__(config)
                self.extra, self.read = torch.nn.Parameter(torch.zeros(WIDTH)), open(config.table).read()
    """
    write("project/m.py", code), write("project/lib/sizes.py", "WIDTH = 7"), write("project/t.txt", "table")
    launch(write("project/s.yaml", "trainable: m.py:Own\nparams: {table: {file: t.txt}}"))
    shutil.move("project/results", "moved"), shutil.rmtree("project"), os.unlink("m.py")
    module = load_model("moved", load("moved", "s")["run_id"][0])
    assert type(module).__name__ == "Own" and (module.extra.shape, module.read) == ((7,), "table")
    assert "`trainable` needs its path" in cli("best", "moved", "--minimize", "error").stderr
    assert not [path for path in Path("moved").rglob("*.json") if os.getcwd() in path.read_text()]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "penalties"),
    [
        ("", [0, 0, 5, 5, 50, 50]),
        ("keep: none", []),
        ("keep: {maximize: error}", [50, 50]),
        ("keep: best\nselect: {minimize: error}", [0, 0]),
        ("keep: {minimize: typo}", [0, 0, 5, 5, 50, 50]),
    ],
)
def test_keep_decides_which_weights_stay(write, keys, penalties):
    launch(write("s.yaml", GRID + keys))
    assert kept()["params_penalty"].tolist() == penalties


@pytest.mark.slow
def test_a_search_keeps_its_winner_on_every_seed(write):
    search = "{space: {penalty: [0, 5, 50]}, minimize: error, trials: 3, confirm: {top: 2, seeds: 2}}"
    launch(write("s.yaml", f"trainable: m.py:Toy\nseeds: 2\nkeep: best\nsearch: {search}"))
    assert kept()[["params_penalty", "phase"]].values.tolist() == [[0, "search"]] * 2 + [[0, "confirm"]] * 2


@pytest.mark.slow
def test_keep_never_removes_weights_that_were_kept_or_that_another_sweep_wants(write, capsys):
    launch(write("s.yaml", GRID), overrides="grid.penalty=[5]")
    write("t.yaml", GRID + "keep: {minimize: error}"), write("u.yaml", GRID + "keep: none")
    write("v.yaml", "trainable: m.py:Toy\nparams: {penalty: 50}")
    launch(write("cluster.yaml", "sweeps: [u.yaml, t.yaml, v.yaml]"))
    assert kept("t")["params_penalty"].tolist() == [0, 0, 5, 5, 50]
    capsys.readouterr()
    assert launch("s.yaml").trained == 0
    assert "1 stored run kept no weights" in capsys.readouterr().err


@pytest.mark.slow
def test_a_new_winner_that_has_lost_its_weights_costs_no_other_its_own(write, capsys):
    launch(write("s.yaml", GRID + "keep: {minimize: error}"))
    launch("s.yaml", overrides="keep={maximize: error}")
    assert kept()["params_penalty"].tolist() == [0, 0]
    assert "no weights are removed now" in capsys.readouterr().err


def test_a_run_without_weights_says_why(write, tmp_path):
    launch(write("s.yaml", "trainable: m.py:Toy\nparams: {optimizer: sgd}\ngrid: {lr: [0.1, 1e30]}"))
    launch(write("t.yaml", "trainable: m.py:Toy\nkeep: none"))
    write("f.py", "def train(config): return 1"), launch(write("u.yaml", "trainable: f.py:train"))
    for path in tmp_path.glob("results/_weights/*"):
        path.write_bytes(path.read_bytes()[:99])
    run_ids = [run_id for sweep in "stu" for run_id in load("results", sweep)["run_id"]]
    messages = ["can't be loaded", "it diverged", "`keep` left them out", "no checkpoint", "no finished run"]
    for run_id, message in zip([*run_ids, "typo"], messages, strict=True):
        with pytest.raises(StorageError, match=message):
            load_model("results", run_id)
    next(tmp_path.glob(f"results/_weights/{run_ids[0]}.*")).unlink()
    with pytest.raises(StorageError, match="is missing from the storage"):
        load_model("results", run_ids[0])


@pytest.mark.slow
def test_a_model_with_its_own_step_is_pruned_and_loads_with_its_average_and_its_python_state(write):
    write("m.py", "from own_steps import Averaging")
    sweep, rates = "trainable: m.py:Averaging\nseeds: 2\nparams: {epochs: 3}\nkeep: all\n", "{lr: [1e-4, 1e-3, 3e-2]}"
    search = f"{{space: {rates}, minimize: error, trials: 3, sampler: random, pruner: {{min_epochs: 1}}}}"
    launch(write("s.yaml", f"{sweep}search: {search}"))
    launch(write("grid.yaml", f"{sweep}grid: {rates}"), storage="grid")
    runs, whole = load("results", "s"), load("grid", "grid").set_index("run_id")
    assert runs.groupby(["status", "epoch"]).size().to_dict() == {("done", 3): 2, ("pruned", 1): 4}
    for _, row in runs.query("status == 'done'").iterrows():
        module = load_model("results", row["run_id"])
        assert module.steps == module.average.n_averaged == 6
        for metric in ("error", "smoothed"):
            assert score(module, row, metric) == pytest.approx(row[f"metrics_{metric}"], rel=1e-5)
            assert row[f"metrics_{metric}"] == pytest.approx(whole.loc[row["run_id"], f"metrics_{metric}"], rel=1e-4)


def test_a_shipped_model_of_another_version_is_refused(monkeypatch):
    module, name, _, config = registry.BUILT_IN["catlpn"]
    monkeypatch.setitem(registry.BUILT_IN, "catlpn", (module, name, "next", config))
    with pytest.raises(StorageError, match=r"version 1 of catlpn, and this catsweep has version next\. Load it with"):
        load_model(FORMAT_1, load(FORMAT_1, "catlpn")["run_id"][0])


@pytest.mark.slow
def test_a_functions_checkpoint_lasts_as_long_as_its_process_and_a_damaged_one_leaves_nothing(tmp_path):
    (weights,) = shutil.copytree(FORMAT_1, tmp_path / "damaged").glob("_weights/*.zip")
    weights.write_bytes(b"half"), (temporary := tmp_path / "tmp").mkdir()
    script = f"""if True:
        import gc, os, sys
        from catsweep.analysis import StorageError
        from catsweep.orchestrator import load_model
        run = {weights.name.partition(".")[0]!r}
        try:
            load_model("damaged", run)
        except StorageError:
            print(os.listdir("tmp"))
        path = load_model({str(FORMAT_1)!r}, run).path
        gc.collect(), sys.stdout.flush()
        os.wait() if os.fork() else sys.exit()
        print(open(path + "/step").read())
    """
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"TMPDIR": str(temporary)})
    assert (printed.split(), os.listdir(temporary)) == ([b"[]", b"3"], [])
