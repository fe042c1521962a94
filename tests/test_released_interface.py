"""Every name, argument, flag, key and column that the released docs offer still works. Nothing here starts Ray."""

import inspect
import io
import itertools
import json
import pkgutil
import re
import shlex
import shutil
from pathlib import Path

import jsonschema
import pandas as pd
import pytest
import torch
import yaml
from click.testing import CliRunner

from catsweep.analysis import load, load_table
from catsweep.orchestrator import Outcome, launch
from catsweep.orchestrator.cli import main
from catsweep.trainables import Config
from catsweep.trainables.registry import find_trainable

DATA = Path(__file__).parent / "data"
RELEASED = yaml.safe_load((DATA / "released_interface.yaml").read_text(encoding="utf-8"))


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Works in a copy of the sweeps and the storage that the release wrote."""
    monkeypatch.chdir(shutil.copytree(DATA / "format1", tmp_path / "project"))
    monkeypatch.setattr("signal.signal", lambda *_: None)


def run(line):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def expanded(pattern):
    parts = [part.strip("{}").split(",") for part in re.split(r"(\{.*?\})", pattern)]
    return {"".join(words) for words in itertools.product(*parts)}


@pytest.mark.parametrize("written", RELEASED["functions"], ids=lambda text: text.partition("(")[0])
def test_a_function_takes_its_arguments_by_position_and_by_name(written):
    name, _, listed = written.removesuffix(")").partition("(")
    positional, _, by_name = (re.findall(r"\w+", part) for part in listed.partition("*"))
    signature = inspect.signature(pkgutil.resolve_name(f"catsweep.{name}"))
    everything = {argument: argument for argument in (*positional, *by_name)}
    assert signature.bind(*positional).arguments == {argument: argument for argument in positional}
    assert signature.bind(**everything).arguments == everything


@pytest.mark.usefixtures("project")
def test_bad_input_and_a_missing_storage_raise_the_errors_that_programs_catch():
    bad_input, bad_storage = (pkgutil.resolve_name(f"catsweep.{name}") for name in RELEASED["errors"])
    with pytest.raises(bad_input):
        launch("missing.yaml")
    with pytest.raises(bad_storage):
        load("missing", "line")


@pytest.mark.slow
@pytest.mark.usefixtures("project")
def test_a_launch_returns_its_counts():
    outcome = launch("line.yaml", storage="storage", overrides=["seeds=2"], dry_run=True, time_limit=60)
    assert isinstance(outcome, Outcome)
    assert [getattr(outcome, name) for name in RELEASED["outcome"]] == [str(Path("storage").absolute()), 4, 2, 0, 0, 2]


@pytest.mark.usefixtures("project")
@pytest.mark.slow
def test_a_model_with_every_part_and_mark_trains_in_a_pack():
    Path("model.py").write_text(RELEASED["model"])
    Path("s.yaml").write_text("trainable: model.py:Model\ngrid: {weight: [1, 2], part: [0, 1]}")
    printed = run("check s.yaml --steps 2")
    assert "A pack of 2" in printed and "losses agree" in printed and "error, acc_8, size" in printed


@pytest.mark.slow
@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("line", RELEASED["commands"])
def test_a_command_takes_its_flags(line):
    assert run(line) or Path("report/index.html").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("name", RELEASED["files"])
def test_a_launch_and_the_editors_schema_take_a_files_keys(name):
    text = RELEASED["files"][name]
    Path("s.yaml").write_text(text, encoding="utf-8")
    content = yaml.safe_load(re.sub(r"\b1e-", "1.0e-", text))  # PyYAML reads 1e-3 as text
    for profile in content.get("profiles", [None]):
        assert launch("s.yaml", profile=profile, dry_run=True).wanted > 0
    jsonschema.validate(content, json.loads(run("schema")))


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("name", RELEASED["shipped sweeps"])
def test_a_shipped_sweep_has_its_profiles(name, clevr):
    overrides = [f"params.folder={clevr}"] if name == "renderer/clevr" else []
    for profile in ("quick", "paper"):
        assert launch(name, profile=profile, overrides=overrides, dry_run=True).wanted > 0


def assert_has_parameters(config_class, parameters, **required):
    defaults = config_class(**required)
    for name, (default, *others) in parameters.items():
        assert getattr(defaults, name) == default
        for value in others:
            assert getattr(config_class(**required, **{name: value}), name) == value


def test_every_config_has_the_engines_parameters():
    assert_has_parameters(Config, RELEASED["every model"])


@pytest.mark.parametrize("name", RELEASED["shipped models"])
def test_a_shipped_model_has_its_parameters_metrics_and_arrays(name, clevr):
    released = RELEASED["shipped models"][name]
    trainable, config_class = find_trainable(name, Path.cwd())
    required = {"folder": str(clevr)} if name == "clevr" else {}
    assert_has_parameters(config_class, released["parameters"], **required)
    assert set().union(*map(expanded, released["metrics"])) - config_class.metrics.keys() == set()
    if "arrays" in released:
        sizes = required or {"train_scenes": 32, "eval_scenes": 32}
        config, model = config_class(image_size=16, width=4, channels=2, **sizes), trainable.load()
        with torch.no_grad():
            evaluated = model(config).eval().evaluate(model.data(config, torch.device("cpu")), config)
        assert set(released["arrays"]) <= evaluated.keys()


@pytest.mark.usefixtures("project")
def test_the_exports_have_their_columns():
    shutil.rmtree("storage/search")
    assert launch("search.yaml", storage="storage").trained == 0
    for file, columns in RELEASED["exports"].items():
        assert set(columns) - set(pd.read_parquet(f"storage/search/default/{file}")) == set()
    assert set(RELEASED["exports"]["runs.parquet"]) - set(load("storage", "search")) == set()


@pytest.mark.usefixtures("project")
def test_tables_have_their_columns():
    [manifest] = Path(shutil.copytree("storage", "with_importances")).glob("_manifests/search/default/*")
    manifest.write_text(manifest.read_text().replace('"importances":{}', '"importances":{"loss":{"x":1}}'))
    launch("search.yaml", storage=shutil.copytree("storage", "relaunched"), overrides=["keep=all"])
    Path("compared.yaml").write_text(
        "extends: line.yaml\npublished: {source: A paper, figures: {default: {slope: 0.9 ± 0.1}}}\n"
        "tables: [{metrics: slope, reached: {steep: {slope: {min: 0.9}}}}]",
        encoding="utf-8",
    )
    for arguments, columns in RELEASED["csv"].items():
        assert set(columns) - set(pd.read_csv(io.StringIO(run(f"report {arguments} --format csv")))) == set()
    assert set(RELEASED["csv"]["storage --sweep line"]) - set(load_table("storage", "line")) == set()
    assert list(load_table("storage", "line", columns="lr")["mean"]["slope"]) == [0.5, 0.25]


@pytest.mark.slow
@pytest.mark.usefixtures("project")
def test_the_report_has_its_files():
    run("report storage --sweep line --out report")
    assert [name for name in RELEASED["report"] if not Path("report", name).is_file()] == []
