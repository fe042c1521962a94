"""The benchmark's baselines must do the work that catsweep does. They are also a second writing of both models."""

import importlib
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from packs import CATLPN, CPU, RENDERER, curve, members, train

from catsweep.trainables.engine.speed import graphs
from catsweep.trainables.registry import find_trainable

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)


@pytest.mark.parametrize("script", [p.stem for p in BENCHMARKS.glob("*.py") if "__main__" in p.read_text()])
def test_each_benchmark_finds_what_it_imports_and_says_how_it_is_run(script):
    module = importlib.import_module(script)
    assert f"python benchmarks/{script}.py" in module.__doc__


def test_the_workloads_have_the_stated_runs_and_steps(tmp_path):
    from contenders import Race
    from workloads import ON_CPU, ON_GPU

    races = [Race(workload, tmp_path, gpu=False) for workload in [*ON_CPU.values(), *ON_GPU.values()]]
    sizes = [(len(race.runs), race.steps // len(race.runs)) for race in races]
    assert sizes == [(64, 1500), (8, 391), (2, 24), (2000, 0), (64, 117_300), (5, 60 * 196), (2000, 0)]


@pytest.mark.slow
@pytest.mark.ray
@pytest.mark.thorough
def test_the_contenders_commands_reach_the_same_losses_and_a_sample_is_scaled_up(tmp_path, capsys):
    from contenders import Baseline, Race
    from speed import print_table
    from workloads import Workload

    sweep = {"trainable": "catlpn", "seeds": 2, "params": CATLPN | {"epochs": 4}, "grid": {"lambda_closure": [1, 30]}}
    race = Race(Workload("catlpn", sweep, sampled_epochs=2), tmp_path, gpu=False)
    stock, ours = race.baseline(Baseline("stock Tune", at_once=2)), race.catsweep(0, cores=2)
    assert (len(stock.losses), len(ours.losses)) == (2, 4)
    assert stock.losses == pytest.approx({run: ours.losses[run] for run in stock.losses}, rel=1e-4)
    assert stock.whole == pytest.approx(stock.command.seconds + stock.steady * 3 / 4)  # it trained a quarter
    assert print_table(race, {"stock Tune": [stock], "catsweep": [ours]})
    assert capsys.readouterr().out.count("≈") == 1
    wrong = replace(stock, losses={run: 1.1 * loss for run, loss in stock.losses.items()})
    assert not print_table(race, {"stock Tune": [wrong], "catsweep": [ours]})


@pytest.mark.slow
@pytest.mark.parametrize("graph", [False, True])
@pytest.mark.parametrize(
    ("name", "params", "metric"),
    [("catlpn", CATLPN | {"lambda_closure": 3.0, "lambda_assoc": 0.5}, "test_loss"), ("renderer", RENDERER, "mse_all")],
)
def test_a_baseline_follows_the_packs_losses_and_scores(name, params, metric, graph, device, monkeypatch):
    from baselines.training import Run

    if device == CPU:
        monkeypatch.setattr(graphs, "capture", lambda run: run)
    model, params = find_trainable(name, Path())[0].load(), params | {"precision": "float32"}
    packed = train(model, members(params, (4, {}), (5, {"lr": 1e-3})), device)[0]["0"]
    plain = list(Run(name, params, 4, device, graph).evaluations(params["epochs"]))
    tolerance = 1e-3 if device == CPU else 1e-2
    for key in ("train_loss", metric):
        assert [evaluation[key] for evaluation in plain] == pytest.approx(curve(packed, key), rel=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "steps"), [("catlpn", 4 * 3), ("gan", 4 * 10)])
def test_the_gpu_benchmark_counts_the_steps_that_its_contenders_take(name, steps):
    from trainees import make_pack, make_plain

    assert make_pack(name, False, CPU).advance() == steps
    assert make_plain(name, False, CPU).advance() == 10


@pytest.mark.slow
@pytest.mark.thorough
def test_the_gpu_benchmark_runs_on_a_cpu_without_ray_and_writes_each_figure(tmp_path):
    (tmp_path / "ray.py").write_text("raise SystemExit('Ray was imported')")
    command = [sys.executable, BENCHMARKS / "gpu.py", "--cpu", "--rounds", "2", "--seconds", "0.01"]
    ran = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True)
    assert ran.returncode == 0, ran.stderr.decode()
    assert b"these are not GPU timings" in ran.stdout
    figures = pd.read_json(tmp_path / "gpu.jsonl", lines=True).dropna(subset="seconds")
    assert set(figures["model"]) == {"catlpn", "renderer", "sae", "gan", "diffusion"}
    assert figures.groupby(["model", "contender"]).size().tolist() == [2] * 15
    packs = figures[figures["contender"].str.contains("catsweep")]
    for model, median in packs.groupby("model")["seconds"].median().items():
        table = ran.stdout.decode().partition(f"\n{model}, against")[2]
        assert f"| catsweep, not compiled | {median * 1e6:,.1f} µs |" in table
