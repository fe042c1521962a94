"""Parameters that name a folder, through the shipped sweep that has one and through a user's model."""

import shutil
from pathlib import Path

import pytest

from catsweep.analysis import load
from catsweep.orchestrator import launch, load_model

SWEEP = """
    extends: renderer/clevr
    seeds: 2
    params: {{folder: {}, image_size: 8, width: 8, channels: 2, epochs: 1}}
"""


def test_a_folder_is_read_in_place_and_its_runs_are_known_by_its_content(cluster, cli, write, clevr):
    shutil.copytree(clevr, "lab/data")
    shown = cli("launch", str(write("lab/s.yaml", SWEEP.format("data"))), "--storage", "results")
    assert shown.exit_code == 0 and "Orthogonal with gap" in shown.stdout and not Path("results/_files").exists()
    assert "train_scenes ↑" not in shown.stdout and "train_scenes ↓" not in shown.stdout
    runs = load("results", "s")
    assert set(runs["params_folder"]) == {str(Path("lab/data").absolute())}
    sizes = runs.groupby("variant")[[f"metrics_{part}_scenes" for part in ("train", "id", "ood")]].mean()
    assert sizes.sum(axis=1).tolist() == [120, 120] and sizes.iloc[1, 0] < sizes.iloc[0, 0]

    write("best.yaml", cli("best", "results", "--sweep", "s", "--maximize", "r2_ood").stdout)
    assert launch("best.yaml", storage="results").trained == 0
    Path("lab/data").rename("moved")
    assert len(load_model("results", runs["run_id"][0]).decoders) == 3
    assert launch("lab/s.yaml", storage="results", overrides=["params.folder=moved"]).trained == 0

    shutil.copy("moved/images/val/CLEVR_val_000002.png", "moved/images/val/CLEVR_val_000001.png")
    again = cli("launch", "lab/s.yaml", "--storage", "results", "--set", "params.folder=moved", "--dry-run")
    assert "4 to train" in again.output and "the data in moved have changed" in again.output


@pytest.mark.parametrize(
    ("options", "cause"), [((), "--set params.folder="), (("--set", "params.folder=x"), "no folder")]
)
def test_without_clevr_nothing_starts_and_the_message_says_what_to_download(cluster, cli, write, options, cause):
    shown = cli("launch", "renderer/clevr", *options)
    assert (shown.exit_code, cluster.starts) == (2, 0)
    assert cause in shown.stderr and "CLEVR_v1.0.zip" in shown.stderr


def test_a_users_model_marks_a_folder_of_its_own(cluster, write):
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
    write("lab/s.yaml", "trainable: m.py:Model\nvariants: {A: {}, B: {texts: b}, C: {texts: c}}")
    assert launch("lab/s.yaml", storage="results").trained == 2
    assert load("results", "s")["metrics_n"].tolist() == [1, 2, 1]
