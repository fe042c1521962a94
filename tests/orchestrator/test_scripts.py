"""Launches of sweeps with a `command`. The same training as a function is the oracle."""

import json
import signal
import textwrap
from pathlib import Path

import jsonschema
import pandas as pd
import pytest
from commands import alive, running, wait_until

from catsweep.orchestrator import launch
from catsweep.orchestrator.lookup import find
from catsweep.orchestrator.plan.devices import Devices, Machine, needs_of
from catsweep.search_spaces import InputError
from catsweep.search_spaces.cluster import read_request

pytestmark = pytest.mark.usefixtures("cluster")

MODEL = """
def train(config):
    for epoch in range(config.get("done", 0) + 1, 10):
        yield {"epoch": epoch, "loss": (config["lr"] * epoch - 1) ** 2 + config["lr"] + config["seed"] / 100}
"""
SCRIPT = """
import json, os, sys
from model import train
resumes = sys.argv[3:] == ["resumes"]
done = int(open("state").read()) if os.path.exists("state") and resumes else 0
for report in train({"lr": float(sys.argv[1]), "seed": int(sys.argv[2]), "done": done}):
    open("state", "w").write(str(report["epoch"]))
    print(json.dumps(report), file=open(os.environ["CATSWEEP_METRICS"], "a"), flush=True)
"""
COMMAND = "command: python train.py {lr} {seed}"
SHELL = 'echo "{\\"epoch\\": 1, \\"x\\": $1}" >> $CATSWEEP_METRICS\n'
SLEEPER = 'sleep 600 & echo $$ $! > "$1.part"; mv "$1.part" "$1"; wait'


@pytest.fixture
def project(write):
    write("model.py", MODEL)
    write("train.py", SCRIPT)


def stored(name, table="runs", storage="results"):
    return pd.read_parquet(f"{storage}/{name}/default/{table}.parquet")


def read(file):
    return read_request(file, find).sweeps[0]


def same_as_the_function(write, command, keys, **options):
    write("f.yaml", f"trainable: model.py:train\n{keys}")
    write("c.yaml", f"extends: f.yaml\n{command}")
    assert not launch("f.yaml", no_ray=True).failed and not launch("c.yaml", **options).failed
    found = []
    for name in "fc":
        runs = stored(name)
        history = stored(name, "history").merge(runs[["run_id", "seed", "params_lr"]], on="run_id", suffixes=("_", ""))
        ends = sorted(zip(runs.params_lr, runs.seed, runs.status, runs.epoch, runs.metrics_loss, strict=True))
        found.append(
            (ends, sorted(zip(history.params_lr, history.seed, history.epoch, history.metrics_loss, strict=True)))
        )
    assert found[0] == found[1]
    return stored("c")


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("word", ["resumes", "restarts"])
def test_a_pruned_search_gives_what_the_function_gives(write, word):
    search = "{space: {lr: [0.1, 0.2, 0.3, 0.4]}, trials: 4, minimize: loss, pruner: {min_epochs: 2, factor: 2}}"
    keys = f"select: {{minimize: loss}}\nisolate: {json.dumps(word == 'resumes')}\nsearch: {search}"
    assert set(same_as_the_function(write, f"{COMMAND} {word}", keys).status) == {"done", "pruned"}


@pytest.mark.usefixtures("project")
def test_stop_and_seeds_give_what_the_function_gives(write):
    keys = "seeds: 2\ngrid: {lr: [0.25, 0.5]}\nstop: {minimize: loss, patience: 2}"
    assert sorted(same_as_the_function(write, COMMAND, keys).epoch) == [4, 4, 6, 6]


def test_a_closing_line_joins_the_last_epoch_and_a_data_file_arrives_as_a_path(write):
    write("t.sh", SHELL + 'echo "{\\"test\\": $(cat "$2")}" >> $CATSWEEP_METRICS')
    write("my data.txt", "7")
    write("s.yaml", "command: [bash, t.sh, '{x}', '{data}', '']\nparams: {x: 2, data: {file: my data.txt}}")
    launch("s.yaml")
    assert stored("s")[["epoch", "metrics_x", "metrics_test"]].values.tolist() == [[1, 2, 7]]


def test_only_a_sound_run_is_done(write, cli):
    write("t.sh", SHELL + '[ "$1" != 3 ] || { echo "out of luck" >&2; exit 9; }')
    write("s.yaml", "command: sh t.sh {x}\ngrid: {x: [1, NaN, oops, 3]}")
    result = cli("launch", "s.yaml")
    assert result.exit_code == 1
    assert "exited with status 9: out of luck" in result.output and "line 1 of $CATSWEEP_METRICS" in result.output
    done = stored("s").query("status == 'done'")
    assert done.metrics_x.dropna().tolist() == [1] and len(done) == 2


@pytest.mark.usefixtures("project")
def test_an_edit_is_named_and_a_version_pins_the_files_but_not_the_words(write, cli):
    write("s.yaml", f"{COMMAND}\nversion: 1\nparams: {{lr: 0.1}}")
    cli("launch", "s.yaml")
    first = stored("s").run_id.tolist()
    write("model.py", MODEL.replace("100", "10"))
    assert "(in model.py), but its `version` is pinned" in cli("launch", "s.yaml").output
    assert stored("s").run_id.tolist() == first
    assert "the command has changed" in cli("launch", "s.yaml", "--set", "command=python train.py {lr} 1").output
    assert stored("s").run_id.tolist() != first


@pytest.mark.usefixtures("project")
def test_the_other_commands_know_it_and_the_best_file_reuses_its_runs(write, cli, tmp_path):
    write("s.yaml", f"{COMMAND}\ngrid: {{lr: [0.1, 0.2]}}")
    assert "python train.py 0.1 0" in cli("check", "s.yaml").output
    assert "model.py, train.py" in cli("list", "s.yaml").output
    assert "2 runs" in cli("launch", "s.yaml", "--dry-run").output
    cli("launch", "s.yaml")
    write("tables.yaml", "extends: s.yaml\nname: s\ntables: [{rows: lr, metrics: loss}]")
    assert "0.11" in cli("report", "results", "--tables", "tables.yaml").output
    write("far/away.yaml", cli("best", "results", "--minimize", "loss").stdout)
    launch("far/away.yaml", storage="results")
    assert stored("away").run_id.tolist() == stored("s").query("params_lr == 0.1").run_id.tolist()
    assert not [path for path in Path("results/_manifests/s").rglob("*.json") if str(tmp_path) in path.read_text()]


@pytest.mark.usefixtures("project")
def test_a_trainable_replaces_an_inherited_command_whose_paths_are_its_own_files(write):
    write("s.yaml", f"{COMMAND}\nparams: {{lr: 1}}")
    write("sub/same.yaml", "extends: ../s.yaml")
    write("other.yaml", "extends: s.yaml\ntrainable: model.py:train")
    assert read("sub/same.yaml").points == read("s.yaml").points
    assert read("other.yaml").schema.name == "model:train"


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("command: python train.py {lr}", "s.yaml:1: command: {lr} has no parameter"),
        ("command: python train.py\nsearch: {space: {lr: [1, 2]}, trials: 2, minimize: a}", "lr never reaches"),
        ("command: [python, train.py, {lr}]", "Put such a word in quotes"),
        ("command:\n  - python\n  - {lr}", "Put such a word in quotes"),
        ("command: python train.py\ntrainable: model.py:train", "and not both"),
        ("command: python train.py\nmethod: grid", "method: unknown key"),
    ],
)
def test_a_mistake_is_found_before_training(write, text, said):
    with pytest.raises(InputError) as caught:
        read(str(write("s.yaml", text)))
    assert said in str(caught.value)


@pytest.mark.usefixtures("project")
def test_text_that_leads_to_a_file_by_a_relative_path_gets_a_warning(write):
    write("data/a.csv", "1")
    write("s.yaml", "command: python train.py --table data/{name}.csv\nparams: {name: a}")
    assert "{file: data/a.csv}" in read("s.yaml").warnings[0]
    for keys in ("--data data/", "{--source}\nparams: {source: data}"):
        write("s.yaml", f"command: python train.py --out data {keys}")
        [warning] = read("s.yaml").warnings
        assert "is a folder beside the sweep" in warning


def test_an_edit_to_a_file_that_a_shell_script_only_names_gets_a_warning(write, cli):
    write("t.sh", SHELL + 'cat "$(dirname "$0")/rows_$1.csv"')
    write("s.yaml", "command: sh t.sh {x}\nparams: {x: 1}")
    for rows in ("1", "22"):
        write("rows_1.csv", rows)
        output = cli("launch", "s.yaml", "--no-ray").output
    assert "rows_1.csv has changed, but stored runs are still reused" in output


@pytest.mark.usefixtures("project")
def test_a_wandb_file_with_a_command_is_rewritten_as_one(write):
    words = "['${env}', '${interpreter}', '${program}', --fast, '${args_no_hyphens}']"
    write("w.yaml", f"program: train.py\ncommand: {words}\nparameters: {{lr: {{values: [1, 2]}}}}")
    with pytest.raises(InputError, match="W&B's syntax") as caught:
        read("w.yaml")
    write("s.yaml", textwrap.dedent(str(caught.value).partition("\n")[2]))
    sweep = read("s.yaml")
    assert [sweep.trainable.shown(p.params, 0) for p in sweep.points] == [
        f"python train.py --fast lr={n}" for n in "12"
    ]


def test_a_sweep_file_among_hydras_configs_does_not_count(write):
    write("t.py", "import hydra\n@hydra.main(config_path='.', config_name='config')\ndef main(cfg): pass")
    write("config.yaml", "lr: 1")
    write("s.yaml", "command: python t.py lr={lr}\ngrid: {lr: [1, 2]}")
    assert list(read("s.yaml").trainable.script.digests()) == ["config.yaml", "t.py"]


def test_the_editor_frees_a_command_from_an_inherited_models_parameters(cli):
    validator = jsonschema.Draft7Validator(json.loads(cli("schema").stdout))
    sweep = {"extends": "catlpn/ablation", "params": {"own": 1}}
    assert validator.is_valid(sweep | {"command": ["python", "t.py", "{own}"]}) and not validator.is_valid(sweep)


def test_a_script_gets_a_gpu_if_it_imports_torch(write):
    write("net.py", "import torch")
    write("a.py", "import net")
    write("b.py", "import json")
    devices = Devices((Machine(4, 1),))
    assert [needs_of(read(str(write("s.yaml", f"command: python {n}.py"))), devices).gpus for n in "ab"] == [1, 0]


@pytest.mark.parametrize("isolate", ["true", "false"])
def test_a_timeout_ends_the_program_and_its_children(write, cli, tmp_path, isolate):
    write("t.sh", SHELL + SLEEPER.replace("$1", "$2"))
    write("s.yaml", f"command: sh t.sh 1 {tmp_path}/pids\ntimeout: 1s\nisolate: {isolate}")
    assert launch("s.yaml", no_ray=True).failed == 1
    assert "Stack when" not in cli("status", "results").output
    wait_until(lambda: not any(map(alive, Path("pids").read_text().split())))


@pytest.mark.slow
def test_ctrl_c_ends_the_program_and_its_children(write, tmp_path):
    write("t.sh", """while :; do echo '{"x": 1}' >> $CATSWEEP_METRICS; sleep 0.1; done &\n""" + SLEEPER)
    write("s.yaml", f"command: sh t.sh {tmp_path}/pids\nisolate: false")
    with running("launch", "s.yaml", "--no-ray") as process:
        process.until(Path("pids").exists)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert not any(map(alive, Path("pids").read_text().split()))


def test_seeds_that_the_command_is_not_told_get_a_warning(write, capsys):
    write("train.py", "print()")
    for command in ("python train.py {seed}", "python train.py"):
        launch(write("s.yaml", f"command: {command}\nseeds: 2"), dry_run=True)
        assert ("the command has no {seed}" in capsys.readouterr().err) == ("{seed}" not in command)
