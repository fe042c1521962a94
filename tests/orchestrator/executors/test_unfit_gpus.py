"""An unfit GPU gets no work, on a machine whose three GPUs are only declared. `test_cluster.py` has a cluster's."""

import io
import multiprocessing
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import declared_gpus
import pytest
import torch
from commands import catsweep
from declared_gpus import FULL, OLD, SEES

from catsweep.analysis import load
from catsweep.orchestrator import launch
from catsweep.orchestrator.executors import gpu_check, hardware
from catsweep.orchestrator.executors.gpu_check import GpuCheck
from catsweep.orchestrator.plan.devices import Devices, Machine
from catsweep.search_spaces import InputError

FUNCTION = "trainable: f.py:train\nisolate: false\nseeds: 4\nresources: {gpus: 1}"
MODEL = "trainable: m.py:Toy\nseeds: 2\nparams: {epochs: 1}"


@pytest.fixture
def declare(write, monkeypatch):
    """Gives this process, and those that it starts, GPUs with these problems and a torch that is built for them."""
    write("f.py", SEES), write("m.py", "from packs import Toy")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("TRIED_GPUS", str(write("tried", "")))
    monkeypatch.setattr(hardware, "has_cuda", lambda version: True)
    monkeypatch.setattr("torch.cuda.is_initialized", lambda: False)
    monkeypatch.setattr("catsweep.trainables.gpu_fitness.allotted_gpu", lambda: torch.device("cpu"))

    def declare(*problems):
        monkeypatch.setattr(hardware, "installed_gpus", lambda: len(problems))
        for name, value in declared_gpus.environment(*problems).items():
            monkeypatch.setenv(name, value)

    return declare


def tried():
    return sorted(Path("tried").read_text().split())


@pytest.mark.ray
@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has NVIDIA's driver")
def test_a_local_ray_gets_only_the_fit_gpus(declare, write, tmp_path):
    declare(FULL, None, FULL), write("s.yaml", FUNCTION)
    result = catsweep("launch", "s.yaml", **declared_gpus.driver(tmp_path))
    assert result.returncode == 0, result.stderr
    assert (
        f"GPUs 0, 2 are unusable and will be skipped. For each, {FULL}." in result.stderr
        and " and 1 GPU" in result.stderr
    )
    assert (load("results", "s")["metrics_gpu"].tolist(), tried()) == ([1] * 4, ["0", "1", "2"])


def test_with_no_fit_gpu_a_local_ray_gets_no_job(declare, write, cli, monkeypatch):
    declare(None, OLD, FULL), write("s.yaml", MODEL), monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2")
    link, rays_end = multiprocessing.Pipe()
    rays_end.send([Devices((Machine(2, 2),))])
    process = SimpleNamespace(link=link, log=io.BytesIO(), stop=lambda: b"")
    monkeypatch.setattr("catsweep.orchestrator.executors.tune.executor.RayProcess", lambda **_: process)
    result = cli("launch", "s.yaml")
    assert (result.exit_code, tried()) == (2, ["1", "2"])
    assert (
        f"GPU 1 is unusable and will be skipped: {OLD}.\n"
        f"GPU 2 is unusable and will be skipped: {FULL}.\nTo train on the CPU" in result.output
    )
    assert type(rays_end.recv()).__name__ == "Setup" and not rays_end.poll()


@pytest.mark.parametrize(("problems", "gpu", "is_here"), [((OLD, None), 1, False), ((None, OLD), 0, True)])
def test_without_ray_runs_go_to_the_first_fit_gpu(declare, write, capsys, problems, gpu, is_here):
    declare(*problems)
    assert launch(write("s.yaml", FUNCTION), no_ray=True).trained == 4
    assert f"GPU {1 - gpu} is unusable and will be skipped: {OLD}." in capsys.readouterr().err
    runs = load("results", "s")
    assert set(runs["metrics_gpu"]) == {gpu} and set(runs["gpu"]) == {str(gpu)}
    assert set(runs["metrics_pid"] == os.getpid()) == {is_here}


@pytest.mark.parametrize("command", [["launch", "--no-ray"], ["debug"], ["check"]], ids=" ".join)
def test_a_sweep_that_names_no_device_does_not_move_to_the_cpu(declare, write, cli, command):
    declare(OLD), write("s.yaml", MODEL)
    result = cli(*command, "s.yaml")
    assert result.exit_code == 2 and f"GPU 0 is unusable and will be skipped: {OLD}." in result.output
    assert "To train on the CPU, write `resources: {gpus: 0}`" in result.output
    assert not list(Path().glob("results/_records/*"))


@pytest.mark.parametrize(
    "sweep",
    [f"{MODEL}\nresources: {{gpus: 0}}", "trainable: other.py:train\nresources: {gpus: 1}"],
    ids=["the CPU", "another library"],
)
def test_gpus_are_not_tried_for_what_does_not_reach_them_through_torch(declare, write, sweep):
    declare(OLD), write("other.py", "def train(config):\n    return 1")
    assert launch(write("s.yaml", sweep), no_ray=True).failed == 0
    assert tried() == []


def test_a_cap_of_no_gpus_needs_no_fit_one(declare, write):
    declare(OLD), write("s.yaml", MODEL)
    assert launch(write("c.yaml", "cluster: {max_gpus: 0}\nsweeps: [s.yaml]"), no_ray=True).trained == 2
    assert tried() == []


def test_a_gpu_that_this_process_uses_already_is_tried_in_it(declare, write, monkeypatch):
    declare(OLD, None)
    monkeypatch.setattr(gpu_check, "started_cuda", lambda: True)
    monkeypatch.setattr("catsweep.trainables.gpu_fitness.gpu_problem", lambda: FULL)
    with pytest.raises(InputError, match=f"GPU 0 is unusable and will be skipped: {FULL}"):
        launch(write("s.yaml", f"{MODEL}\nresources: {{gpus: 2}}"), no_ray=True)
    assert tried() == ["1"]


def test_debug_moves_to_the_first_fit_gpu(declare, write, cli, monkeypatch, warnings):
    declare(FULL, None), write("s.yaml", MODEL)
    monkeypatch.setattr("torch.cuda.set_device", (chosen := []).append)
    assert cli("debug", "s.yaml").exit_code == 0
    assert (chosen, warnings) == ([1], [f"GPU 0 is unusable and will be skipped: {FULL}."])


def test_debug_on_a_machine_without_gpus_trains_on_the_cpu_and_says_so(declare, write, cli, monkeypatch, warnings):
    declare(), write("s.yaml", f"{MODEL}\nresources: {{gpus: 1}}")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("catsweep.trainables.gpu_fitness.allotted_gpu", lambda: pytest.fail("it asks for a GPU"))
    assert cli("debug", "s.yaml").exit_code == 0
    assert warnings == ["the sweep asks for a GPU and this machine has none, so this trains on the CPU"]


@pytest.fixture
def warnings(monkeypatch):
    monkeypatch.setattr("catsweep.orchestrator.cli.own_device.warn", (said := []).extend)
    return said


@pytest.mark.parametrize(
    ("code", "seconds", "said"),
    [
        ("import os; os.abort()", 60, "its check got the signal 6"),
        ("import sys; print('no libcudart', file=sys.stderr); import os; os._exit(1)", 60, "failed: no libcudart"),
        ("import time; time.sleep(3600)", 1, "its check didn't end in 1 s"),
    ],
    ids=["crash", "error", "hang"],
)
def test_a_gpu_whose_trial_gives_no_answer_is_unfit(write, tmp_path, monkeypatch, code, seconds, said):
    write("sitecustomize.py", code), monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(gpu_check, "CHECK_SECONDS", seconds)
    check = GpuCheck(["7"])
    process = check.running["7"].process
    assert said in check.problems(["7"])["7"]
    assert process.poll() is not None


@pytest.mark.parametrize("gpus", [0, 0.5, 1, 2])
def test_a_pack_is_told_its_share_of_a_gpu(declare, write, monkeypatch, gpus):
    declare(None, None)
    shares = set()
    monkeypatch.setattr("catsweep.trainables.engine.choosing.room_on", lambda _, share: shares.add(share) or 2**30)
    assert launch(write("s.yaml", f"{MODEL}\nresources: {{gpus: {gpus}}}"), no_ray=True).trained == 2
    assert shares == {0.5 if gpus == 0.5 else 1}
