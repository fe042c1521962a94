"""Launches on a real GPU. Each is a process of its own, since some of them break CUDA."""

import textwrap

import pytest
import torch
from commands import catsweep
from packs import plain_loop

from catsweep.analysis import load
from catsweep.trainables.events import Member

pytestmark = pytest.mark.cuda
with_and_without_ray = pytest.mark.parametrize(
    "flags", [["--no-ray"], pytest.param([], marks=pytest.mark.ray)], ids=str
)

MODEL = """
    from typing import Annotated
    import torch
    from torch import nn
    from catsweep.trainables import Config, Data, Packable, Varies

    class Settings(Config):
        row: Annotated[float, Varies] = 0
        epochs: int = 4
        batch_size: int = 16

    class Line(Packable):
        config_class = Settings

        def __init__(self, config):
            super().__init__(config)
            self.net = nn.Linear(3, 1)
            self.scale = torch.tensor([1.0, 2.0, 3.0])

        @staticmethod
        def data(config, device):
            x = torch.randn(40, 3)
            return Data({"x": x, "y": x.sum(1, keepdim=True)}, held_out=x[:5])

        def loss(self, batch, numbers):
            return (self.net(batch["x"] * self.scale) - batch["y"]).square().mean()

        def evaluate(self, data, config):
            rows = torch.tensor([int(config.row)], device=self.scale.device)
            return {"first": self.net(data.held_out[rows]).sum()}
"""


def launched(write, sweep, flags, status=0):
    write("m.py", MODEL), write("s.yaml", sweep)
    result = catsweep("launch", "s.yaml", *flags)
    assert result.returncode == status, result.stderr
    return load("results", "s"), result.stderr


def assert_plain(runs):
    on_the_gpu = MODEL.replace("3.0])", "3.0]).cuda()").replace("randn(40, 3)", "randn(40, 3).cuda()")
    exec(textwrap.dedent(on_the_gpu), names := {"__name__": __name__})
    for seed, loss in zip(runs["seed"], runs["metrics_train_loss"], strict=True):
        losses, _ = plain_loop(names["Line"], Member("", {}, seed), device=torch.device("cuda", 0))
        assert loss == pytest.approx(losses[-1], rel=1e-4)


@with_and_without_ray
def test_packs_that_share_the_gpu_train_as_a_plain_loop(write, flags):
    runs, _ = launched(write, "trainable: m.py:Line\nseeds: 4\nresources: {gpus: 0.5}", flags)
    assert runs["status"].tolist() == ["done"] * 4
    assert set(runs["device"]) == {torch.cuda.get_device_name()}
    assert_plain(runs)


@with_and_without_ray
def test_a_device_side_assert_fails_only_the_run_that_has_caused_it(write, flags):
    runs, said = launched(write, "trainable: m.py:Line\nseeds: 1\ngrid: {row: [0, 99, 1, 2]}", flags, status=1)
    done = runs[runs["status"] == "done"]
    assert sorted(done["params_row"]) == [0, 1, 2], said
    assert "device-side assert" in said
    assert_plain(done)


@with_and_without_ray
def test_isolated_functions_each_get_a_working_gpu(write, flags):
    function = """
        import torch
        def train(config):
            numbers = torch.arange(4.0, device="cuda")
            return {"picked": numbers[torch.tensor([config["row"]], device="cuda")].item()}
    """
    write("f.py", function)
    runs, said = launched(write, "trainable: f.py:train\nseeds: 1\ngrid: {row: [1, 99, 3]}", flags, status=1)
    assert sorted(runs[runs["status"] == "done"]["metrics_picked"]) == [1, 3], said


def test_a_gpu_that_torch_cannot_use_stops_the_launch(write):
    write("m.py", MODEL), write("s.yaml", "trainable: m.py:Line\nresources: {gpus: 1}")
    result = catsweep("launch", "s.yaml", "--no-ray", CUDA_VISIBLE_DEVICES="GPU-00000000")
    assert result.returncode != 0
    assert "is unusable" in result.stderr and "gpus: 0" in result.stderr


@pytest.mark.ray
def test_the_doctor_finds_every_mode_sound():
    result = catsweep("doctor")
    assert result.returncode == 0, result.stdout
    assert torch.cuda.get_device_name() in result.stdout and "CUDA graph    ok" in result.stdout
