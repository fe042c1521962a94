"""What a new user meets first: `init`, `list` and the schema for editors."""

import json
import re
import shlex
from pathlib import Path

import jsonschema
import pytest
from manual import PAGES, blocks

from catsweep.analysis import load
from catsweep.orchestrator.cli.schema import schema_text
from catsweep.search_spaces import layers
from catsweep.search_spaces.errors import Place
from catsweep.search_spaces.yaml.reading import read_text
from catsweep.trainables.registry import BUILT_IN

ROOT = Path(__file__).parents[3]
SCHEMA = json.loads(schema_text())


@pytest.mark.usefixtures("cluster", "write")
@pytest.mark.slow
def test_the_files_of_init_run_as_they_are_by_the_commands_that_it_prints(cli):
    commands = [shlex.split(line) for line in cli("init", "my study").stdout.splitlines()[1:]]
    check, launch = (cli(*command[1:]) for command in commands)
    assert (check.exit_code, launch.exit_code) == (0, 0)
    assert "losses agree" in check.stdout and "| Dropout | 0.01 " in launch.stdout
    runs = load("my study/results", "sweep")
    assert runs["mode"].str.startswith("packed").all() and runs["metrics_val_accuracy"].min() > 0.65
    for name in ("sweep", "cluster"):
        linked = re.match(r"# yaml-language-server: \$schema=(.*)", Path(f"my study/{name}.yaml").read_text())[1]
        assert json.loads(Path("my study", linked).read_text()) == SCHEMA


def test_init_overwrites_nothing(cli, write, tmp_path):
    write("sweep.yaml", "mine")
    for folder, cause in [(".", "has sweep.yaml already"), ("sweep.yaml", "it is a file")]:
        result = cli("init", folder)
        assert result.exit_code == 2 and cause in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_list_shows_every_shipped_sweep_parameter_and_metric(cli):
    shown = cli("list").stdout
    assert re.findall(r"^  (\S+) \(profiles quick, paper\)", shown, re.MULTILINE) == layers.shipped_names()
    for name, (*_, config) in BUILT_IN.items():
        own = cli("list", name).stdout
        words = set(re.findall(r"\w+", own))
        for numbers, series in re.findall(r"for K = (.*):\n((?:      .*\n)+)", own):
            words |= {word.replace("K", k) for word in re.findall(r"\w+", series) for k in numbers.split(", ")}
        assert own in shown and {*config.model_fields} <= words
        assert (
            {word for word in words if word.startswith("test_") and "K" not in word} <= config.metrics.keys() <= words
        )
    assert re.search(r"^  beta \* +0.003 +number ≥ 0$", shown, re.MULTILINE)
    assert re.search(r"lower is better:\n.*train_loss", shown)
    assert cli("list", "catlpn/beta_search").stdout == cli("list", "catlpn").stdout


def test_list_shows_a_users_trainable_by_its_name_or_its_sweep(cli, write):
    code = """
        import enum, pydantic
        from packs import Toy, ToyConfig
        class Settings(ToyConfig):
            metrics = {"error": "lower"}
            path: str = pydantic.Field(description="Where the data are.")
            kind: enum.Enum("Kind", {"A": "a", "B": "b"}) | None = None
        class Model(Toy):
            config_class = Settings
        def train(config): ...
    """
    write("lab/m.py", code), write("lab/s.yaml", "trainable: m.py:Model")
    shown = cli("list", "lab/s.yaml").stdout
    assert shown == cli("list", "lab/m.py:Model").stdout
    for line in ("path +required +text\n +Where the data are.", "kind +null +a, b or null", "  train_loss, error"):
        assert re.search(f"^  {line}$", shown, re.MULTILINE)
    assert "is a function" in cli("list", "lab/m.py:train").stdout
    for name, advice in [("catlnp", "catlpn"), ("catlpn/ablaton", "'catlpn/ablation'"), ("lab/m.py", "m.py:NAME")]:
        result = cli("list", name)
        assert result.exit_code == 2 and advice in result.stderr


def complaints(text):
    plain = read_text(text, Place("file", ROOT)).plain()
    return [error.message for error in jsonschema.Draft7Validator(SCHEMA).iter_errors(plain)]


def test_the_schema_takes_every_file_of_the_project_and_its_docs(cli):
    assert json.loads(cli("schema").stdout) == SCHEMA
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    patterns = ["*.yaml", "examples/*.yaml", "examples/*/*/cluster.yaml", "*/shipped/*/*.yaml", "*/starter/*.yaml"]
    texts = [path.read_text(encoding="utf-8") for pattern in patterns for path in ROOT.glob(pattern)]
    texts += [text for page in PAGES.values() for language, _, text in blocks(page) if language == "yaml"]
    texts.append("extends: catlpn/ablation\ntrainable: m.py:f\nname: 2024\nparams: {own: 1}\nvariants: {Full: null}")
    assert len(texts) > 30 and [found for found in map(complaints, texts) if found] == []


@pytest.mark.parametrize(
    "text",
    [
        "seed: 3",
        "seeds: 0",
        "grid: {x: []}",
        "tables: [{metric: a}]",
        "search: {sampler: bayes}",
        "search: {space: {x: {lo: 1}}}",
        "trainable: catlpn\nparams: {epoch: 5}",
        "trainable: renderer\ngrid: {support: [random, round]}",
        "extends: catlpn/ablation\nprofiles: {quick: {variants: {A: {beta: -1}}}}",
        "sweeps: [a]\ncluster: {adress: auto}",
        "sweeps: [a]\nseeds: 3",
    ],
)
def test_the_schema_marks_mistakes(text):
    assert complaints(text)


@pytest.mark.parametrize(
    ("text", "fine", "wrong"),
    [
        ("seeds: %s", "[0, 2147483647]", "[0, 2147483648]"),
        ("keep: %s", "none", "some"),
        ("resources: {gpus: %s}", "0", "-1"),
        ("tables: {per_seed: %s}", "true", "1"),
        ("stop: {epochs: %s}", "1", "0"),
        ("search: {space: {x: [1]}, minimize: y, trials: %s}", "10000", "10001"),
        ("search: {space: {x: [1]}, minimize: y, trials: 1, pruner: {min_epochs: 1, factor: %s}}", "100", "101"),
    ],
)
def test_the_schema_and_a_launch_draw_the_same_line(cli, write, text, fine, wrong):
    write("f.py", "def train(config): yield {}")
    for value, is_taken in ((fine, True), (wrong, False)):
        write("s.yaml", content := f"trainable: f.py:train\n{text % value}")
        assert (cli("launch", "s.yaml", "--dry-run").exit_code == 0) == (not complaints(content)) == is_taken
