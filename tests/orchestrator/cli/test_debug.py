"""`catsweep debug`."""

import os
import subprocess
import sys

import pytest
from lives import model

from catsweep.analysis import load
from catsweep.orchestrator import launch

SWEEP = "trainable: m.py:Model\nseeds: 2\nvariants: {A: {}, B: {width: 4}}\ngrid: {lr: [0.01, 0.03]}\n"


def test_it_trains_the_run_that_a_launch_would_and_prints_each_step_once(write, cli, cluster):
    write("m.py", model(loss="print('a step')"))
    write("metrics.py", "def probe(model, data, config):\n    return {'size': model.net[0].weight.norm()}")
    write("s.yaml", SWEEP + "score: metrics.py:probe\nisolate: false")
    result = cli("debug", "s.yaml", "--where", "variant=B", "--where", "lr=0.03", "--seed", "1")
    assert result.exit_code == 0 and sorted(os.listdir()) == ["m.py", "metrics.py", "s.yaml"]
    assert result.stdout.count("a step") == 4 * 3 and "epoch 3: train_loss" in result.stderr

    launch("s.yaml", overrides="speed_ups=false")
    run = load("results", "s").iloc[-1]
    assert f"training run {run['run_id']} (s, B, lr=0.03, seed 1)" in result.stderr
    for metric in ("val_loss", "size"):
        assert f"  {metric}: {float(run[f'metrics_{metric}'])!r}\n" in result.stdout


def test_it_says_when_an_added_print_changes_the_runs_draws(write, cli):
    write("s.yaml", "trainable: m.py:Model\nparams: {epochs: 1}")
    results = []
    for line in ("pass", "print(batch['x'].mean())", "print(batch['x'].mean().item())"):
        write("m.py", model(loss=line))
        results.append(cli("debug", "s.yaml"))
    first, second, third = (result.stdout.splitlines()[-1] for result in results)
    assert first == second != third
    assert ["other dropout and noise" in result.stderr for result in results] == [False, False, True]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "code", "sweep"),
    [
        ("m.py", model(loss="found = len(batch['x']) * 2\nbreakpoint()"), "trainable: m.py:Model"),
        (
            "f.py",
            "def train(c):\n    found = c['x']\n    breakpoint()\n    pass",
            "trainable: f.py:train\nparams: {x: 32}",
        ),
        (
            "t.py",
            "import sys\nfound = int(sys.argv[1])\nbreakpoint()\npass",
            "command: python t.py {x}\nparams: {x: 32}",
        ),
    ],
    ids=["model", "function", "command"],
)
def test_a_breakpoint_stops_in_the_users_code(write, file, code, sweep):
    write(file, code)
    write("s.yaml", sweep)
    command = [sys.executable, "-c", "from catsweep.orchestrator.cli import main; main()", "debug", "s.yaml"]
    result = subprocess.run(command, input="p found + 10\nq\n", capture_output=True, text=True, timeout=120)
    assert "(Pdb) 42" in result.stdout and f"{file}(" in result.stdout
    assert result.returncode == 1 and not os.path.exists("results")


def test_a_failure_shows_its_traceback_and_what_was_printed_before(write, cli):
    write("m.py", model(loss="print('so far'); 1 / 0"))
    result = cli("debug", str(write("s.yaml", SWEEP)))
    assert (result.exit_code, result.stdout) == (1, "so far\n")
    assert "1 / 0" in result.stderr and "ZeroDivisionError" in result.stderr


def test_where_sets_what_a_search_would_choose(write, cli):
    write("f.py", "def train(c):\n    yield {'loss': c['x'] + c['y']}")
    write("s.yaml", "trainable: f.py:train\nsearch: {space: {x: {low: 0, high: 1}, y: [5]}, minimize: loss, trials: 9}")
    assert "  loss: 5.25\n" in cli("debug", "s.yaml", "--where", "x=0.25").stdout


def test_it_starts_from_the_stored_weights_of_an_earlier_sweep(write, cli, cluster):
    write("m.py", model())
    write("pre.yaml", "trainable: m.py:Model")
    write("s.yaml", "trainable: m.py:Model\nparams: {start: {weights_of: pre.yaml}}")
    result = cli("debug", "s.yaml")
    assert result.exit_code == 2 and "Launch the earlier sweep first" in result.stderr
    launch("s.yaml")
    assert f"val_loss: {float(load('results', 's')['metrics_val_loss'][0])!r}" in cli("debug", "s.yaml").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["s.yaml", "--where", "lr=5"], "no run here has lr = 5"),
        (["s.yaml", "--where", "lrr=5"], "Did you mean 'lr'?"),
        (["c.yaml"], "Name one with --only: s, t."),
    ],
)
def test_bad_input_is_named(write, cli, arguments, message):
    for name, text in {"m.py": model(), "s.yaml": SWEEP, "t.yaml": SWEEP, "c.yaml": "sweeps: [s.yaml, t.yaml]"}.items():
        write(name, text)
    result = cli("debug", *arguments)
    assert result.exit_code == 2 and message in result.stderr
