"""Files as people write and edit them, from the launch to Parquet and the tables."""

import io
import json
import os
import re
import zlib
from pathlib import Path

import pandas as pd
import pytest

from catsweep.analysis import load
from catsweep.orchestrator import launch
from catsweep.orchestrator.executors.protocol import Placed

pytestmark = pytest.mark.usefixtures("cluster")

F = "trainable: f.py:train\n"


@pytest.fixture(autouse=True)
def function(write):
    """Its metric tells what it was given, types and all."""
    write("f.py", "import zlib\ndef train(config):\n    return {'crc': zlib.crc32(repr(config.get('x')).encode())}")


def crc(value):
    return zlib.crc32(repr(value).encode())


def labels(table):
    return [line.split(" | ")[0].removeprefix("|").strip() for line in table.splitlines() if line.startswith("|")][2:]


def test_one_number_is_one_run_however_it_is_written_and_text_is_another(write):
    assert launch(write("s.yaml", F + "grid: {x: [1e-5, 0.00001, 1.0e-5, '1e-5']}")).trained == 2
    assert load("results", "s")["metrics_crc"].tolist() == [crc(1e-5), crc("1e-5")]
    write("t.yaml", F)
    for text, value in [("1e-5", 1e-5), ("0.00001", 1e-5), ("1.0e-5", 1e-5), ('"1e-5"', "1e-5")]:
        assert launch("t.yaml", overrides=f"params.x={text}").trained == 0
        assert load("results", "t")["metrics_crc"].tolist() == [crc(value)]


@pytest.mark.parametrize(
    ("axis", "values", "shown"),
    [
        (
            '[off, no, null, "false", false, 1.10, "1.10", "null"]',
            ["off", "no", None, "false", False, 1.1, "1.10", "null"],
            ["off", "no", "null", '"false"', "false", "1.1", '"1.10"', '"null"'],
        ),
        ("[null, 1, 0.5, auto]", [None, 1, 0.5, "auto"], ["null", "1", "0.5", "auto"]),
        ("[1, 1.0, true, '1', '']", [1, 1.0, True, "1", ""], ["1", "1.0", "true", '"1"', '""']),
        (
            "[[1, 2], [2, 1], [], {a: 1}, {a: 1, b: [2]}, {}, 3]",
            [[1, 2], [2, 1], [], {"a": 1}, {"a": 1, "b": [2]}, {}, 3],
            ["[1,2]", "[2,1]", "[]", '{"a":1}', '{"a":1,"b":[2]}', "{}", "3"],
        ),
    ],
)
def test_each_value_keeps_its_type_and_is_stored_and_shown_apart(write, cli, axis, values, shown):
    write("s.yaml", F + f"grid: {{x: {axis}}}")
    assert [label.replace("\\", "") for label in labels(cli("launch", "s.yaml").stdout)] == shown
    runs = pd.read_parquet("results/s/default/runs.parquet")
    assert runs["metrics_crc"].tolist() == list(map(crc, values))
    assert repr([json.loads(config)["x"] for config in runs["config"]]) == repr(values)
    assert not runs.filter(like="params_").astype(str).duplicated().any()
    printed = cli("report", "results", "--format", "csv").stdout
    assert pd.read_csv(io.StringIO(printed), dtype=str, keep_default_na=False)["params_x"].tolist() == shown


def test_any_name_serves_for_a_variant_and_equal_configs_train_once(write, cli, tmp_path):
    names = ["off", "no", "null", "false", "1.10", "a/b", "../../up", "é ß", "n" * 300, "n" * 299 + "m"]
    variants = "".join(f"  {name}: {{x: {i // 2}}}\n" for i, name in enumerate(names))
    write("lab/f.py", Path("f.py").read_text())
    write("lab/s.yaml", F + "seeds: 2\ngrid: {y: [1, 1]}\ntables: [{baseline: null}]\nvariants:\n" + variants)
    before = set(tmp_path.rglob("*"))
    result = cli("launch", "lab/s.yaml")
    assert "trained 10 runs" in result.stderr and labels(result.stdout) == names
    assert "difference from null" in result.stdout
    assert load("lab/results", "s")["variant"].tolist()[::2] == names
    assert cli("report", "lab/results", "--out", "lab/results/page").exit_code == 0
    assert all(path.is_relative_to(tmp_path / "lab/results") for path in set(tmp_path.rglob("*")) - before)
    assert labels(cli("report", "lab/results", "--where", "variant=1.10", "--where", "variant=null").stdout) == [
        "null",
        "1.10",
    ]
    assert launch("lab/s.yaml", overrides='variants."1.10".x=9').trained == 2


def test_the_result_is_the_same_from_any_folder_and_however_the_files_were_saved(write, cli, tmp_path, monkeypatch):
    code = "from aide import K\ndef train(config):\n    return K * float(open(config['données']).read())\n"
    sweep = "name: étude 1\ntrainable: mon modèle.py:train\nparams:\n  données: {file: ../d é/x 1.txt}\nseeds: 2\n"
    cluster = "storage: résultats\nsweeps:\n  - a b/é.yaml\n"

    def saved(text):
        return "\ufeff# é\n" + text.replace("\n", "\t# note\n\n")

    outputs = []
    for top, save, newline in [("clean", str, "\n"), ("mön labo", saved, "\r\n")]:
        for name, text in {"a b/mon modèle.py": code, "a b/aide.py": "K = 2\n"}.items():
            write(f"{top}/{name}", save(text).replace("\n", newline).encode())
        for name, text in {"a b/é.yaml": sweep, "c.yaml": cluster}.items():
            write(f"{top}/{name}", save(f"---\n{text}...\n").replace("\n", newline).encode())
        write(f"{top}/d é/x 1.txt", "21"), write("elsewhere/aide.py", "K = 0")
        for folder in (top, "elsewhere", f"{top}/a b"):
            monkeypatch.chdir(tmp_path / folder)
            result = cli("launch", os.path.relpath(tmp_path / top / "c.yaml"))
            assert ("nothing to train" in result.stderr) == (folder != top)
            outputs.append((result.stdout, *load(tmp_path / top / "résultats", "étude 1")["run_id"]))
    assert len(set(outputs)) == 1 and "42 ± 0" in outputs[0][0]


@pytest.fixture
def project(write):
    code = """
        from parts import K
        def train(config):
            from late import L
            return K + L + float(open(config["data"]).read())
    """
    write("f.py", code), write("parts.py", "K = 1"), write("late.py", "L = 10"), write("d.txt", "100")
    write("s.yaml", F + "seeds: 4\nparams: {data: {file: d.txt}}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "added", "value", "why"),
    [
        (
            "f.py",
            "\nK = 2",
            112,
            "the code of f:train has changed since the last launch (in f), so that launch's runs are not reused",
        ),
        ("parts.py", "\nK = 3", 113, "(in parts)"),
        ("late.py", "0", 201, "(in late)"),
        ("d.txt", "0", 1011, "the data in d.txt has changed"),
        ("f.py", "\n# a comment\n", 111, ""),
        ("parts.py", '  # one\n"""In quotes."""\n', 111, ""),
        ("s.yaml", "  # the data", 111, ""),
    ],
)
def test_an_edit_trains_again_and_says_why_unless_it_is_a_comment(project, cli, file, added, value, why):
    launch("s.yaml")
    Path(file).write_text(Path(file).read_text() + added)
    said = cli("launch", "s.yaml").stderr
    assert why in said and ("changed" in said) == bool(why) and ("nothing to train" in said) != bool(why)
    assert load("results", "s")["metrics_value"].tolist() == [value] * 4


@pytest.mark.parametrize("is_command", [False, True])
def test_the_version_that_is_printed_after_an_edit_keeps_the_stored_runs(project, cli, write, is_command):
    if is_command:
        write("f.py", "import os\nopen(os.environ['CATSWEEP_METRICS'], 'w').write('{\"value\": 1}\\n')")
        write("s.yaml", "command: python f.py {seed}\nseeds: 4")
    launch("s.yaml")
    Path("f.py").write_text(Path("f.py").read_text() + "\nUNUSED = 2")
    [pin] = re.findall("`(version: .*)`", cli("launch", "s.yaml", "--dry-run").output)
    Path("s.yaml").write_text(f"{pin}\n{Path('s.yaml').read_text()}")
    outcome = launch("s.yaml")
    assert (outcome.stored, outcome.trained) == (4, 0)


def test_an_edit_during_a_launch_does_not_reach_it(project, cluster, write):
    def edit(message):
        if isinstance(message, Placed):
            write("f.py", "syntax error"), write("parts.py", "K = 0"), write("late.py", "L = 0"), write("d.txt", "0")

    cluster.spy = edit
    launch("s.yaml")
    assert load("results", "s")["metrics_value"].tolist() == [111] * 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "reading"),
    [
        ("d.txt", "open(HERE / 'd.txt').read()"),
        ("d.txt", "open(f'{HERE}/d.txt').read()"),
        ("data/raw/d.txt", "open(HERE / 'data' / 'raw' / 'd.txt').read()"),
        ("data/d.txt", "open(HERE / c['data']['path']).read()"),
        ("conf.py", "eval(open(HERE / 'conf.py').read())"),
    ],
)
def test_a_file_that_the_code_opens_by_itself_is_warned_of_until_the_runs_are_new(write, cli, file, reading):
    write("f.py", f"import pathlib\nHERE = pathlib.Path(__file__).parent\ndef train(c): return float({reading})")
    write(file, "1"), write("s.yaml", F + "params: {data: {path: data/d.txt}}\nprofiles: {one: {}, two: {seeds: 2}}")
    assert "changed" not in cli("launch", "s.yaml").stderr
    write(file, "2")
    for profile in ("two", "two", "one"):
        said = cli("launch", "s.yaml", "--profile", profile).stderr
        assert f"warning: {Path(file).name} has changed, but stored runs are still reused" in said
    launch("s.yaml", rerun=True)
    assert "changed" not in cli("launch", "s.yaml").stderr
    assert load("results", "s")["metrics_value"].tolist() == [2]


def test_a_data_file_and_its_name_as_text_are_two_rows(write, cli):
    write("a.csv", "1"), write("s.yaml", F + "grid: {x: [a.csv, {file: a.csv}]}")
    assert labels(cli("launch", "s.yaml").stdout) == ["a.csv", "{file: a.csv}"]


def test_a_table_says_when_a_parameter_changes_nothing(write, cli):
    write("m.py", "from packs import Toy")
    write("s.yaml", "trainable: m.py:Toy\nparams: {epochs: 2}\ngrid: {sgd_momentum: [0, 0.9], lr: [0.01, 0.02]}")
    assert re.findall(r"No seed's results change with (\w+)", cli("launch", "s.yaml").stdout) == ["sgd_momentum"]
    assert "No seed's" not in cli("launch", "s.yaml", "--set", "params.optimizer=sgd").stdout
