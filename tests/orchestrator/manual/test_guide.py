"""The README's example, the tutorial and the recipes, as a reader would follow them, with everything real but Ray."""

import random
import re
import runpy
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from manual import PAGES, blocks, sections
from programs import typeset

from catsweep.analysis import load
from catsweep.orchestrator import launch, load_model

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cluster", "guides_files")]

TUTORIAL = PAGES["docs/guide/tutorial.md"]
RECIPES = sections(PAGES["docs/guide/recipes.md"])
NUMBER = re.compile(r"\d+(\.\d+)?(e-\d+)?")


@pytest.fixture
def guides_files(write, monkeypatch):
    for page in (page for page in PAGES if page == "README.md" or page.startswith("docs/guide/")):
        for _, name, text in blocks(PAGES[page]):
            if name:
                write(name, text)
    monkeypatch.setattr("catsweep.trainables.engine.checking.ROUND_SECONDS", 0)


@pytest.fixture
def run(cli):
    def run(line):
        command, _, file = line.removeprefix("catsweep ").partition(" > ")
        result = cli(*shlex.split(command, comments=True))
        assert result.exit_code == 0, f"{line}\n{result.output}"
        if file:
            Path(file).write_text(result.stdout, encoding="utf-8")
        return result.output

    return run


def wording(line):
    """A line without what rounding on another processor may change: numbers, marks and padding."""
    line = re.sub(r"(Bold is|A \w+ has no marks)[^.]*\.", "", line)
    return re.sub(r"\\textbf|\\boldmath|\\underline|[-+<=*_{}† ]", "", NUMBER.sub("#", line))


def assert_shows(shown, printed):
    """The lines that a page shows were printed, in that order. Its estimates and counts of runs are those printed."""
    printed = iter(printed.splitlines())
    for line in filter(lambda line: line.strip(". "), shown.splitlines()):
        found = next((own for own in printed if wording(own) == wording(line)), None)
        assert found is not None, line
        for pattern in (r"(\d\.\d+) (?:±|\$\\pm)", r"(\d+) (?:runs wanted|stored|to train)"):
            numbers = [list(map(float, re.findall(pattern, text))) for text in (line, found)]
            assert numbers[0] == pytest.approx(numbers[1], abs=0.03), found


def test_the_tutorial_and_the_readme_show_what_is_printed(run, capsys):
    runpy.run_path("train.py", run_name="__main__")
    assert 0.6 < float(NUMBER.search(capsys.readouterr().out)[0]) < 0.9

    sessions = [text.split("\n", 1) for language, _, text in blocks(TUTORIAL) if language == "console"]
    assert len(sessions) == 5
    for command, shown in sessions:
        assert_shows(shown, run(command.removeprefix("$ ")))

    readmes_table = re.search(r"(^\|.*\n)+", PAGES["README.md"], re.MULTILINE)[0]
    assert_shows(
        f"sweep (profile default): 45 runs wanted, 45 stored, 0 to train\n{readmes_table}", run("launch sweep.yaml")
    )

    [path] = re.findall(r"`(report/tables/\S+\.tex)`", TUTORIAL)
    text, _ = typeset(Path(), rf"\input{{{path}}}", "booktabs,graphicx")
    assert re.search(r"Dropout +0\.01 +5 +0\.7\d+ ± ", text)


def follow(title, run):
    """Runs a recipe's commands, or else launches its sweep file. Returns what was printed."""
    own = list(blocks(RECIPES[title]))
    commands = [line for language, _, text in own if language == "sh" for line in text.splitlines()]
    launches = [f"launch {name}" for language, name, _ in own if language == "yaml"]
    return "".join(map(run, commands or launches))


def metrics(storage, sweep):
    runs = load(storage, sweep).set_index("run_id").sort_index()
    assert set(runs.status) == {"done"}
    return runs.filter(like="metrics_")


def check_gan(printed):
    assert (metrics("results", "gan").metrics_mean_error < 1).all()  # it starts 3 away


def check_ema(printed):
    model = load_model("results", load("results", "ema").run_id[0])
    assert model.ema.n_averaged == 10 * 7
    assert not torch.equal(model.ema.module[0].weight, model.net[0].weight)


def check_folds(printed):
    by_seed = load("results", "folds").groupby(["params_lr", "seed"]).metrics_val_acc.mean()
    shown = [float(mean) for mean in re.findall(r"([\d.]+) ± ", printed)]
    assert shown == pytest.approx(by_seed.groupby("params_lr").mean().tolist(), abs=0.006)


def check_tasks(printed):
    assert len(load("results", "tasks")) == 2 * 2 * 2 * (1 + 2) and "mean rank" in printed


def check_search(printed):
    assert load("results", "search").phase.value_counts().to_dict() == {"search": 8 * 2, "confirm": 2 * 3}
    assert launch("best.yaml", dry_run=True).stored == 2


def check_early_stopping(printed):
    history = pd.read_parquet("results/early/default/history.parquet").set_index("epoch").metrics_val_acc
    assert load("results", "early").epoch[0] == history.idxmax() == history.index.max() - 5


def check_longer(printed):
    assert "after epoch 5" in printed and set(load("results", "pretrain").epoch) == {8}


def check_fine_tuning(printed):
    started = load("results", "finetune").dropna(subset="params_start.config_id")
    for earlier, later in zip(
        *(runs.sort_values("seed").run_id for runs in (load("results", "pretrain"), started)), strict=True
    ):
        before, after = (load_model("results", run_id).net for run_id in (earlier, later))
        assert torch.equal(before[0].weight, after[0].weight) and not torch.equal(before[3].weight, after[3].weight)


def check_score(printed):
    assert metrics("results", "scored").metrics_test_loss.between(0.5, 0.75).all()  # a guess has log 2


def check_tensorboard(printed):
    assert len(list(Path("board/warmup/default").glob("*/events.out.*"))) == 4
    assert len(list(Path("board/gan/default").glob("*/events.out.*"))) == 3


def check_debugging(printed):
    assert "L1" in printed and "seed 2" in printed and "val_acc" in printed


def descends(sweep, steps):
    """Each step of these functions multiplies x by 1 - 2 lr."""

    def check(printed):
        for row in load("results", sweep).itertuples():
            x = random.Random(row.seed).gauss(0, 1) * (1 - 2 * row.params_lr) ** steps
            assert row.metrics_loss == pytest.approx(x**2)

    return check


def check_hydra(printed):
    runs = load("results", "app")
    assert runs.metrics_loss.tolist() == pytest.approx(((runs.params_lr - 0.1) ** 2 + runs.seed / 100).tolist())


#: For each recipe: the sweep that must train in packs and follow a plain loop, and what else must be true.
EXPECTED = {
    "Warm-up and other schedules": ("cosine", None),
    "Parameter groups and Muon": ("muon", None),
    "A GAN": ("gan", check_gan),
    "A moving average of the weights (EMA)": ("ema", check_ema),
    "Cross-validation": ("folds", check_folds),
    "Methods by data sets": (None, check_tasks),
    "Searching in place of a grid": (None, check_search),
    "Early stopping": (None, check_early_stopping),
    "Training longer": (None, check_longer),
    "Fine-tuning": (None, check_fine_tuning),
    "A new metric for finished runs": (None, check_score),
    "An argparse script": (None, descends("script", 10)),
    "TensorBoard": (None, check_tensorboard),
    "Debugging a run": (None, check_debugging),
    "Coming from Ray Tune": (None, descends("objective", 5)),
    "Coming from W&B Sweeps": (None, descends("bayes", 10)),
    "Coming from Hydra": (None, check_hydra),
}
STORED_BEFORE = {"TensorBoard": "gan.yaml", "Debugging a run": "pretrain.yaml"}
NOTEBOOK = "A Jupyter notebook"


@pytest.mark.parametrize("title", [title for title, text in RECIPES.items() if "```" in text and title != NOTEBOOK])
def test_a_recipe_does_what_it_says(title, run):
    packed, check = EXPECTED[title]
    if title in STORED_BEFORE:
        launch(STORED_BEFORE[title])
    printed = follow(title, run)
    assert "warning" not in printed
    if check:
        check(printed)
    if packed:
        # Two epochs, since rounding has time to grow in more.
        for storage, speed_ups in (("packed", "true"), ("plain", "false")):
            launch(
                f"{packed}.yaml", storage=storage, overrides=["seeds=4", "params.epochs=2", f"speed_ups={speed_ups}"]
            )
        assert load("packed", packed)["mode"].str.startswith("packed").all()
        pd.testing.assert_frame_equal(metrics("packed", packed), metrics("plain", packed), atol=0.01)


def test_the_notebooks_recipe_gives_the_runs_their_table_and_a_model(monkeypatch):
    [(_, _, cell)] = blocks(RECIPES[NOTEBOOK])
    Path("cell.py").write_text(cell, encoding="utf-8")
    monkeypatch.syspath_prepend(Path.cwd())
    try:
        names = runpy.run_path("cell.py", run_name="__main__")
    finally:
        for module in ("model", "train"):
            sys.modules.pop(module, None)
    runs, table = names["runs"], names["table"].query("metric == 'val_acc'")
    assert table["mean"].tolist() == pytest.approx(runs.groupby("params_lr").metrics_val_acc.mean().tolist())
    assert isinstance(names["model"].net, torch.nn.Sequential)


def test_the_guides_other_files_and_commands_work(run):
    for language, _, text in blocks(PAGES["docs/guide/scaling.md"]):
        for line in re.findall(r"^catsweep .*", text, re.MULTILINE) if language == "sh" else ():
            run(line)
    assert len(metrics("results", "sized")) == 2 * 9
    assert launch("cluster.yaml", storage="results", dry_run=True).wanted == 10 * 9
