"""Parameters that name a folder, through the shipped sweep that has one and through a user's model."""

import shutil
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import create_model

from catsweep.analysis import load, load_table
from catsweep.orchestrator import launch, load_model
from catsweep.trainables import Config, Folder

SWEEP = """
    extends: renderer/clevr
    seeds: 2
    params: {{folder: {}, image_size: 8, width: 8, channels: 2, epochs: 1}}
"""


@pytest.mark.slow
def test_a_folder_is_read_in_place_and_its_runs_are_known_by_its_content(cluster, cli, write, clevr):
    shutil.copytree(clevr, "lab/data")
    shown = cli("launch", str(write("lab/s.yaml", SWEEP.format("data"))), "--storage", "results")
    assert shown.exit_code == 0 and "Orthogonal with gap" in shown.stdout and not Path("results/_files").exists()
    assert "train_scenes ↑" not in shown.stdout and "train_scenes ↓" not in shown.stdout
    runs = load("results", "s")
    assert set(runs["params_folder.path"]) == {str(Path("lab/data").absolute())}
    sizes = runs.groupby("variant")[[f"metrics_{part}_scenes" for part in ("train", "id", "ood")]].mean()
    assert sizes.sum(axis=1).tolist() == [120, 120] and sizes.iloc[1, 0] < sizes.iloc[0, 0]

    write("best.yaml", cli("best", "results", "--sweep", "s", "--maximize", "r2_ood").stdout)
    assert launch("best.yaml", storage="results").trained == 0
    Path("lab/data").rename("moved")
    assert len(load_model("results", runs["run_id"][0]).decoders) == 3
    assert launch("lab/s.yaml", storage="results", overrides=["params.folder=moved"]).trained == 0

    shutil.copy("moved/images/val/CLEVR_val_000002.png", "moved/images/val/CLEVR_val_000001.png")
    again = cli("launch", "lab/s.yaml", "--storage", "results", "--set", "params.folder=moved", "--dry-run")
    assert "4 to train" in again.output and "the data in moved has changed" in again.output


@pytest.mark.parametrize(
    ("options", "cause"), [((), "--set params.folder="), (("--set", "params.folder=x"), "no folder")]
)
def test_without_clevr_nothing_starts_and_the_message_says_what_to_download(cluster, cli, write, options, cause):
    shown = cli("launch", "renderer/clevr", *options)
    assert (shown.exit_code, cluster.starts) == (2, 0)
    assert cause in shown.stderr and "CLEVR_v1.0.zip" in shown.stderr


@pytest.fixture
def lab(write):
    code = """
        from pathlib import Path
        from typing import Annotated
        from packs import Toy, ToyConfig
        from catsweep.trainables import Folder
        class Settings(ToyConfig):
            texts: Annotated[str, Folder(lambda path: (path / "n").read_text())] = "a"
        class Model(Toy):
            config_class = Settings
            def evaluate(self, data, config):
                return {"n": int((Path(config.texts) / "n").read_text())}
    """
    write("lab/m.py", code), write("lab/a/n", "1"), write("lab/b/n", "2"), write("lab/c/n", "1")


def test_a_users_model_marks_a_folder_of_its_own(cluster, write, lab):
    write("lab/s.yaml", "trainable: m.py:Model\nvariants: {A: {}, B: {texts: b}, C: {texts: c}}")
    assert launch("lab/s.yaml", storage="results").trained == 2
    assert load("results", "s")["metrics_n"].tolist() == [1, 2, 1]


def test_a_table_knows_a_folder_by_its_name_as_typed(cluster, cli, write, lab):
    write("lab/s.yaml", "trainable: m.py:Model\ngrid: {texts: [a, ../lab/b]}\ntables: {where: {texts: ../lab/b}}")
    launch("lab/s.yaml", storage="results")
    assert load_table("results", "s").set_index("metric")["mean"]["n"] == 2


def test_a_search_takes_in_stored_folders_and_goes_on_after_one_has_moved(cluster, cli, write, lab):
    launch(write("lab/g.yaml", "trainable: m.py:Model"), storage="results")
    sweep = "trainable: m.py:Model\nsearch: {{space: {{texts: [a, {}]}}, maximize: n, trials: 1}}"
    assert launch(write("lab/s.yaml", sweep.format("b")), storage="results").trained == 1
    assert sorted(load("results", "s")["metrics_n"]) == [1, 2]
    Path("lab/b").rename("lab/moved")
    again = cli("launch", str(write("lab/s.yaml", sweep.format("moved"))), "--storage", "results")
    assert "1 proposed so far" in again.stderr and "the search has changed" not in again.stderr


def test_a_folder_that_changes_during_a_launch_fails_its_runs(cluster, cli, write, lab):
    cluster.spy = lambda message: write("lab/a/n", "5")
    shown = cli("launch", str(write("lab/s.yaml", "trainable: m.py:Model")))
    assert shown.exit_code == 1 and "has changed since the launch began" in shown.stderr


@pytest.mark.parametrize(
    ("function", "folder", "message"),
    [("lambda path: []", "a", "must return text, not list"), ("str", "~nobody-here/a", "there is no folder")],
)
def test_what_a_users_function_lets_through_is_still_checked(cli, write, lab, function, folder, message):
    write("lab/m.py", Path("lab/m.py").read_text().replace('lambda path: (path / "n").read_text()', function))
    shown = cli("launch", str(write("lab/s.yaml", f"trainable: m.py:Model\nparams: {{texts: {folder}}}")))
    assert shown.exit_code == 2 and "s.yaml:2" in shown.stderr and message in shown.stderr


@pytest.mark.parametrize(
    "annotation", [Annotated[str, Folder], Annotated[str, Folder(str)] | None, Annotated[list[str], Folder(str)]]
)
def test_a_mark_that_would_be_ignored_is_refused(annotation):
    with pytest.raises(TypeError, match=r"write data: Annotated\[str, Folder\(function\)\]"):
        create_model("Settings", __base__=Config, data=(annotation, ...))
    assert create_model("Settings", __base__=Config, data=(Annotated[str | None, Folder(str)], None))().data is None
